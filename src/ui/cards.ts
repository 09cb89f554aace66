import { keyText, type Theme, type ToolRenderers } from "@earendil-works/pi-coding-agent";
import type { Component } from "@earendil-works/pi-tui";
import { extractText, stripControlCharacters, truncateToLine } from "../lib/strings.ts";
import { DEFAULTS, type Settings } from "../policy/settings.ts";
import { createRunResult } from "../runs/result.ts";
import type { RunResult } from "../runs/result-schema.ts";
import type { Run } from "../runs/run.ts";
import type { SubagentService } from "../service/subagent-service.ts";
import {
	type CardRenderContext,
	renderActiveCard,
	renderInterruptedCard,
	renderResultCard,
	wrapIndented,
} from "./card-view.ts";
import { FRAME_MS, renderStateIcon } from "./states.ts";
import { joinWithSeparator, toSingleLine, truncateStyledLine } from "./text.ts";

const CONTROL_PREVIEW_LINES = 6;
const EMPTY_COMPONENT: Component = { render: () => [], invalidate() {} };

type Arguments = Record<string, unknown> | undefined;
type RenderOptions = { expanded: boolean };

/** Renders cards in the parent's transcript for tool calls, result messages and runs that scripts started. */
export class CardRenderer {
	/** Set once the session has started. */
	source: { service: SubagentService; getKeys(): Settings["keys"] } | undefined;

	getToolRenderers(name: string): ToolRenderers | undefined {
		if (name === "subagent") return this.#createSubagentRenderers();
		return name === "subagent_control" ? this.#createControlRenderers() : undefined;
	}

	renderResults(runs: readonly { task: string; result: RunResult }[], options: RenderOptions, theme: Theme): Component {
		const interrupted = options.expanded ? [] : runs.filter(({ result }) => result.status === "interrupted");
		const otherRuns = runs.filter((run) => !interrupted.includes(run));
		const interruptedIds = interrupted.map(({ result }) => result.id);
		const renderLines = (context: CardRenderContext) => [
			...(interruptedIds.length > 0 ? renderInterruptedCard(interruptedIds, context) : []),
			...otherRuns.flatMap(({ task, result }, index) => [
				...(index > 0 ? [""] : []),
				...renderResultCard(result, task, this.#getWorktreeState(result), context),
			]),
		];
		const getVersion = () => otherRuns.map(({ result }) => this.#getWorktreeState(result)).join();
		return this.#createComponent(theme, options, renderLines, getVersion);
	}

	renderRun(run: Run, options: RenderOptions, theme: Theme): Component {
		const task = truncateToLine(run.plan.task, 500);
		return this.renderResults([{ task, result: createRunResult(run, Date.now()) }], options, theme);
	}

	#createSubagentRenderers(): ToolRenderers {
		const formatLabel = (args: Arguments) => toSingleLine(String(args?.resume || args?.name || args?.agent || ""));
		return {
			renderShell: "self",
			renderCall: (args, theme, call) => {
				if (!call.isPartial) return EMPTY_COMPONENT;
				const renderLines = (context: CardRenderContext) => {
					const run = this.source?.service.listActiveRuns().find(({ toolCallId }) => toolCallId === call.toolCallId);
					if (run) return renderActiveCard(run, context);
					return [truncateStyledLine(` agent ${theme.bold(formatLabel(args as Arguments))}`, context.width)];
				};
				return this.#createComponent(theme, call, renderLines, () => Math.floor(Date.now() / FRAME_MS));
			},
			renderResult: (result, options, theme, { args: rawArgs, isError }) => {
				if (options.isPartial) return EMPTY_COMPONENT;
				const args = rawArgs as Arguments;
				const details = result.details as RunResult | undefined;
				const task = truncateToLine(String(args?.task ?? args?.prompt ?? ""), 500);
				if (!isError && details?.status) return this.renderResults([{ task, result: details }], options, theme);
				const title = joinWithSeparator(`agent ${formatLabel(args)}`.trim(), "not started");
				return this.#createComponent(theme, options, ({ width, now }) => [
					truncateStyledLine(` ${renderStateIcon("failed", theme, now)} ${title}`, width),
					...wrapIndented(theme.fg("error", stripControlCharacters(extractText(result)).slice(0, 2000)), width),
				]);
			},
		};
	}

	#createControlRenderers(): ToolRenderers {
		return {
			renderShell: "self",
			renderCall: (args, theme, call) => {
				const { action = "", id = "", message = "" } = (args as Arguments) ?? {};
				const line = ` agent ${theme.bold(toSingleLine(`${action} ${id ?? ""}`))} ${theme.fg("muted", toSingleLine(String(message ?? "")))}`;
				return this.#createComponent(theme, call, ({ width }) => [truncateStyledLine(line, width)]);
			},
			renderResult: (result, options, theme, { isError }) =>
				this.#createComponent(theme, options, ({ width, expandKey }) => {
					const lines = stripControlCharacters(extractText(result)).split("\n").filter(Boolean);
					const truncateLine = (line: string) => (isError ? toSingleLine(line) : truncateStyledLine(line, width - 3));
					const visible = options.expanded ? lines : lines.slice(0, CONTROL_PREVIEW_LINES).map(truncateLine);
					const hiddenCount = lines.length - visible.length;
					const footer = hiddenCount > 0 ? [`… ${hiddenCount} more lines (${expandKey} to expand)`] : [];
					return wrapIndented(theme.fg(isError ? "error" : "toolOutput", [...visible, ...footer].join("\n")), width);
				}),
		};
	}

	#getWorktreeState({ changes, sessionId }: RunResult): string | undefined {
		if (!changes?.branch) return undefined;
		return this.source?.service.listRuns().findLast((run) => run.sessionId === sessionId)?.progress.worktree?.state;
	}

	/** Pi renders the whole transcript on every frame, so lines are cached until `getVersion()` or the width changes. */
	#createComponent(
		theme: Theme,
		{ expanded }: RenderOptions,
		renderLines: (context: CardRenderContext) => string[],
		getVersion: () => unknown = () => 0,
	): Component {
		let cache: { key: string; lines: string[] } | undefined;
		return {
			invalidate() {
				cache = undefined;
			},
			render: (width) => {
				const keys = this.source?.getKeys();
				const key = `${width} ${getVersion()} ${keys?.open}`;
				if (cache?.key !== key) {
					const expandKey = keyText("app.tools.expand");
					const context = { theme, width, expanded, now: Date.now(), keys: keys ?? DEFAULTS.keys, expandKey };
					cache = { key, lines: renderLines(context) };
				}
				return cache.lines;
			},
		};
	}
}
