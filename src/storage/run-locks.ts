// Empty marker files beside the transcripts, which every Pi process sees: `SESSION.PID.START` is the lock of a
// running child, and `SESSION.owed` keeps `keepRuns` from removing a child that is undelivered or unapplied.
import { mkdirSync, rmSync, statSync, unlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { listNames } from "../lib/directories.ts";
import { isLockHolderRunning, readStartTime } from "../lib/processes.ts";
import { SubagentError } from "../runs/errors.ts";
import type { RunDescriptor } from "../runs/run.ts";

type LockTarget = Pick<RunDescriptor, "id" | "sessionId" | "sessionFile">;

const RETENTION_SUFFIX = "owed";
const TRANSCRIPT_NAME = /^\d{4}-[\dTZ-]+_([\da-f-]{36})_[\p{L}\p{N}\p{M}-]+\.jsonl$/u;

const getStem = (name: string) => name.split(".")[0];
const getMarkerPath = ({ sessionId, sessionFile }: LockTarget, suffix: string | number) =>
	join(dirname(sessionFile), ".holds", `${sessionId}.${suffix}`);

const listMarkers = (transcriptDirectory: string) => listNames(join(transcriptDirectory, ".holds"));

function removeMarker(child: LockTarget, suffix: string | number): void {
	try {
		unlinkSync(getMarkerPath(child, suffix));
	} catch {
		// A stale marker only keeps a transcript for longer.
	}
}

const getLockSuffix = () => `${process.pid}.${readStartTime(process.pid)}`;

/** The id of another live Pi process that runs this child. */
export function findLockOwnerPid(child: LockTarget): number | undefined {
	const markers = listMarkers(dirname(child.sessionFile)).filter((name) => getStem(name) === child.sessionId);
	for (const name of markers) {
		const suffix = name.slice(child.sessionId.length + 1);
		const [pidText, startTime] = suffix.split(".");
		const pid = Number(pidText);
		if (!(pid > 0) || pid === process.pid) continue;
		if (isLockHolderRunning(getMarkerPath(child, suffix), pid, startTime)) return pid;
		removeMarker(child, suffix);
	}
	return undefined;
}

/** Creates the lock file before checking for others. In a race both processes may fail, but both cannot succeed. */
function lockOrFindOwner(child: LockTarget, isNewChild: boolean): number | undefined {
	const lockPath = getMarkerPath(child, getLockSuffix());
	mkdirSync(dirname(lockPath), { recursive: true, mode: 0o700 });
	writeFileSync(lockPath, "");
	const ownerPid = isNewChild ? undefined : findLockOwnerPid(child);
	if (ownerPid !== undefined) releaseRunLock(child);
	return ownerPid;
}

export function tryAcquireRunLock(child: LockTarget): boolean {
	return lockOrFindOwner(child, false) === undefined;
}

export function acquireRunLock(child: LockTarget, isNewChild: boolean): void {
	const ownerPid = lockOrFindOwner(child, isNewChild);
	if (ownerPid !== undefined) {
		const message = `${child.id} is running in another Pi process (${ownerPid}). Use it there, or wait until it has ended.`;
		throw new SubagentError("INVALID_STATE", message);
	}
	writeFileSync(getMarkerPath(child, RETENTION_SUFFIX), "");
}

export const releaseRunLock = (child: LockTarget) => removeMarker(child, getLockSuffix());
export const removeRetentionMarker = (child: LockTarget) => removeMarker(child, RETENTION_SUFFIX);

/** Removes all but the newest `keepCount` transcripts, except those that have a marker. */
export function pruneTranscripts(directory: string, keepCount: number): void {
	const markedSessionIds = new Set(listMarkers(directory).map(getStem));
	const names = listNames(directory);
	const expiredStems = new Set(
		names
			.filter((name) => TRANSCRIPT_NAME.test(name))
			.map((name) => ({ name, mtimeMs: statSync(join(directory, name), { throwIfNoEntry: false })?.mtimeMs ?? 0 }))
			.sort((first, second) => second.mtimeMs - first.mtimeMs || second.name.localeCompare(first.name))
			.slice(keepCount)
			.flatMap(({ name }) => (markedSessionIds.has(TRANSCRIPT_NAME.exec(name)?.[1]) ? [] : [getStem(name)])),
	);
	for (const name of names) if (expiredStems.has(getStem(name))) rmSync(join(directory, name), { force: true });
}
