import { join } from "node:path";
import { getAgentDir } from "@earendil-works/pi-coding-agent";
import { inspectDetachedRun } from "../detach/catalog.ts";
import { type Grouping, type HistoryEntry, matchesQuery } from "../runs/history.ts";
import { getStatus, type Run, type Status } from "../runs/run.ts";
import { findLockOwnerPid } from "../storage/run-locks.ts";
import { type RunSummary, readRunSummaries } from "../storage/run-summaries.ts";
import { listSessionFiles } from "../storage/saved-runs.ts";
import { buildUsageReport } from "../storage/usage-report.ts";
import type { ParentSession } from "./parent-session.ts";

const MAX_TASK_LENGTH = 1000;

function listSavedSessions({ ctx }: ParentSession): Promise<Set<string>> {
	return listSessionFiles(join(getAgentDir(), "sessions"), ctx.sessionManager.getSessionDir());
}

export async function buildReport(parent: ParentSession, since?: Date, grouping: Grouping = "role") {
	const addDetachedState = (summary: RunSummary) => ({ ...summary, ...readDetachedState(summary) });
	return buildUsageReport(await listSavedSessions(parent), since, grouping, addDetachedState);
}

export async function listHistory(
	parent: ParentSession,
	activeRuns: readonly Run[],
	since: Date | undefined,
	query: string,
): Promise<HistoryEntry[]> {
	const entries: HistoryEntry[] = [];
	for (const file of await listSavedSessions(parent)) {
		for (const summary of (await readRunSummaries(file, since)).summaries) {
			const { date, project, id, role, task, model, cost, tokens, transcript, sessionId } = summary;
			const details = { tokens, transcript, sessionId, parentSessionFile: file };
			const state = readDetachedState(summary) ?? { status: resolveStatus(summary, activeRuns) };
			const entry = { date, project, id, role, task, model, cost, ...details, ...state };
			if (matchesQuery(entry, query)) entries.push({ ...entry, task: truncateTask(task) });
		}
	}
	return entries.reverse().sort((a, b) => Date.parse(b.date) - Date.parse(a.date));
}

/** The journal lacks what a detached run has done since its session was last open. */
function readDetachedState(summary: RunSummary) {
	const isUnfinished = summary.status === "unfinished";
	const logged = isUnfinished ? inspectDetachedRun({ ...summary, sessionFile: summary.transcript }) : undefined;
	if (!logged) return undefined;
	const { cost, tokens, model } = logged.progress ?? summary;
	return {
		status: logged.status,
		cost,
		tokens,
		model,
		...(logged.status === "running" && { detached: true as const }),
	};
}

/** A run without an `ended` record is active here, active in another Pi process, or was interrupted by a crash. */
function resolveStatus({ status, key, id, sessionId, transcript }: RunSummary, activeRuns: readonly Run[]): Status {
	if (status !== "unfinished") return status;
	const activeRun = activeRuns.find((run) => run.key === key && run.sessionId === sessionId);
	if (activeRun) return getStatus(activeRun);
	return findLockOwnerPid({ id, sessionId, sessionFile: transcript }) === undefined ? "interrupted" : "running";
}

/** Copies the prefix, because a slice would keep the whole task in memory. */
function truncateTask(task: string): string {
	return task.length > MAX_TASK_LENGTH ? `${Buffer.from(task.slice(0, MAX_TASK_LENGTH))}…` : task;
}
