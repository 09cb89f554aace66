// The event log of one detached run. docs/journal.md describes the format, which other versions of this package read.
import { appendFileSync, readFileSync, statSync } from "node:fs";
import type { Checkpoint } from "../runner/continuity.ts";
import type { Activity, Progress, TerminationCause, UsageRecord } from "../runs/run.ts";
import { decodeJournalEvent, encodeJournalEvent } from "../storage/journal-schema.ts";

const LOG_VERSION = 1;

/** A run's state after an event. Only `progress`, `cause` and `isEnded` are stable between versions. */
export interface LoggedState {
	readonly progress: Progress;
	readonly cause?: TerminationCause;
	readonly isEnded?: boolean;
	readonly activity?: Activity;
	readonly checkpoint?: Checkpoint;
	/** The time budget is being used. */
	readonly isCounting?: boolean;
	/** The other writers in the shared tree so far. */
	readonly overlapped?: readonly string[];
	/** The first state of a new owner, whose `pendingSteers` include those that the last one consumed but lost. */
	readonly isFirstOfOwner?: boolean;
	/** The request that caused this state. */
	readonly requestId?: string;
}

export interface LogRecord {
	readonly time: number;
	readonly state?: LoggedState;
	readonly usage?: UsageRecord;
}

export interface RunLog {
	readonly records: readonly LogRecord[];
	readonly state: LoggedState | undefined;
	/** All usage since the start of the run, in the order in which the parent session books it. */
	readonly usages: readonly UsageRecord[];
	/** How long the owner stayed alive after it last wrote `state`. */
	readonly unloggedMs: number;
}

/** The newline comes first, so a partial write is invalid JSON on a line of its own, and can be repeated. */
export function appendLogRecord(file: string, { time, state, usage }: LogRecord): void {
	const stored = state && { ...state, ...encodeJournalEvent({ event: "updated", ...state }), event: undefined };
	appendFileSync(file, `\n${JSON.stringify({ v: LOG_VERSION, time, usage, state: stored })}`, { mode: 0o600 });
}

function parseRecord(line: string): LogRecord[] {
	try {
		const { v, time, usage, state } = JSON.parse(line);
		return v === LOG_VERSION ? [{ time, usage, state: state && { ...state, ...decodeJournalEvent(state) } }] : [];
	} catch {
		return [];
	}
}

/** Skips damaged lines and those of other versions. A missing file is an empty log. */
export function readRunLog(file: string): RunLog {
	const stats = statSync(file, { throwIfNoEntry: false });
	const records = stats ? readFileSync(file, "utf8").split("\n").flatMap(parseRecord) : [];
	const last = records.findLast(({ state }) => state);
	const usages = records.flatMap(({ usage }) => usage ?? []);
	return {
		records,
		state: last?.state,
		usages,
		unloggedMs: last && stats ? Math.max(stats.mtimeMs - last.time, 0) : 0,
	};
}

/** The cause with which the run is ending for good. A hand-off is not one. */
export function getFinalCause({ state }: RunLog): TerminationCause | undefined {
	return state?.cause?.handOff ? undefined : state?.cause;
}

export function getAppliedRequestIds({ records }: RunLog): Set<string> {
	return new Set(records.flatMap(({ state }) => state?.requestId ?? []));
}

export function isSuspended({ state }: RunLog): boolean {
	return state?.cause?.handOff === "dialog";
}
