import type { Theme } from "@earendil-works/pi-coding-agent";
import { visibleWidth } from "@earendil-works/pi-tui";
import { getDurationMs } from "../runs/result.ts";
import { isActive } from "../runs/run.ts";
import { formatActivity, formatContextUse, formatStateCounts, formatTotalCost, type Row } from "./rows.ts";
import { getDisplayState, needsAttention, renderChildId, renderRunIcon } from "./states.ts";
import {
	abbreviateModelName,
	formatCompactNumber,
	formatCost,
	formatDuration,
	joinWithSeparator,
	justifyLine,
	toSingleLine,
	truncateStyledLine,
} from "./text.ts";

const MIN_ROWS = 4;
/** Terminal lines that the editor, the footer and the end of the chat keep. The widget takes half of the rest. */
const RESERVED_LINES = 16;
const MAX_ENDED_ROWS = 3;
const MIN_ACTIVITY_WIDTH = 24;
const MIN_WIDE_WIDTH = 120;

export interface RenderContext {
	readonly theme: Theme;
	readonly now: number;
	readonly width: number;
}

export function getMaxRowCount(terminalHeight: number): number {
	return Math.max(MIN_ROWS, Math.floor((terminalHeight - RESERVED_LINES) / 2));
}

/** Selects active and unapplied rows, plus recently ended ones: up to three, or all if there are more during a run. */
export function selectVisibleRows(
	rows: readonly Row[],
	recentlyEndedKeys: ReadonlySet<string>,
	maxRows = MIN_ROWS,
): Row[] {
	const isPinned = ({ run }: Row) => isActive(run) || getDisplayState(run) === "review";
	const freeRows = maxRows - rows.filter(isPinned).length;
	const ended = rows.filter((row) => !isPinned(row) && recentlyEndedKeys.has(row.run.key));
	const ranked = ended.toSorted((a, b) => Number(needsAttention(a.run)) - Number(needsAttention(b.run)));
	const endedLimit = Math.min(MAX_ENDED_ROWS, freeRows);
	const keepsAll = rows.some(({ run }) => isActive(run)) && (endedLimit <= 0 || ended.length > MAX_ENDED_ROWS);
	const visibleEnded = new Set(keepsAll ? ended : ranked.slice(Math.max(ranked.length - endedLimit, 0)));
	return rows.filter((row) => isPinned(row) || visibleEnded.has(row));
}

export function renderWidget(
	rows: readonly Row[],
	openKey: string,
	context: RenderContext,
	maxRows = MIN_ROWS,
): string[] {
	if (rows.length === 0) return [];
	const { theme, now, width } = context;
	const hint = width >= 50 ? theme.fg("dim", `${openKey} open`) : "";
	const title = width >= 30 ? ` ${theme.bold("Agents")}  ` : " ";
	if (rows.length <= maxRows) {
		const summary = theme.fg("muted", joinWithSeparator(formatStateCounts(rows), formatTotalCost(rows)));
		return [justifyLine(title + summary, hint, width), ...renderRows(rows, context)];
	}
	const endedCount = rows.filter(({ run }) => !isActive(run)).length;
	const limitedCount = rows.filter(({ run }) => run.activity.providerWait?.reason === "rateLimit").length;
	const limited = limitedCount > 0 && `${limitedCount} rate-limited`;
	const totals = joinWithSeparator(limited, `${endedCount}/${rows.length}`, formatTotalCost(rows));
	const freeWidth = width - visibleWidth(title + totals + hint) - 4;
	const icons = rows.slice(0, Math.max(freeWidth + 1, 0)).map(({ run }) => renderRunIcon(run, theme, now));
	const urgent = rows.filter(({ run }) => needsAttention(run));
	const mostUrgent = urgent.toSorted((a, b) => Number(isActive(b.run)) - Number(isActive(a.run))).slice(0, maxRows);
	const visible = urgent.filter((row) => mostUrgent.includes(row));
	const heading = `${title}${truncateStyledLine(icons.join(""), freeWidth)}  ${theme.fg("muted", totals)}`;
	return [justifyLine(heading, hint, width), ...renderRows(visible, context)];
}

function renderRows(rows: readonly Row[], { theme, now, width }: RenderContext): string[] {
	const createColumn = (renderCell: (row: Row) => string) => {
		const size = Math.max(0, ...rows.map((row) => visibleWidth(renderCell(row))));
		return { size, renderCell: (row: Row) => truncateStyledLine(renderCell(row), size, true) };
	};
	const renderMachine = ({ plan, progress }: Row["run"]) =>
		plan.machine ? theme.fg("muted", `@${truncateStyledLine(toSingleLine(progress.machine ?? plan.machine), 16)}`) : "";
	const id = createColumn(({ run, depth }) => "  ".repeat(depth) + renderChildId(run, theme) + renderMachine(run));
	const cost = createColumn((row) => formatCost(row.cost));
	const time = createColumn(({ run }) => formatDuration(getDurationMs(run, now)));
	const role = createColumn(({ run }) => theme.fg("muted", truncateStyledLine(toSingleLine(run.plan.agent), 16)));
	const model = createColumn(({ run }) => {
		const { model: name, thinking, turns, tokens } = run.progress;
		const label = truncateStyledLine(abbreviateModelName(name), 20) + (width >= MIN_WIDE_WIDTH ? `:${thinking}` : "");
		const tokenCount = width >= MIN_WIDE_WIDTH ? formatCompactNumber(tokens.total) : "";
		const hasReplied = turns > 0 || run.activity.partialText !== "";
		return theme.fg("muted", `${label} ${hasReplied ? tokenCount : "(requested)"}`.trim());
	});
	const contextUse = createColumn(({ run }) => formatContextUse(run));
	let freeWidth = width - 3 - id.size - cost.size - 4 - MIN_ACTIVITY_WIDTH;
	const [showsTime, showsContextUse, showsRole, showsModel] = [time, contextUse, role, model].map(({ size }) => {
		if (size > 0) freeWidth -= size + 2;
		return freeWidth >= 0;
	});
	return rows.map((row) => {
		const cells = [id.renderCell(row), showsRole && role.renderCell(row), showsModel && model.renderCell(row)];
		const left = [...cells, formatActivity(row.run, now)].filter(Boolean).join("  ");
		const right = [
			showsContextUse && contextUse.renderCell(row),
			showsTime && time.renderCell(row),
			cost.renderCell(row),
		]
			.filter(Boolean)
			.join("  ");
		return justifyLine(` ${renderRunIcon(row.run, theme, now)} ${left}`, theme.fg("muted", right), width);
	});
}
