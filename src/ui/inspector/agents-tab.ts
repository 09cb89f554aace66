import type { Theme } from "@earendil-works/pi-coding-agent";
import type { UnappliedWork } from "../../runs/changes.ts";
import { formatFileChanges } from "../../runs/changes-text.ts";
import { describeAccess } from "../../runs/plan.ts";
import { getDurationMs } from "../../runs/result.ts";
import { canDetach, canMoveToBackground, getTerminationCause, isActive, type Run } from "../../runs/run.ts";
import {
	buildRows,
	formatActivity,
	formatContextUse,
	formatRunSummary,
	formatStateCounts,
	formatTotalCost,
	type Row,
} from "../rows.ts";
import { getDisplayState, hasUnappliedChanges, renderChildId, renderRunIcon, renderStateIcon } from "../states.ts";
import { formatCost, formatDuration, joinWithSeparator, justifyLine, toSingleLine } from "../text.ts";
import { createDiffScreen, type DiffSubject } from "./diff-screen.ts";
import {
	createNavigationBindings,
	createScrollBindings,
	LIST_WIDTH,
	MIN_SPLIT_WIDTH,
	type OptionalBinding,
	renderList,
	renderSplitPane,
	type Screen,
	type ScreenContext,
} from "./screen.ts";
import { TranscriptView } from "./transcript.ts";

/** The child that was selected when the inspector last closed, and the time of closing. */
export interface LastSelection {
	readonly id: string | undefined;
	readonly closedAt: number;
}

/** A child of this session, or the unapplied work of another. */
type Entry = Row | UnappliedWork;

const getEntryId = (entry: Entry) => ("run" in entry ? entry.run.id : entry.worktree.branch);

function renderWorkDetail({ agent, task, worktree, changes }: UnappliedWork, theme: Theme): string[] {
	return [
		theme.fg("muted", ` ${toSingleLine(joinWithSeparator("to review", agent, worktree.branch, worktree.repository))}`),
		` ${theme.fg("muted", "Task:")} ${toSingleLine(task)}`,
		"",
		...formatFileChanges(changes.files)
			.split("\n")
			.map((line) => ` ${toSingleLine(line)}`),
	];
}

/** The list of children and of other sessions' unapplied work, and the selected child's transcript. */
export class AgentsTab implements Screen {
	selectedId: string | undefined;
	readonly #context: ScreenContext;
	#transcript: TranscriptView | undefined;
	#expanded = false;
	#otherWork: UnappliedWork[] = [];

	constructor(context: ScreenContext, lastSelection: LastSelection | undefined) {
		this.#context = context;
		const runs = this.#buildRows().map(({ run }) => run);
		const findInState = (...states: string[]) => runs.find((run) => states.includes(getDisplayState(run)));
		const lastSelected = runs.find(({ id }) => id === lastSelection?.id);
		const needsUser = (run: Run) => !isActive(run) && getDisplayState(run) !== "completed";
		const getEndTime = (run: Run) => run.progress.endedAt ?? 0;
		const newlyEnded = runs.filter((run) => needsUser(run) && getEndTime(run) > (lastSelection?.closedAt ?? 0));
		this.selectedId = (
			findInState("asking") ??
			findInState("needs_input") ??
			newlyEnded.sort((a, b) => getEndTime(b) - getEndTime(a))[0] ??
			findInState("review") ??
			lastSelected ??
			findInState("running") ??
			runs.at(-1)
		)?.id;
		this.#loadOtherWork();
	}

	invalidate(): void {
		this.#transcript = undefined;
	}

	renderStatus(): string {
		const rows = this.#buildRows();
		return this.#context.theme.fg("muted", joinWithSeparator(formatStateCounts(rows), formatTotalCost(rows)));
	}

	renderBody(width: number, height: number): string[] {
		const { theme } = this.#context;
		const { entries, index, entry } = this.#getSelection();
		if (!entry) return ["", "  No agents in this session yet.", "  Ask for one, or use /subagent run ROLE TASK."];
		const now = Date.now();
		const renderMetrics = (item: Entry) =>
			theme.fg(
				"muted",
				"run" in item
					? `${formatDuration(getDurationMs(item.run, now))}  ${formatCost(item.cost).padEnd(6)}`
					: "other session",
			);
		const renderName = (item: Entry) =>
			"run" in item
				? `${"  ".repeat(item.depth)}${renderRunIcon(item.run, theme, now)} ${renderChildId(item.run, theme)}`
				: `${renderStateIcon("review", theme, now)} ${toSingleLine(item.id)}`;
		const renderDetail = (detailWidth: number, detailHeight: number) =>
			"run" in entry ? this.#renderDetail(entry.run, detailWidth, detailHeight) : renderWorkDetail(entry, theme);
		if (width < MIN_SPLIT_WIDTH) {
			const pager = ` ‹ ${index + 1}/${entries.length} ${renderName({ ...entry, depth: 0 })} ${renderMetrics(entry)} ›`;
			return [pager, ...renderDetail(width, height - 1)];
		}
		const renderItem = (item: Entry) => justifyLine(renderName(item), renderMetrics(item), LIST_WIDTH - 3);
		const list = renderList(entries, index, height, theme, renderItem);
		return renderSplitPane(list, renderDetail(width - LIST_WIDTH - 2, height), height, theme);
	}

