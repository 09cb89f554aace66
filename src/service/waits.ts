// How a call waits for runs, and takes over the delivery of their results.
import { raceWithAbort } from "../lib/async.ts";
import { SubagentError } from "../runs/errors.ts";
import { getTerminationCause, type Run, type TerminationCause } from "../runs/run.ts";
import type { CallContext } from "./parent-session.ts";
import type { SessionState } from "./session-state.ts";

/** Waits until the run ends or moves to the background. Aborting `signal` stops it. */
export async function waitInForeground(
	{ supervisor, unsavedResultKeys }: SessionState,
	key: string,
	signal: AbortSignal | undefined,
	getAbortCause: () => TerminationCause,
): Promise<Run> {
	const moved = Promise.withResolvers<Run>();
	const stop = () => void supervisor.stop(key, getAbortCause());
	signal?.addEventListener("abort", stop);
	if (signal?.aborted) stop();
	supervisor.subscribe((run) => run.progress.background && moved.resolve(run), key);
	const run = await Promise.race([moved.promise, supervisor.waitForEnd(key)]);
	signal?.removeEventListener("abort", stop);
	if (!run.progress.background) unsavedResultKeys.add(key);
	const error = getStartupError(run);
	if (error) throw error;
	return run;
}

/** Waits until a background run's worktree is whole, so that the parent's next edits stay out of it. Throws a refusal. */
export async function waitForWorktree(state: SessionState, key: string, caller: CallContext): Promise<void> {
	const { supervisor } = state;
	const settled = Promise.withResolvers<void>();
	const checkRun = () => {
		const run = supervisor.getRun(key);
		// A run that must wait for a slot copies the files when it starts.
		if (run.activity.isWorktreeReady || getTerminationCause(run) || supervisor.isWaitingForSlot(run)) settled.resolve();
	};
	const unsubscribe = supervisor.subscribe(checkRun);
	checkRun();
	await raceWithAbort(settled.promise, caller.signal).finally(unsubscribe);
	const run = supervisor.getRun(key);
	const error = getStartupError(run);
	if (error && (await claimResults(state, [run], caller))?.length) throw error;
}

/** Waits for `runs`, and returns their children's undelivered results, which the caller must deliver. */
export async function claimResults(
	{ supervisor, dispatcher, unsavedResultKeys }: SessionState,
	runs: readonly Run[],
	{ signal, toolCallId }: CallContext,
): Promise<Run[] | undefined> {
	if (!(await raceWithAbort(Promise.all(runs.map(({ key }) => supervisor.waitForEnd(key))), signal))) return undefined;
	// A child's own children run in the foreground, so their calls return their results.
	if (toolCallId === undefined) return [];
	const ids = new Set(runs.map(({ id }) => id));
	const candidates = supervisor.listRuns().filter(({ id, key }) => ids.has(id) && !unsavedResultKeys.has(key));
	const claimed = dispatcher.getUndeliveredRuns(candidates).filter(({ progress }) => progress.background);
	for (const { key } of claimed) {
		unsavedResultKeys.add(key);
		supervisor.dispatch(key, { type: "resultClaimed", toolCallId });
	}
	return claimed;
}

function getStartupError(run: Run): SubagentError | undefined {
	const cause = getTerminationCause(run);
	return cause?.isStartupFailure ? new SubagentError("START_FAILED", cause.reason ?? cause.status) : undefined;
}
