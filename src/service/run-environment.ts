import { executeRun } from "../runner/execute-run.ts";
import { DELEGATING_TOOLS } from "../runs/plan.ts";
import type { RunContext } from "../runs/supervisor.ts";
import type { RunInput, SessionState } from "./session-state.ts";

/** Executes a run with the extensions, tools and dialogs of the parent session. */
export function executeForSession(state: SessionState, { spec, continuity }: RunInput, context: RunContext) {
	return executeRun(spec, context, {
		continuity,
		writeTracker: state.writeTracker,
		schedulers: state.schedulers,
		dialogHandler: spec.hasUI ? state.dialogs.createHandler(context) : undefined,
		waitForExtensions: async () =>
			(await state.waitForLiveParent(context.signal)).inheritExtensions(spec.excludePatterns),
		async callParentTool(name, toolCallId, input, signal) {
			const { activation } = await state.waitForLiveParent(signal);
			const caller = { run: context.run, childSpec: spec.child, signal };
			if (DELEGATING_TOOLS.includes(name)) return activation.callTool(name, input, caller);
			// A subprocess's own permission hooks have allowed this call, so the parent's do not run.
			const tool = activation.getTools().find((candidate) => candidate.name === name);
			if (!tool) throw new Error(`The parent no longer has the tool ${name}.`);
			return tool.execute(toolCallId, input, signal);
		},
	});
}
