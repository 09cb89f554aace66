import type { SessionEntry } from "@earendil-works/pi-coding-agent";
import { extractText } from "../lib/strings.ts";
import { toWorkspaceEvents } from "../runner/open-workspace.ts";
import { getFinalText } from "../runs/final-text.ts";
import { reduceRun } from "../runs/reduce.ts";
import { describeCall } from "../runs/result-text.ts";
import { isActive, type Run, type RunEvent } from "../runs/run.ts";
import { getJournalRecord, parseJournalEntry, readJournal } from "../storage/journal.ts";
import { getUsageRunKey } from "../storage/journal-writer.ts";
import { findLockOwnerPid } from "../storage/run-locks.ts";
import { filterUnreadSteers, readTranscriptOrEmpty, truncateAnswer } from "../storage/transcripts.ts";
import { loadDetachedRuns } from "./detach-run.ts";
import type { ActivationContext } from "./parent-session.ts";
import type { SessionState } from "./session-state.ts";
import { recoverWorktree } from "./unapplied-work.ts";

/** Restores a session's runs from its journal. Those that no live process owns end as `interrupted`. */
export async function recoverRuns(state: SessionState, activation: ActivationContext): Promise<void> {
	const { sessionManager } = activation.ctx;
	const entries = sessionManager.getEntries();
	const runs = readJournal(entries, sessionManager.getSessionId());
	const detachedRuns = runs.filter(({ progress }) => progress.isDetached);
	if (detachedRuns.length > 0) await (await loadDetachedRuns(state)).lockRuns(detachedRuns, activation);
	for (const run of runs) {
		if (await state.detachedRuns?.recoverRun(run, activation)) continue;
		const pid = isActive(run) ? findLockOwnerPid(run) : undefined;
		if (pid !== undefined) {
			state.externallyOwnedRuns.set(run.id, { run, pid });
			continue;
		}
		const ended = isActive(run) ? await replayUntilInterrupted(run, entries) : run;
		if (ended !== run) state.journal.recordEvent(ended, { type: "ended" });
		state.restore(ended);
	}
}

/** Rebuilds the progress of a run that has no `ended` record, from its usage entries and its transcript. */
async function replayUntilInterrupted(queued: Run, sessionEntries: readonly SessionEntry[]): Promise<Run> {
	const startIndex = sessionEntries.findLastIndex((entry) => {
		const record = getJournalRecord(entry);
		return record?.key === queued.key && record.event === "started";
	});
	const entries = sessionEntries.slice(startIndex);
	const startedAt = Date.parse(entries[0]?.timestamp ?? "");
	const transcript = readTranscriptOrEmpty(queued.sessionFile).filter(
		({ timestamp }) => Date.parse(timestamp) >= startedAt,
	);
	const endedAt = Date.parse(transcript.at(-1)?.timestamp ?? "") || startedAt;
	const replay = (from: Run, events: RunEvent[]) => events.reduce((run, event) => reduceRun(run, event, endedAt), from);
	const usageEvents = entries.flatMap((record): RunEvent[] =>
		record.type === "usage" && getUsageRunKey(record) === queued.key ? [{ type: "usage", record }] : [],
	);
	const run = replay(reduceRun(queued, { type: "started" }, startedAt), [
		...usageEvents,
		...transcript.flatMap(toRunEvents),
	]);
	return replay(run, [
		...toWorkspaceEvents(await recoverWorktree(run)),
		{ type: "answerFinalized", ...(await truncateAnswer(run, getFinalText(run))) },
		{ type: "steersConsumed" },
		...filterUnreadSteers(listSteers(run.key, entries), transcript).map(
			(text): RunEvent => ({ type: "steered", text }),
		),
		{ type: "closed", cause: { status: "interrupted", reason: "Pi went away while it ran" } },
		{ type: "ended" },
	]);
}

function listSteers(key: string, entries: readonly SessionEntry[]) {
	return entries.flatMap((entry) => {
		const event = getJournalRecord(entry)?.key === key ? parseJournalEntry(entry) : undefined;
		const text = event?.event === "updated" && event.progress.pendingSteers?.at(-1);
		return text ? { text, time: Date.parse(entry.timestamp) } : [];
	});
}

function toRunEvents(entry: SessionEntry): RunEvent[] {
	if (entry.type !== "message" || entry.message.role !== "assistant") return [];
	const { provider, model, stopReason, content } = entry.message;
	const toolCalls = content.filter((part) => part.type === "toolCall");
	return [
		{ type: "reply", reply: { model: `${provider}/${model}`, text: extractText(entry.message), stopReason } },
		...toolCalls.map(
			(call): RunEvent => ({ type: "toolCalled", description: describeCall(call.name, call.arguments) }),
		),
	];
}
