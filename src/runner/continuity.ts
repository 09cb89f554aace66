import type { BudgetWarning } from "../runs/budget.ts";
import type { ModelChoice } from "../runs/plan.ts";
import type { BaselineHolder } from "../workspace/shared-tree.ts";

/** The state of a `RunController` and its `Verifier`. It is JSON. */
export interface Checkpoint {
	readonly elapsedMs: number;
	readonly warning: BudgetWarning;
	/** The fallback or escalation model in use. */
	readonly model?: ModelChoice;
	readonly remainingFallbacks: readonly ModelChoice[];
	/** The `ask_parent` calls with which the run is about to end. */
	readonly questions: readonly string[];
	readonly hasRequestedMissingAnswer: boolean;
	readonly validationFailureCount: number;
	readonly verifier: { readonly failureCount: number; readonly remainingModels: readonly ModelChoice[] };
}

/** What another process needs to continue a run, besides the `Run` and its transcript. Only a detached run stores it. */
export interface Continuity extends BaselineHolder {
	/** Returns the earlier process's checkpoint, until the run starts and its controller replaces this function. */
	getCheckpoint?(): Checkpoint | undefined;
	/** An earlier process may have started the run. */
	readonly isContinued?: boolean;
	/** The child had answered before the hand-off, so its answer is checked without another request. */
	readonly hasAnswered?: boolean;
	/** Called between turns, before steers are consumed. Closing the run here cuts off no request and no tool call. */
	onTurnBoundary?(): void;
}
