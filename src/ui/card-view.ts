import { getMarkdownTheme } from "@earendil-works/pi-coding-agent";
import { Markdown, wrapTextWithAnsi } from "@earendil-works/pi-tui";
import { stripControlCharacters } from "../lib/strings.ts";
import type { Settings } from "../policy/settings.ts";
import { summarizeChanges } from "../runs/changes.ts";
import { getLastMessage } from "../runs/final-text.ts";
import { getDurationMs } from "../runs/result.ts";
import type { RunResult } from "../runs/result-schema.ts";
import type { Run } from "../runs/run.ts";
import { describeVerification } from "../runs/verification.ts";
import { formatActivity, formatRunSummary } from "./rows.ts";
import { getDisplayState, getStateLabel, renderStateIcon } from "./states.ts";
import {
	abbreviateModelName,
	formatCompactNumber,
	formatCost,
	formatDuration,
	getPreviewLines,
	joinWithSeparator,
	justifyLine,
	toSingleLine,
	truncateStyledLine,
} from "./text.ts";
import type { RenderContext } from "./widget-view.ts";

const PREVIEW_LINES = 3;
const INDENT = "   ";

export interface CardRenderContext extends RenderContext {
	readonly keys: Settings["keys"];
	readonly expanded: boolean;
	readonly expandKey: string;
}

function indentLine(line: string, width: number): string {
	return truncateStyledLine(INDENT + line, width);
}

export function wrapIndented(text: string, width: number): string[] {
	return wrapTextWithAnsi(text, Math.max(width - INDENT.length, 1)).map((line) => indentLine(line, width));
}

function renderTitle(icon: string, id: string, summary: string, metrics: string[], { theme, width }: RenderContext) {
	const left = `${theme.bold(toSingleLine(id))}${theme.fg("muted", ` · ${toSingleLine(summary)}`)}`;
	const right = theme.fg("muted", (width >= 50 ? metrics : metrics.slice(-1)).join("  "));
	return justifyLine(` ${icon} ${left}`, right, width);
}

export function renderActiveCard(run: Run, context: CardRenderContext): string[] {
	const { theme, now, width, keys } = context;
	const state = getDisplayState(run);
	const metrics = [formatDuration(getDurationMs(run, now)), formatCost(run.progress.cost)];
	const activity =
		state === "running" || state === "verifying" ? run.progress.recentTools.slice(-2).map(toSingleLine) : [];
	if (state === "asking" || run.activity.providerWait) activity.push(formatActivity(run, now));
	const hint = joinWithSeparator(`${keys.background} to background`, `${keys.open} open`, "esc stop");
	return [
		renderTitle(renderStateIcon(state, theme, now), run.id, formatRunSummary(run), metrics, context),
		...activity.map((line) => indentLine(theme.fg("toolOutput", line), width)),
		indentLine(theme.fg("dim", hint), width),
	];
}

/** `worktreeState` is the current state of the run's worktree, which may be newer than `result`. */
export function renderResultCard(
	result: RunResult,
	task: string,
	worktreeState: string | undefined,
	context: CardRenderContext,
): string[] {
	const { theme, now, width, keys, expanded } = context;
	const { id, agent, status, changes } = result;
	if (status === "queued" || status === "running") {
		const suffix = theme.fg("muted", ` · ${toSingleLine(agent)} · in the background`);
		return [truncateStyledLine(` agent ${theme.bold(toSingleLine(id))}${suffix}`, width)];
	}
	const isQuestion = status === "needs_input";
	const isUnapplied = worktreeState === "unapplied";
	const summary = joinWithSeparator(
		getStateLabel(status),
		describeVerification(result.verification),
		changes && summarizeChanges(changes.files),
		isUnapplied ? "not applied" : worktreeState,
		agent,
		abbreviateModelName(result.model),
		`${result.toolCalls} ${result.toolCalls === 1 ? "tool" : "tools"}`,
	);
	const renderMuted = (text: string) => wrapIndented(theme.fg("muted", stripControlCharacters(text)), width);
	const hint =
		isUnapplied && !isQuestion
			? `${keys.open}, then d, to review`
			: status !== "completed" && `${keys.open}, then enter, to ${isQuestion ? "answer" : "continue"} it`;
	const tokens = `${formatCompactNumber(result.tokens.input)} in · ${formatCompactNumber(result.tokens.output)} out · ${formatCompactNumber(result.tokens.cacheRead)} cached`;
	const metrics = [formatDuration(result.durationMs), formatCost(result.cost)];
	return [
		renderTitle(
			renderStateIcon(isUnapplied && !isQuestion ? "review" : status, theme, now),
			id,
			summary,
			metrics,
			context,
		),
		...(result.errorMessage
			? wrapIndented(theme.fg(status === "failed" ? "error" : "muted", toSingleLine(result.errorMessage)), width)
			: []),
		...renderAnswer(formatCardText(result, expanded), context),
		...result.notes.flatMap((note) => renderMuted(expanded ? note : toSingleLine(note))),
		...(expanded ? [`Task: ${task}`, `Tokens: ${tokens}`, `Session: ${result.sessionFile}`].flatMap(renderMuted) : []),
		...(hint ? [indentLine(theme.fg("dim", hint), width)] : []),
	];
}

function formatCardText({ status, text }: RunResult, isExpanded: boolean): string {
	if (status === "needs_input") return isExpanded ? text : getLastMessage(text);
	return text && status !== "completed" ? `Last said: ${text}` : text;
}

function renderAnswer(text: string, { theme, width, expanded, expandKey }: CardRenderContext): string[] {
	const source = getPreviewLines(text);
	const markdown = expanded ? stripControlCharacters(text) : source.slice(0, PREVIEW_LINES).join("\n");
	const lines = new Markdown(markdown, 0, 0, getMarkdownTheme()).render(Math.max(width - INDENT.length, 1));
	const nonBlank = lines.filter((line) => stripControlCharacters(line).trim() !== "");
	const hiddenCount = Math.max(source.length - PREVIEW_LINES, 0) + Math.max(nonBlank.length - PREVIEW_LINES, 0);
	const footer = `… ${hiddenCount} more ${hiddenCount === 1 ? "line" : "lines"} (${expandKey} to expand)`;
	const preview = [...nonBlank.slice(0, PREVIEW_LINES), ...(hiddenCount > 0 ? [theme.fg("dim", footer)] : [])];
	return (expanded ? lines : preview).map((line) => indentLine(line, width));
}

export function renderInterruptedCard(ids: string[], { theme, now, width, keys }: CardRenderContext): string[] {
	const count = ids.length === 1 ? "1 agent was" : `${ids.length} agents were`;
	const text = `${renderStateIcon("interrupted", theme, now)} ${count} interrupted: ${toSingleLine(ids.join(", "))} · ${keys.open} to continue`;
	return wrapTextWithAnsi(text, Math.max(width - 1, 1)).map((line) => truncateStyledLine(` ${line}`, width));
}
