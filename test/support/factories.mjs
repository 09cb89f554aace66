import { resolvePlan } from "../../src/policy/resolve.ts";
import { mergeSettings } from "../../src/policy/settings.ts";
import { reduceRun } from "../../src/runs/reduce.ts";
import { createRun } from "../../src/runs/run.ts";

export function createModel(name) {
	const [provider, ...idSegments] = name.split("/");
	return { provider, id: idSegments.join("/"), reasoning: true };
}

export const AVAILABLE_MODELS = [
	"a/gpt-5",
	"a/gpt-5-mini",
	"a/claude-sonnet-4-5",
	"a/claude-sonnet-5",
	"a/claude-sonnet-5-20261001",
	"a/meta/llama:free",
	"b/gemini-3",
	"b/claude-opus-5",
].map(createModel);
export const PI_TOOLS = ["read", "bash", "edit", "write", "grep", "find", "ls"];

export function createParent({ tools, ...overrides } = {}) {
	const registered = [...PI_TOOLS, "subagent", "subagent_control", "codemode", "web_search", "mcp__zoo__bark"];
	return {
		...{
			cwd: "/project",
			depth: 0,
			inScript: false,
			model: AVAILABLE_MODELS[0],
			physicalId: "gpt-5",
			thinking: "medium",
		},
		...{ available: AVAILABLE_MODELS, scoped: [], ...overrides },
		tools: {
			active: ["read", "bash", "edit", "write", "subagent", "subagent_control"],
			deferredTools: [],
			registered,
			replaced: [],
			hasAllowlist: false,
			...tools,
		},
	};
}

/** Creates a configuration with one role, `r`, whose frontmatter is `roleFields`. */
export function createConfig(roleFields = {}, userSettings = {}, projectSettings = {}) {
	const role = {
		name: "r",
		scope: "user",
		file: "r.md",
		mayBeDisabled: true,
		content: { fields: roleFields, body: "", warnings: [] },
	};
	return {
		settings: mergeSettings(userSettings, projectSettings),
		roles: new Map([["r", role]]),
		router: [],
		warnings: [],
	};
}

/** Creates a queued run with the default plan. `budget` is merged into the default budget. */
export function createTestRun(
	id,
	{ parent: parentKey, toolCallId, workspaceRoot = "/project", budget, ...planOverrides } = {},
) {
	const defaultPlan = resolvePlan({ task: "Work" }, createConfig(), createParent()).plan;
	return createRun({
		key: `${id}#1`,
		id,
		parent: parentKey,
		toolCallId,
		sessionId: id,
		sessionFile: `/${id}.jsonl`,
		workspaceRoot,
		plan: { ...defaultPlan, ...planOverrides, budget: { ...defaultPlan.budget, ...budget } },
	});
}

export function createUsageEvent(cost) {
	const usage = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, totalTokens: 0, cost: { total: cost } };
	return { type: "usage", record: { provider: "a", model: "gpt-5", usage } };
}

/** Returns `run` in the `ended` phase. */
export function endRun(run, cause = { status: "completed" }) {
	return reduceRun(reduceRun(run, { type: "closed", cause }, 0), { type: "ended" }, 0);
}
