import type { ExtensionAPI, SessionEntry } from "@earendil-works/pi-coding-agent";
import { isBillable, type Run, type RunEvent, type UsageRecord } from "../runs/run.ts";
import { JOURNAL_TYPE, JOURNAL_VERSION } from "./journal.ts";
import { encodeJournalEvent, type JournalEvent } from "./journal-schema.ts";

const USAGE_KIND = "subagent";

/** The key of the run that a usage entry belongs to. */
export function getUsageRunKey(entry: SessionEntry): string | undefined {
	return entry.type === "usage" && entry.kind === USAGE_KIND ? entry.note : undefined;
}

export function listUsageRecords(entries: readonly SessionEntry[], runKey: string): UsageRecord[] {
	return entries.flatMap((entry) =>
		entry.type === "usage" && getUsageRunKey(entry) === runKey
			? { provider: entry.provider, model: entry.model, usage: entry.usage }
			: [],
	);
}

/** What the journal stores for an event. Recovery reads the rest of a run's progress from its transcript. */
function toJournalEvent(run: Run, event: RunEvent): JournalEvent | undefined {
	const { phase, progress } = run;
	switch (event.type) {
		case "queued":
			return { event: "started", run, progress: { worktree: progress.worktree, changes: progress.changes } };
		case "steered":
			return {
				event: "updated",
				progress: { pendingSteers: progress.pendingSteers, ...(event.sender && { notes: progress.notes }) },
			};
		case "fallbackConfirmed":
			return { event: "updated", progress: { fallback: event.model } };
		case "movedToBackground":
			return { event: "updated", progress: { background: true } };
		case "detachedChanged":
			return { event: "updated", progress: { isDetached: event.isDetached } };
		case "worktreeUpdated":
			return { event: "updated", progress: { worktree: event.worktree, changes: event.changes } };
		case "reviewDismissed":
			return { event: "updated", progress: { isReviewDismissed: true } };
		case "resultClaimed":
			return { event: "handed", call: event.toolCallId };
		default:
			if (event.type !== "ended" || !("cause" in phase) || phase.cause.handOff) return undefined;
			return { event: "ended", cause: phase.cause, progress };
	}
}

/** Appends journal and usage entries to the parent's session. Entries that cannot be written yet stay queued. */
export class JournalWriter {
	readonly #owner: string;
	readonly #pendingWrites: ((pi: ExtensionAPI) => void)[] = [];
	#pi: ExtensionAPI | undefined;

	constructor(owner: string) {
		this.#owner = owner;
	}

	/** `pi` is undefined during a reload. */
	connect(pi: ExtensionAPI | undefined): void {
		this.#pi = pi;
		this.flush();
	}

	recordEvent(run: Run, event: RunEvent): void {
		if (event.type === "usage") this.recordUsage(event.record, run.key);
		const journalEvent = toJournalEvent(run, event);
		if (!journalEvent) return;
		const record = { v: JOURNAL_VERSION, owner: this.#owner, key: run.key, ...encodeJournalEvent(journalEvent) };
		this.#pendingWrites.push((pi) => pi.appendEntry(JOURNAL_TYPE, record));
		this.flush();
	}

	recordUsage(record: UsageRecord, runKey?: string): void {
		if (!isBillable(record)) return;
		this.#pendingWrites.push((pi) => pi.appendUsage({ kind: USAGE_KIND, ...record, note: runKey }));
		this.flush();
	}

	/** Returns whether every entry is saved. */
	flush(): boolean {
		try {
			while (this.#pi && this.#pendingWrites[0]) {
				this.#pendingWrites[0](this.#pi);
				this.#pendingWrites.shift();
			}
		} catch {
			// The disk may be full. The next write retries.
		}
		return this.#pendingWrites.length === 0;
	}
}
