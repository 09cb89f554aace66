import { truncateToLine } from "../lib/strings.ts";
import { formatLocalDay, formatLocalTime, GROUPINGS, type Grouping, type HistoryEntry } from "../runs/history.ts";
import type { SubagentService } from "../service/subagent-service.ts";
import { formatCost, formatTable, toSingleLine } from "../ui/text.ts";
import { formatUsageReport } from "./report-text.ts";
import { type CommandContext, createUsageError, parseOptions } from "./syntax.ts";

/** `/subagent history`. In the terminal it opens the inspector, and has no output. */
export async function runHistory({ service, openHistory }: CommandContext, args: string): Promise<string | undefined> {
	const [, leadingText = "", optionText = ""] = /^(.*?)((?:(?:^|\s)--.*)?)$/s.exec(args) ?? [];
	const { values, rest } = parseOptions("history", optionText);
	const query = `${leadingText} ${rest}`.trim().replace(/^(["'])(.*)\1$/s, "$2");
	const since = parseDate(values.since);
	if (openHistory && !values.json) return void (await openHistory({ since, query }));
	const entries = await service.listHistory(since, query);
	return values.json ? JSON.stringify(entries, null, 2) : formatHistoryTable(entries);
}

export async function runReport(service: SubagentService, args: string): Promise<string> {
	const { values, rest } = parseOptions("report", args);
	const grouping = String(values.by ?? "role");
	if (rest.trim() !== "") throw createUsageError("report", `Unexpected argument "${truncateToLine(rest, 80)}".`);
	if (!Object.hasOwn(GROUPINGS, grouping)) throw createUsageError("report", `--by cannot be "${grouping}".`);
	const report = await service.buildUsageReport(parseDate(values.since), grouping as Grouping);
	return values.json ? JSON.stringify(report, null, 2) : formatUsageReport(report);
}

/** A date without a time means local midnight. */
function parseDate(text: string | boolean | undefined): Date | undefined {
	if (typeof text !== "string") return undefined;
	const day = text.slice(0, 10);
	const [midnight, date] = [new Date(`${day}T00:00`), new Date(text.replace(/^[^T]*$/, "$&T00:00"))];
	// Date accepts 31 February, and moves it into March.
	if (!Number.isNaN(midnight.getTime() + date.getTime()) && formatLocalDay(midnight) === day) return date;
	throw new Error(`"${text}" is not a date. Write it as YYYY-MM-DD.`);
}

function formatHistoryTable(entries: readonly HistoryEntry[]): string {
	if (entries.length === 0) return "No runs found in the saved sessions.";
	const formatRow = ({ date, project, id, role, task, model, status, detached, cost, transcript }: HistoryEntry) => [
		...[
			formatLocalTime(date),
			project,
			id,
			role,
			truncateToLine(task, 60),
			model,
			detached ? `${status} (detached)` : status,
		].map(toSingleLine),
		...[formatCost(cost), transcript],
	];
	const heading = ["date", "project", "id", "role", "task", "model", "status", "cost", "transcript"];
	return formatTable([heading, ...entries.map(formatRow)]).join("\n");
}
