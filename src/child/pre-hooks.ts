import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { EDIT_TOOLS, isToolAllowed } from "../runs/plan.ts";
import { ANSWER_TOOL, type ChildSpec } from "./child-spec.ts";
import { ORIGINAL_COMMAND_KEY } from "./tool-call-hooks.ts";
import { mapToolPath, toProjectPath } from "./tool-paths.ts";

/** Runs in the child before the user's extensions, so that they see its real prompt and tools. */
export function registerPreHooks(pi: ExtensionAPI, spec: ChildSpec): void {
	pi.on("session_start", () => {
		const { deferredTools } = spec.plan.access;
		const undeclared = [...deferredTools, ...spec.proxyableTools.map(({ name }) => name)].filter(
			(name) => !spec.declaredTools.includes(name),
		);
		const active = pi.getActiveTools();
		const declared = active.filter((name) => !undeclared.includes(name));
		if (declared.length < active.length) pi.setActiveTools(declared);
	});

	pi.on("before_agent_start", ({ systemPromptOptions }) => {
		const { contextFiles = [], skills = [] } = spec.prompt;
		Object.assign(systemPromptOptions, spec.prompt, { contextFiles: [...contextFiles], skills: [...skills] });
	});

	pi.on("tool_call", ({ toolName, input }, ctx) => {
		const { access } = spec.plan;
		if (!isToolAllowed(access, toolName) && !(spec.answerTool && toolName === ANSWER_TOOL)) {
			return { block: true, reason: `You may not use ${toolName}. Your tools: ${access.tools.join(", ")}.` };
		}
		mapCallToProject(toolName, input, ctx, spec);
		return undefined;
	});

	pi.on("tool_result", ({ toolName, input }, ctx) => {
		// A hook that formats or lints a written file needs its real path.
		if (!EDIT_TOOLS.includes(toolName)) mapCallToProject(toolName, input, ctx, spec);
		if (ORIGINAL_COMMAND_KEY in input) Object.assign(input, { command: input[ORIGINAL_COMMAND_KEY] });
	});
}

/** Permission and redaction rules are written for the project. All hooks of one event share `ctx` and `input`. */
function mapCallToProject(toolName: string, input: object, ctx: ExtensionContext, spec: ChildSpec): void {
	Object.defineProperties(ctx, { cwd: { value: spec.projectCwd } });
	mapToolPath(toolName, input, (path) => toProjectPath(path, spec));
}
