import type { AgentToolResult } from "@earendil-works/pi-agent-core";
import { waitForIdleEventLoop } from "../lib/async.ts";
import type { SubagentRequest } from "../policy/parameters.ts";
import { createRunResult } from "../runs/result.ts";
import { formatResult } from "../runs/result-text.ts";
import type { Run } from "../runs/run.ts";
import type { CallContext } from "../service/parent-session.ts";
import type { SubagentService } from "../service/subagent-service.ts";

/** Each update passes through every extension and to an RPC client, so updates are throttled. */
const UPDATE_INTERVAL_MS = 100;
const BACKGROUND_YIELD_MS = 50;

/** The `subagent` tool. Foreground only means that this call waits for the run. */
export async function handleSubagentCall(
	service: SubagentService,
	request: SubagentRequest,
	caller: CallContext,
): Promise<AgentToolResult<unknown>> {
	let run = await service.startRun(request, caller);
	if (!run.progress.background) run = await waitWithUpdates(service, run, caller);
	else if (run.progress.worktree) await service.waitForWorktree(run.key, caller);
	// Without the wait, the child's first request would leave only after Pi has built the parent's next.
	else await waitForIdleEventLoop(BACKGROUND_YIELD_MS);
	const result = createRunResult(run, Date.now());
	// A JSON copy that a hook may change. It shares the answer with the journal, because Pi keeps both in memory.
	const details = { ...JSON.parse(JSON.stringify(result)), text: result.text };
	return { content: [{ type: "text", text: formatResult(run) }], details, structuredContent: details };
}

function waitWithUpdates(service: SubagentService, { key }: Run, { signal, onUpdate }: CallContext): Promise<Run> {
	let timer: NodeJS.Timeout | undefined;
	const sendUpdate = () => {
		timer = undefined;
		const run = service.getRun(key);
		const text = run.progress.recentTools.join("\n");
		onUpdate?.({ content: [{ type: "text", text }], details: createRunResult(run, Date.now()) });
	};
	const unsubscribe = service.subscribe((_, { type }) => {
		if (type === "toolCalled") timer ??= setTimeout(sendUpdate, UPDATE_INTERVAL_MS);
	}, key);
	return service.waitInForeground(key, signal).finally(() => {
		unsubscribe();
		clearTimeout(timer);
	});
}
