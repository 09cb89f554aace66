import type { Budget } from "./plan.ts";
import { getTerminationCause, type Run } from "./run.ts";

const CONVERGE_RATIO = 0.7;
const WRAP_UP_TURNS = 2;
const CONVERGE_MESSAGE = "Most of your budget is spent. Start nothing new, and work towards your final answer.";
export const WRAP_UP_MESSAGE =
	"Your budget has run out. Call no more tools. Answer now with what you found and what is left to do.";

/** The last budget warning that the child received. */
export type BudgetWarning =
	| { readonly level: "none" | "converge" }
	| { readonly level: "wrap-up"; readonly turn: number; readonly reason: string };

/** `sessionMaxCost`, and what all of the session's runs have cost: now, and when this run started. */
export interface SessionBudget {
	readonly maxCost: number;
	readonly cost: number;
	readonly initialCost: number;
}

export interface BudgetDecision {
	readonly warning: BudgetWarning;
	readonly message?: string;
	/** Set when the run must pause now. */
	readonly pauseReason?: string;
}

export function formatTimeoutReason({ timeoutMs }: Budget): string {
	return `its time budget of ${timeoutMs / 1000} s ran out`;
}

/** How long a child may take to wrap up once its time has run out. */
export function getGracePeriodMs({ timeoutMs }: Budget): number {
	return Math.min(Math.max(timeoutMs / 2, 1000), 60_000);
}

/** The tolerance absorbs floating-point error when a summed cost equals its limit. */
export function hasReachedLimit(amount: number, limit: number | undefined): boolean {
	return limit !== undefined && amount / limit >= 1 - 1e-9;
}

/** The reason to pause, if a dollar limit is reached. An ancestor's limit covers its descendants. */
export function findExhaustedCostLimit(
	run: Run,
	ancestors: readonly Run[],
	session?: SessionBudget,
): string | undefined {
	if (session && hasReachedLimit(session.cost, session.maxCost))
		return `the budget of $${session.maxCost} for this session (sessionMaxCost) ran out`;
	const exhausted = [run, ...ancestors].find((other) => hasReachedLimit(getCostRatio(other), 1));
	return exhausted && `the budget of $${exhausted.plan.budget.maxCost} ran out`;
}

/** Reads the reason, because stored journals have no other record of which budget ran out. */
export function isPausedByCostLimit(run: Run): boolean {
	const cause = getTerminationCause(run);
	return cause?.status === "paused" && cause.reason?.startsWith("the budget of $") === true;
}

function getCostRatio({ plan, progress }: Run): number {
	return (progress.cost + progress.descendantsCost) / (plan.budget.maxCost ?? Number.POSITIVE_INFINITY);
}

/** Decides, before each request, whether to warn or pause. */
export function evaluateBudget(
	run: Run,
	ancestors: readonly Run[],
	elapsedMs: number,
	warning: BudgetWarning,
	session?: SessionBudget,
): BudgetDecision {
	const { budget } = run.plan;
	const { turns } = run.progress;
	const costReason = findExhaustedCostLimit(run, ancestors, session);
	// A dollar limit allows one wrap-up reply, and none for a run that has nothing to report.
	if (costReason && (turns === 0 || (warning.level === "wrap-up" && turns > warning.turn)))
		return { warning, pauseReason: costReason };
	if (warning.level === "wrap-up") {
		const reason = costReason ?? warning.reason;
		return { warning: { ...warning, reason }, pauseReason: turns >= warning.turn + WRAP_UP_TURNS ? reason : undefined };
	}
	const turnReason = turns >= budget.maxTurns ? `its budget of ${budget.maxTurns} turns ran out` : undefined;
	const reason = costReason ?? turnReason ?? (elapsedMs >= budget.timeoutMs ? formatTimeoutReason(budget) : undefined);
	if (reason) return { warning: { level: "wrap-up", turn: turns, reason }, message: WRAP_UP_MESSAGE };
	const ratios = [turns / budget.maxTurns, elapsedMs / budget.timeoutMs, ...[run, ...ancestors].map(getCostRatio)];
	// Relative to what was left at its start, so that a late run is not told to converge before it has begun.
	if (session) ratios.push((session.cost - session.initialCost) / (session.maxCost - session.initialCost));
	if (Math.max(...ratios) >= CONVERGE_RATIO && warning.level === "none")
		return { warning: { level: "converge" }, message: CONVERGE_MESSAGE };
	return { warning };
}
