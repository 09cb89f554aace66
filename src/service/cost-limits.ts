import { CACHE_WARMING_MINIMUM_EXPECTED_SAVINGS } from "@earendil-works/pi-ai";
import type { CacheWarmingDecisionEvent } from "@earendil-works/pi-coding-agent";
import { hasReachedLimit, isPausedByCostLimit } from "../runs/budget.ts";
import { SubagentError } from "../runs/errors.ts";
import { getTerminationCause, type Run } from "../runs/run.ts";
import type { ParentSession } from "./parent-session.ts";
import type { SessionState } from "./session-state.ts";

export function assertSessionBudget({ supervisor }: SessionState, sessionMaxCost: number | undefined): void {
	const cost = supervisor.getTotalCost();
	if (!hasReachedLimit(cost, sessionMaxCost)) return;
	const spent = `This session's subagents have spent $${cost.toFixed(4)}, and sessionMaxCost is $${sessionMaxCost}.`;
	throw new SubagentError("LIMIT_EXCEEDED", `${spent} Only the user can raise it.`);
}

/** A resume brings a new allowance, so after a dollar limit a model or an extension needs the user's consent each time. */
export async function requireResumeConsent(
	state: SessionState,
	{ ctx }: ParentSession,
	previous: Run,
	signal: AbortSignal | undefined,
): Promise<void> {
	if (!isPausedByCostLimit(previous)) return;
	const paused = `${previous.id} paused because ${getTerminationCause(previous)?.reason}.`;
	let isApproved = false;
	const ask = async () => {
		isApproved = await ctx.ui.confirm("Spend more?", `${paused} Resume it with a new budget?`, { signal });
	};
	if (ctx.hasUI) await state.dialogs.askUser(ask, signal);
	if (!isApproved) throw new SubagentError("PERMISSION_DENIED", `${paused} The user has not agreed to spend more.`);
}

/** Repeats Pi's estimate with a continuation probability of 1, because a background result starts another request. */
export function decideParentCacheWarming({ supervisor }: SessionState, event: CacheWarmingDecisionEvent) {
	const isWaiting = supervisor.listActiveRuns().some(({ progress, isSilent }) => progress.background && !isSilent);
	const isWorthwhile = event.missCost - event.warmCost >= CACHE_WARMING_MINIMUM_EXPECTED_SAVINGS;
	return isWaiting && isWorthwhile && event.action === "stop" ? { action: "warm" as const } : undefined;
}
