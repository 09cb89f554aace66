import type { Status, TokenCounts } from "./run.ts";

/** One run of a saved session. `history --json` prints these names, so they are public. */
export interface HistoryEntry {
	/** When it was requested, in ISO 8601. */
	readonly date: string;
	/** The working directory of the parent session. */
	readonly project: string;
	readonly id: string;
	readonly role: string;
	readonly task: string;
	/** The model that answered last. */
	readonly model: string;
	readonly status: Status;
	/** Present on a detached run that is still running. */
	readonly detached?: true;
	readonly cost: number;
	readonly tokens: TokenCounts;
	readonly transcript: string;
	readonly sessionId: string;
	readonly parentSessionFile: string;
}

/** Whether each word of `query` occurs in the entry's task, id, role, model, status or project, in any letter case. */
export function matchesQuery(
	{ task, id, role, model, status, project, detached }: HistoryEntry,
	query: string,
): boolean {
	const text = [task, id, role, model, status, project, detached && "detached"].join(" ").toLowerCase();
	const words = query.toLowerCase().split(/\s+/);
	return words.every((word) => text.includes(word));
}

/** `YYYY-MM-DD HH:MM` in the local time zone. */
export function formatLocalTime(date: string | Date): string {
	const time = new Date(date);
	return new Date(time.getTime() - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 16).replace("T", " ");
}

export function formatLocalDay(date: string | Date): string {
	return formatLocalTime(date).slice(0, 10);
}

/** The values of `report --by`, each with the function that names a run's group. */
export const GROUPINGS = {
	role: ({ role }: Pick<HistoryEntry, "role">) => role,
	model: ({ model }: Pick<HistoryEntry, "model">) => model,
	project: ({ project }: Pick<HistoryEntry, "project">) => project,
	day: ({ date }: Pick<HistoryEntry, "date">) => formatLocalDay(date),
};
export type Grouping = keyof typeof GROUPINGS;
