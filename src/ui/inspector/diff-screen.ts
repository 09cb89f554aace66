import { generateDiffString, renderDiff } from "@earendil-works/pi-coding-agent";
import { wrapTextWithAnsi } from "@earendil-works/pi-tui";
import { stripControlCharacters } from "../../lib/strings.ts";
import { type FileChange, summarizeChanges, type WorkReview } from "../../runs/changes.ts";
import { formatApplyOutcome, formatDiscardOutcome } from "../../runs/changes-text.ts";
import type { SubagentError } from "../../runs/errors.ts";
import { describeVerification } from "../../runs/verification.ts";
import { joinWithSeparator, justifyLine, toSingleLine } from "../text.ts";
import {
	createNavigationBindings,
	createScrollBindings,
	LIST_WIDTH,
	MIN_SPLIT_WIDTH,
	renderList,
	renderSplitPane,
	type Screen,
	type ScreenContext,
} from "./screen.ts";

/** The work to review: a child of this session, or another session's work, which only its `branch` identifies. */
export interface DiffSubject {
	readonly id: string;
	readonly branch?: string;
}

/** Reviews unapplied work, file by file. */
export function createDiffScreen(context: ScreenContext, { id, branch }: DiffSubject): Screen {
	const { service, theme, prompts } = context;
	const isOwnChild = branch === undefined;
	const run = isOwnChild ? service.getChild(id) : undefined;
	const reference = branch ?? (run?.progress.worktree?.branch || id);
	let review: WorkReview | undefined;
	let diff: string[] = [];
	let selectedIndex = 0;
	let scrollTop = 0;
	let pageSize = 1;
	let hasApplyConflict = false;
	let hasFailedVerification = false;
	let isApplying = false;

	const selectFile = (index: number) => {
		[selectedIndex, scrollTop, diff] = [index, 0, []];
		const file = review?.files[index];
		if (!file) return;
		const versions = review?.readVersions(file.path);
		const [before = "", after = ""] = versions?.map(stripControlCharacters) ?? [];
		const note = versions ? "Only its mode, line ends or control characters differ." : "A binary or large file.";
		diff =
			before === after ? [theme.fg("muted", note)] : renderDiff(generateDiffString(before, after).diff).split("\n");
	};
	const loadReview = async () => {
		review = await service.reviewChanges(reference);
		selectFile(Math.max(Math.min(selectedIndex, review.files.length - 1), 0));
	};
	let isBusy = false;
	/** Runs `action` with the keys disabled. The screen then closes, unless `action` returns false or work is left. */
	const runExclusively =
		(action: () => Promise<unknown>, hasWorkLeft = () => false) =>
		async () => {
			isBusy = true;
			const outcome = await action().finally(() => {
				isBusy = false;
			});
			if (outcome !== false && !hasWorkLeft()) context.pop(screen);
			// The list of files is too long for the footer.
			return typeof outcome === "string" ? outcome.replace(/\n([AMDT…] .*|A copy.*)/g, "") : undefined;
		};
	const applyChanges = async (paths?: string[]) => {
		try {
			isApplying = true;
			const outcome = await service.applyChanges(reference, { paths }).finally(() => {
				isApplying = false;
			});
			if (outcome.remainingFiles?.length) await loadReview();
			else review = undefined;
			return formatApplyOutcome(outcome);
		} catch (error) {
			hasFailedVerification = (error as SubagentError).code === "VERIFICATION_FAILED";
			await loadReview();
			const conflicts = review?.conflicts.map(({ path }) => path).filter((path) => paths?.includes(path) ?? true) ?? [];
			hasApplyConflict = conflicts.length > 0 || (isOwnChild && !!service.getChild(id).progress.worktree?.updateTask);
			if (conflicts.length === 0) throw error;
			throw new Error(`Not applied: ${conflicts.join(", ")} changed since ${id} started. Your files are untouched.`);
		}
	};
	const applyFile = runExclusively(
		() => applyChanges([review?.files[selectedIndex]?.path ?? ""]),
		() => review !== undefined,
	);
	const discardChanges = runExclusively(async () => formatDiscardOutcome(await service.discardChanges(reference)));
	const keepBranch = runExclusively(async () => `Kept on ${service.keepBranch(id)}`);
	const requestUpdate = runExclusively(() => service.requestUpdate(id));
	const requestChanges = runExclusively(async () => {
		const text = await prompts.input(`Ask ${id}`);
		return text !== undefined && service.sendMessage(id, text);
	});
	const renderFileLine = ({ status, path, added, removed }: FileChange, width: number) => {
		const counts = `${added ? theme.fg("toolDiffAdded", `+${added}`) : ""} ${removed ? theme.fg("toolDiffRemoved", `−${removed}`) : ""}`;
		const marker = review?.conflicts.some((conflict) => conflict.path === path) ? theme.fg("error", "✗") : status;
		return justifyLine(`${marker} ${toSingleLine(path)}`, counts.trim(), width);
	};
	const renderVisibleDiff = (width: number, height: number) => {
		scrollTop = Math.max(Math.min(scrollTop, diff.length - 1), 0);
		const visibleLines = diff.slice(scrollTop, scrollTop + height);
		const wrapped = visibleLines.map((line) => wrapTextWithAnsi(line, Math.max(width - 1, 1)));
		// A page counts only fully visible lines, so that scrolling never skips part of a wrapped line.
		const lastFullIndex = wrapped.findLastIndex((_, index) => wrapped.slice(0, index + 1).flat().length <= height);
		pageSize = Math.max(lastFullIndex, 1);
		return wrapped.flat().map((line) => ` ${line}`);
	};

	const screen: Screen = {
		renderTitle: () =>
			joinWithSeparator(
				theme.bold(id),
				review && summarizeChanges(review.files),
				describeVerification(run?.progress.verification),
			),
		renderStatus() {
			if (!review) return "";
			if (isApplying) return theme.fg("accent", run?.plan.verify ? "verifying" : "applying");
			if (hasFailedVerification) return theme.fg("error", "the merged files fail verify");
			return review.conflicts.length ? theme.fg("error", "conflicts") : theme.fg("success", "applies cleanly");
		},
		renderBody(width, height) {
			const files = review?.files ?? [];
			const file = files[selectedIndex];
			if (!file) return [review ? " Nothing to apply: it left only ignored files." : " Reading…"];
			if (width < MIN_SPLIT_WIDTH) {
				const pager = ` ‹ ${selectedIndex + 1}/${files.length} ${renderFileLine(file, width - 14)} ›`;
				return [pager, ...renderVisibleDiff(width, height - 1)];
			}
			const list = renderList(files, selectedIndex, height, theme, (item) => renderFileLine(item, LIST_WIDTH - 3));
			return renderSplitPane(list, renderVisibleDiff(width - LIST_WIDTH - 2, height), height, theme);
		},
		getBindings() {
			if (isBusy) return [];
			return [
				!hasApplyConflict && { key: "a", hint: "a apply all", run: runExclusively(applyChanges) },
				isOwnChild &&
					(hasApplyConflict
						? { key: "enter", hint: "enter ask it to update", run: requestUpdate }
						: { key: "enter", hint: "enter ask for changes", run: requestChanges }),
				isOwnChild && hasApplyConflict && { key: "k", hint: "k keep as a branch", run: keepBranch },
				{ key: "x", hint: "x discard", confirmationLabel: `discard ${id}'s changes`, run: discardChanges },
				!!review?.files.length && { key: "f", hint: "f apply file", run: applyFile },
				...createNavigationBindings("file", selectedIndex, review?.files.length ?? 0, selectFile),
				...createScrollBindings((pageCount) => {
					scrollTop += pageCount * pageSize;
				}),
			];
		},
	};
	context.runAction(loadReview);
	return screen;
}
