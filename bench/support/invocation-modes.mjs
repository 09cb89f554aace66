// The invocation modes. `buildToolCalls` returns the parent's reply, and `run` starts Pi and prompts it once.
import { formatApiExtension } from "../../test/support/api-extension.mjs";
import { runPi } from "../../test/support/pi-process.mjs";
import { createSubagentCalls } from "./harness.mjs";
import { createToolCalls, USER_PROMPT_MARKER } from "./mock-responder.mjs";
import { startTui } from "./terminal-recorder.mjs";

async function runRpcMode(harness, args) {
	await harness.start(args);
	await harness.pi.prompt(USER_PROMPT_MARKER);
}

function runPrintMode(harness, args) {
	runPi(harness.home, [...args, "-p", USER_PROMPT_MARKER]);
}

async function runTuiMode(harness, args) {
	await startTui(harness.home, [...args, USER_PROMPT_MARKER]);
}

function createCodemodeCall(jobs) {
	const code = `const tasks = ${JSON.stringify(jobs.map(({ task }) => task))};
const runs = await Promise.all(tasks.map((task) => tools.subagent({ task })));
return runs.map(({ text }) => text.slice(0, 30)).join(" ");`;
	return createToolCalls("codemode", [{ code }]);
}

/** Its tool starts each task through the API, and then waits for it. */
const API_EXTENSION = formatApiExtension(`pi.registerTool({
	name: "delegate",
	description: "Runs the tasks in children.",
	parameters: { type: "object", properties: { tasks: { type: "array", items: { type: "string" } } } },
	async execute(_, { tasks }) {
		const runTask = async (task) => callApi("wait", { id: (await callApi("start", { task })).result.id });
		const responses = await Promise.all(tasks.map(runTask));
		return { content: [{ type: "text", text: responses.map(({ result }) => result.text).join("\\n") }] };
	},
});`);

export const INVOCATION_MODES = [
	{ name: "tool call" },
	{
		name: "background",
		buildToolCalls: (jobs) => createSubagentCalls(jobs, { background: true }),
		buildWarmUpCalls: createSubagentCalls,
	},
	{ name: "codemode", buildToolCalls: createCodemodeCall, piSettings: { defaultTools: ["+codemode"] } },
	{
		name: "API",
		files: { "~/.pi/agent/extensions/api-client.ts": API_EXTENSION },
		buildToolCalls: (jobs) => createToolCalls("delegate", [{ tasks: jobs.map(({ task }) => task) }]),
	},
	{ name: "pi -p", run: runPrintMode },
	{
		name: "own process",
		settings: { process: true },
		buildToolCalls: (jobs) => createSubagentCalls(jobs, { tools: ["read"] }),
	},
	{ name: "worktree", buildToolCalls: (jobs) => createSubagentCalls(jobs, { worktree: true }) },
	{ name: "fork", buildToolCalls: (jobs) => createSubagentCalls(jobs, { fork: true }) },
	{ name: "terminal UI", run: runTuiMode },
].map((mode) => ({ run: runRpcMode, buildToolCalls: createSubagentCalls, ...mode }));
