import type { SessionEntry } from "@earendil-works/pi-coding-agent";
import type { RunResult } from "../runs/result-schema.ts";
import { getRootToolCallId, isActive, isHandedOff, isNestedToolCall, type Run } from "../runs/run.ts";
import { getJournalRecord } from "../storage/journal.ts";

export const RESULT_MESSAGE_TYPE = "subagent-result";

export interface ResultMessageDetails {
	readonly runs: readonly { key: string; task: string; result: RunResult }[];
}

export function listResultKeys(entry: SessionEntry): string[] {
	return listDeliveredResults(entry).map(({ key }) => key);
}

function listDeliveredResults(entry: SessionEntry): ResultMessageDetails["runs"] {
	if (entry.type !== "custom_message" || entry.customType !== RESULT_MESSAGE_TYPE) return [];
	return (entry.details as Partial<ResultMessageDetails> | undefined)?.runs ?? [];
}

/** The keys of `runs` that `entries` show as started, and as delivered. */
function collectDeliveryState(entries: readonly SessionEntry[], runs: ReadonlyMap<string, Run>, owner: string) {
	const started = new Set<string>();
	const delivered = new Set<string>();
	const awaited = new Map<string, { key: string; needsSuccess: boolean }[]>();
	const expectToolResult = (toolCallId: string, key: string, mustSucceed: boolean) => {
		// A call inside a script is saved only as part of the script's own result.
		const rootId = getRootToolCallId(toolCallId);
		awaited.getOrInsert(rootId, []).push({ key, needsSuccess: mustSucceed && rootId !== toolCallId });
	};
	for (const entry of entries) {
		if (entry.type === "custom_message") {
			for (const { key, result } of listDeliveredResults(entry)) {
				if (runs.get(key)?.sessionId === result.sessionId) delivered.add(key);
			}
		} else if (entry.type === "message" && entry.message.role === "toolResult") {
			const { toolCallId, isError } = entry.message;
			for (const { key, needsSuccess } of awaited.get(toolCallId) ?? [])
				if (!(needsSuccess && isError)) delivered.add(key);
			awaited.delete(toolCallId);
		} else {
			const record = getJournalRecord(entry);
			const run = record?.owner === owner ? runs.get(record.key) : undefined;
			if (run && record?.event === "handed") expectToolResult(record.call, run.key, true);
			if (!run || record?.event !== "started") continue;
			started.add(run.key);
			if (run.toolCallId && !run.progress.background) expectToolResult(run.toolCallId, run.key, false);
		}
	}
	return { started, delivered };
}

/** Whether a codemode script received the result. A script may fail or return without forwarding it. */
export function wasReturnedToScript(run: Run, session: SavedSession): boolean {
	if (!run.progress.background) return isNestedToolCall(run.toolCallId);
	return session.getBranch().some((entry) => {
		const record = getJournalRecord(entry);
		return record?.event === "handed" && record.key === run.key && isNestedToolCall(record.call);
	});
}

export interface SavedSession {
	getSessionId(): string;
	getBranch(): SessionEntry[];
	getEntries(): SessionEntry[];
}

/**
 * The ended runs whose results are undelivered. Escape empties Pi's message queue, so only a saved entry proves
 * delivery. A branch must receive the results of the runs that it started, and any result that no branch has received.
 */
export function findUndeliveredRuns(runs: readonly Run[], session: SavedSession): Run[] {
	const ended = new Map(
		runs
			.filter((run) => !isActive(run) && !isHandedOff(run) && !run.parent && !run.isSilent)
			.map((run) => [run.key, run]),
	);
	if (ended.size === 0) return [];
	const owner = session.getSessionId();
	const onBranch = collectDeliveryState(session.getBranch(), ended, owner);
	const missing = [...ended.values()].filter(({ key }) => !onBranch.delivered.has(key));
	if (missing.every(({ key }) => onBranch.started.has(key))) return missing;
	const deliveredOnAnyBranch = collectDeliveryState(session.getEntries(), ended, owner).delivered;
	return missing.filter(({ key }) => onBranch.started.has(key) || !deliveredOnAnyBranch.has(key));
}