	getBindings(): OptionalBinding[] {
		const { service, prompts } = this.#context;
		const { entries, index, entry } = this.#getSelection();
		if (!entry) return [];
		const navigation = createNavigationBindings("agent", index, entries.length, (next) => {
			this.selectedId = entries.map(getEntryId)[next];
		});
		const sideways = navigation.map((binding, bindingIndex) => ({
			key: bindingIndex === 0 ? "left" : "right",
			run: binding.run,
		}));
		const showDiff = (subject: DiffSubject) => () =>
			this.#context.push(createDiffScreen(this.#context, subject), () => this.#loadOtherWork());
		if (!("run" in entry))
			return [
				{ key: "d", hint: "d diff", run: showDiff({ id: entry.id, branch: entry.worktree.branch }) },
				...navigation,
				...sideways,
			];
		const { run } = entry;
		const state = getDisplayState(run);
		const activeRuns = service.listActiveRuns();
		const isQuestion = state === "needs_input";
		const promptForMessage = async () => {
			const text = await prompts.input(
				`${isQuestion ? "Answer" : getTerminationCause(run) ? "Continue" : "Steer"} ${run.id}`,
			);
			if (text) await service.sendMessage(run.id, text);
			this.#transcript?.scrollToEnd();
		};
		const stopRun = () => service.stopRun(run.id);
		return [
			hasUnappliedChanges(run) && { key: "d", hint: "d diff", run: showDiff({ id: run.id }) },
			state === "asking"
				? { key: "enter", hint: "enter answer", run: this.#context.close }
				: { key: "enter", hint: isQuestion ? "enter answer" : "enter message", run: promptForMessage },
			isActive(run) && { key: "x", hint: "x stop", confirmationLabel: `stop ${run.id}`, run: stopRun },
			...navigation,
			...sideways,
			canMoveToBackground(run) && { key: "b", hint: "b background", run: () => service.moveToBackground(run.id) },
			canDetach(run) && { key: "D", hint: "D detach", run: () => service.detachChild(run.id) },
			activeRuns.length > 0 && {
				key: "X",
				help: "stop all",
				confirmationLabel: `stop all ${activeRuns.length}`,
				run: () => Promise.all(activeRuns.map(({ id }) => service.stopRun(id))),
			},
			...createScrollBindings((pageCount) => this.#transcript?.scrollPages(pageCount)),
			{ key: "end", help: "follow the end", run: () => this.#transcript?.scrollToEnd() },
			{ key: "ctrl+o", hint: "ctrl+o expand", run: () => (this.#expanded = !this.#expanded) },
		];
	}

	#buildRows(): Row[] {
		return buildRows(this.#context.service.listRuns());
	}

	#loadOtherWork(): void {
		this.#context.runAction(async () => {
			this.#otherWork = (await this.#context.service.listUnappliedWork()).filter((work) => work.isFromOtherSession);
		});
	}

	#getSelection() {
		const entries: Entry[] = [...this.#buildRows(), ...this.#otherWork];
		const index = Math.max(
			entries.findIndex((entry) => getEntryId(entry) === this.selectedId),
			0,
		);
		return { entries, index, entry: entries[index] };
	}

	#renderDetail(run: Run, width: number, height: number): string[] {
		const { theme } = this.#context;
		const { turns, pendingSteers } = run.progress;
		const state = getDisplayState(run);
		const summary = joinWithSeparator(
			formatRunSummary(run),
			describeAccess(run.plan.access),
			`turn ${turns}`,
			formatContextUse(run),
		);
		const header = [
			theme.fg("muted", ` ${toSingleLine(summary)}`),
			` ${theme.fg("muted", "Task:")} ${toSingleLine(run.plan.task)}`,
		];
		const steerStatus = theme.fg("dim", isActive(run) ? "queued until this step ends" : "never read");
		const renderSteer = (text: string) =>
			justifyLine(` You: ${toSingleLine(text)}`, width >= 50 ? steerStatus : "", width);
		const footer = pendingSteers.slice(-2).map(renderSteer);
		if ((state !== "running" && state !== "completed") || run.activity.providerWait)
			footer.push(theme.fg("warning", ` ${formatActivity(run, Date.now())}`));
		if (this.#transcript?.file !== run.sessionFile)
			this.#transcript = new TranscriptView(this.#context, run.sessionFile, run.progress.worktree?.cwd ?? run.plan.cwd);
		const transcriptHeight = Math.max(height - header.length - footer.length, 0);
		return [
			...header,
			...this.#transcript.render(run.activity.partialText, width, transcriptHeight, this.#expanded),
			...footer,
		];
	}
}
