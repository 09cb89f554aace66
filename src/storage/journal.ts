import type { SessionEntry } from "@earendil-works/pi-coding-agent";
import { createRun, type Run } from "../runs/run.ts";
import { decodeJournalEvent, hasRequiredFields, type JournalEvent } from "./journal-schema.ts";

export const JOURNAL_TYPE = "subagent";
export const JOURNAL_VERSION = 1;

/** A journal entry as it is stored. `decodeJournalEvent` reads the rest of it. */
export type JournalRecord = {
	readonly v: number;
	/** The id of the session that started the run. `/fork` copies entries into sessions that do not own them. */
	readonly owner: string;
	readonly key: string;
} & ({ readonly event: "started" | "updated" | "ended" } | { readonly event: "handed"; readonly call: string });

export function getJournalRecord(entry: SessionEntry): JournalRecord | undefined {
	if (entry.type !== "custom" || entry.customType !== JOURNAL_TYPE) return undefined;
	const record = entry.data as JournalRecord | undefined;
	return record?.v === JOURNAL_VERSION && hasRequiredFields(record) ? record : undefined;
}

export function parseJournalEntry(entry: SessionEntry): ({ owner: string; key: string } & JournalEvent) | undefined {
	const record = getJournalRecord(entry);
	try {
		return record && { owner: record.owner, key: record.key, ...decodeJournalEvent(record) };
	} catch {
		return undefined; // A malformed record must not make the session's other runs unreadable.
	}
}

/** Applies one entry to the runs read so far. */
export function applyJournalEntry(runs: Map<string, Run>, key: string, entry: JournalEvent): void {
	const run = runs.get(key);
	if (entry.event === "started") runs.set(key, createRun(entry.run, entry.progress));
	else if (run && entry.event === "updated")
		runs.set(key, { ...run, progress: { ...run.progress, ...entry.progress } });
	else if (run && entry.event === "ended") {
		runs.set(key, { ...run, phase: { name: "ended", cause: entry.cause }, progress: entry.progress });
	}
}

/** The runs of one session, on all of its branches. One that never ended is still `queued`. */
export function readJournal(entries: readonly SessionEntry[], owner: string): Run[] {
	const runs = new Map<string, Run>();
	for (const entry of entries) {
		const event = parseJournalEntry(entry);
		if (event?.owner === owner) applyJournalEntry(runs, event.key, event);
	}
	return [...runs.values()];
}
