import { statSync } from "node:fs";
import type { SessionEntry } from "@earendil-works/pi-coding-agent";
import { isActive, type Run, type UsageRecord } from "../runs/run.ts";
import type { Supervisor } from "../runs/supervisor.ts";
import { applyJournalEntry, parseJournalEntry } from "../storage/journal.ts";
import { getUsageRunKey } from "../storage/journal-writer.ts";
import { readTranscript } from "../storage/transcripts.ts";
import { RunDirectory } from "./run-directory.ts";

/**
 * Tells a host's supervisor what the session's other runs have cost, so that `sessionMaxCost` holds. A Pi books its
 * runs in the session file, and another host only in their logs.
 */
export class SessionSpending {
	readonly #supervisor: Supervisor;
	readonly #sessionId: string;
	readonly #sessionFile: string;
	readonly #runs = new Map<string, Run>();
	/** By run key. */
	readonly #bookedCosts = new Map<string, number>();
	/** By run key: the size of the log when it was last read. */
	readonly #logSizes = new Map<string, number | undefined>();
	#sessionOffset = 0;

	constructor(supervisor: Supervisor, sessionId: string, sessionFile: string) {
		this.#supervisor = supervisor;
		this.#sessionId = sessionId;
		this.#sessionFile = sessionFile;
	}

	/** Reads only what has changed since the last call. */
	refresh(): void {
		if (this.#supervisor.getLimits().sessionMaxCost === undefined) return;
		try {
			this.#readCosts();
		} catch {
			// The costs read so far still apply, and the next call retries.
		}
	}

	#readCosts(): void {
		const { entries, end } = readTranscript(this.#sessionFile, this.#sessionOffset);
		this.#sessionOffset = end;
		for (const entry of entries) this.#applyEntry(entry);
		const ownKeys = new Set(this.#supervisor.listActiveRuns().map(({ key }) => key));
		const knownCosts = new Map(this.#supervisor.listRuns().map(({ key, progress }) => [key, progress.cost]));
		for (const run of this.#runs.values()) {
			if (ownKeys.has(run.key)) continue;
			// Each source is a prefix of the run's usage, so the largest is the latest.
			const cost = Math.max(this.#bookedCosts.get(run.key) ?? 0, sumCosts(this.#readChangedLog(run)));
			if (cost > (knownCosts.get(run.key) ?? 0))
				this.#supervisor.restore({ ...run, progress: { ...run.progress, cost } });
		}
	}

	#applyEntry(entry: SessionEntry): void {
		const event = parseJournalEntry(entry);
		if (event?.owner === this.#sessionId) applyJournalEntry(this.#runs, event.key, event);
		const key = getUsageRunKey(entry);
		if (key && entry.type === "usage")
			this.#bookedCosts.set(key, (this.#bookedCosts.get(key) ?? 0) + entry.usage.cost.total);
	}

	#readChangedLog(run: Run): readonly UsageRecord[] {
		if (!isActive(run) || !run.progress.isDetached) return [];
		const directory = RunDirectory.locate(run);
		const size = statSync(directory.logFile, { throwIfNoEntry: false })?.size;
		if (size === this.#logSizes.get(run.key)) return [];
		const { usages } = directory.readLog();
		this.#logSizes.set(run.key, size);
		return usages;
	}
}

function sumCosts(records: readonly UsageRecord[]): number {
	return records.reduce((sum, { usage }) => sum + usage.cost.total, 0);
}
