// The subagent extensions to compare, and the tool calls that each expects. All use the role `reader`.
import { join } from "node:path";
import { PACKAGE_DIRECTORY, PI_PACKAGE_DIRECTORY } from "../../test/support/temp-home.mjs";
import { createSubagentCalls } from "./harness.mjs";
import { createToolCalls } from "./mock-responder.mjs";
import { installNpmPackage } from "./npm-packages.mjs";

const agent = "reader";
const NO_LIMIT = 256;

const defineNpmBaseline = (name, version) => ({
	name: `${name}@${version}`,
	resolveExtensionPath: () => installNpmPackage(name, version),
});

const TINTINWEB = {
	...defineNpmBaseline("@tintinweb/pi-subagents", "0.19.0"),
	projectContextFields: "prompt_mode: append",
	buildToolCalls: (jobs, background = false) =>
		createToolCalls(
			"Agent",
			jobs.map(({ task }) => ({
				prompt: task,
				description: "A job",
				subagent_type: agent,
				run_in_background: background,
			})),
		),
};

const PI_SUBAGENTS = {
	...defineNpmBaseline("pi-subagents", "0.88.1"),
	projectContextFields: "systemPromptMode: append\ninheritProjectContext: true",
	files: {
		"~/.pi/agent/extensions/subagent/config.json": {
			parallel: { concurrency: NO_LIMIT, maxTasks: NO_LIMIT },
			globalConcurrencyLimit: NO_LIMIT,
			maxSubagentSpawnsPerRun: NO_LIMIT,
		},
	},
	buildToolCalls(jobs, background = false) {
		if (jobs.length === 1) return createSubagentCalls(jobs, { agent, async: background });
		// This package fans out through a workflow script in the text of the reply.
		const list = JSON.stringify(jobs.map(({ task }, index) => ({ key: `job${index}`, agent, task, async: false })));
		const lines = [
			"```js workflow",
			`const ended = await runs.all(${list});`,
			"return ended.map((run) => run.output);",
			"```",
		];
		return { text: lines.join("\n"), ...createToolCalls("subagent", [{ workflow: true, async: false }]) };
	},
};

/**
 * `buildToolCalls(jobs, background)` returns the parent reply that delegates `jobs`. `projectContextFields` are the
 * role keys that give a child Pi's system prompt and AGENTS.md.
 */
export const BASELINES = [
	{
		name: "pi-deputy",
		resolveExtensionPath: () => PACKAGE_DIRECTORY,
		files: { "~/.pi/agent/subagent.json": { maxConcurrent: NO_LIMIT } },
		buildToolCalls: (jobs, background = false) => createSubagentCalls(jobs, { agent, background }),
	},
	{
		name: "Pi's example",
		resolveExtensionPath: () => join(PI_PACKAGE_DIRECTORY, "examples/extensions/subagent/index.ts"),
		foregroundOnly: true,
		buildToolCalls: (jobs) => createSubagentCalls(jobs, { agent }),
	},
	TINTINWEB,
	PI_SUBAGENTS,
];
