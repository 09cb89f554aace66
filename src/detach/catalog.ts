// Detached runs as any session sees them, without owning or importing them.
import { setTimeout } from "node:timers/promises";
import { SubagentError } from "../runs/errors.ts";
import { type Status, USER_STOP_CAUSE } from "../runs/run.ts";
import { findLockOwnerPid } from "../storage/run-locks.ts";
import { getTranscriptDirectory } from "../storage/transcripts.ts";
import { HostDirectory } from "./host-directory.ts";
import { RunDirectory, type RunIdentity } from "./run-directory.ts";
import { getFinalCause, isSuspended } from "./run-log.ts";
import { POLL_INTERVAL_MS } from "./run-recorder.ts";

const STOP_TIMEOUT_MS = 15_000;
const MIN_SESSION_ID_PREFIX_LENGTH = 8;

/** The status and progress in the run's log. Undefined if the run is not detached. */
export function inspectDetachedRun(run: RunIdentity) {
	const directory = RunDirectory.locate(run);
	if (!directory.exists()) return undefined;
	// Checked before the log is read, because an owner writes its last record before it releases the lock.
	const isOwned = findLockOwnerPid(run) !== undefined;
	const isHostRunning = HostDirectory.findAssigned(directory)?.isRunning();
	const log = directory.readLog();
	const cause = getFinalCause(log) ?? directory.findRequestedStop();
	const isLive = isOwned ? !log.state?.isEnded : !cause && (isHostRunning || isSuspended(log));
	const status: Status = isLive ? "running" : (cause?.status ?? "interrupted");
	return { status, progress: log.state?.progress };
}

/** Stops the running detached child with this id or session id. Resolves to its id, or undefined if there is none. */
export async function stopDetachedRun(reference: string): Promise<string | undefined> {
	const isRunning = (run: RunIdentity) => inspectDetachedRun(run)?.status === "running";
	const isNamed = ({ id, sessionId }: RunIdentity) =>
		id === reference || (reference.length >= MIN_SESSION_ID_PREFIX_LENGTH && sessionId.startsWith(reference));
	const runs = RunDirectory.listAll(getTranscriptDirectory()).flatMap((directory) => directory.readSpec()?.run ?? []);
	const matches = runs.filter((run) => isNamed(run) && isRunning(run));
	const [run] = matches;
	if (!run) return undefined;
	if (matches.length > 1) {
		const choices = matches.map(({ sessionId, plan }) => `${sessionId} (in ${plan.cwd})`).join(", ");
		throw new SubagentError(
			"INVALID_ARGUMENT",
			`"${reference}" is ambiguous. Use one of these session ids: ${choices}.`,
		);
	}
	RunDirectory.locate(run).addRequest({ type: "closed", cause: USER_STOP_CAUSE });
	for (const deadline = Date.now() + STOP_TIMEOUT_MS; isRunning(run); await setTimeout(POLL_INTERVAL_MS)) {
		if (Date.now() < deadline) continue;
		const message = `${run.id} has not ended within ${STOP_TIMEOUT_MS / 1000} s. The stop request stays in effect.`;
		throw new SubagentError("INVALID_STATE", message);
	}
	return run.id;
}
