import { summarizeChanges } from "../runs/changes.ts";
import { getLatestRuns, parseRunKey } from "../runs/child-ids.ts";
import { getLastMessage } from "../runs/final-text.ts";
import { describeProviderWait } from "../runs/result-text.ts";
import { getTerminationCause, isActive, type Run } from "../runs/run.ts";
import { describeVerification } from "../runs/verification.ts";
import { type DisplayState, getDisplayState, getStateLabel } from "./states.ts";
import { abbreviateModelName, formatCost, getPreviewLines, joinWithSeparator, toSingleLine } from "./text.ts";

const IDLE_THRESHOLD_MS = 60_000;

/** A child's latest run, as a list row. */
export interface Row {
	readonly run: Run;
	/** Summed over all runs of the child. */
	readonly cost: number;
	readonly depth: number;
}

/** Returns one row per child, in start order, with nested children after their parent. */
export function buildRows(runs: readonly Run[]): Row[] {
	const costs = new Map<string, number>();
	for (const { id, progress } of runs) costs.set(id, (costs.get(id) ?? 0) + progress.cost);
	const byParent = Map.groupBy(getLatestRuns(runs), (run) => run.parent && parseRunKey(run.parent).id);
	const buildSubtree = (parent: string | undefined, depth: number): Row[] =>
		(byParent.get(parent) ?? []).flatMap((run) => [
			{ run, cost: costs.get(run.id) ?? 0, depth },
			...buildSubtree(run.id, depth + 1),
		]);
	return buildSubtree(undefined, 0);
}

export function formatTotalCost(rows: readonly Row[]): string {
	return formatCost(rows.reduce((sum, { cost }) => sum + cost, 0));
}

export function formatStateCounts(rows: readonly Row[]): string {
	const byState = Map.groupBy(rows, ({ run }) => getDisplayState(run));
	const formatCount = (state: DisplayState) =>
		byState.has(state) && `${byState.get(state)?.length} ${getStateLabel(state)}`;
	return joinWithSeparator(
		...(["running", "verifying", "asking", "needs_input", "queued", "review"] as const).map(formatCount),
	);
}

/** Formats the run's state, role, model and thinking level. */
export function formatRunSummary(run: Run): string {
	const model = `${abbreviateModelName(run.progress.model)}:${run.progress.thinking}`;
	return joinWithSeparator(
		getStateLabel(getDisplayState(run)),
		isActive(run) && run.progress.isDetached && "detached",
		run.plan.agent,
		model,
		run.progress.machine && `on ${toSingleLine(run.progress.machine)}`,
	);
}

/** Empty until the first reply. */
export function formatContextUse({ progress: { contextPercent } }: Run): string {
	return contextPercent === undefined ? "" : `context ${Math.round(contextPercent)}%`;
}

/** Describes the run's current activity, or its outcome if it has ended. */
export function formatActivity(run: Run, now: number): string {
	const { lastAssistantText, recentTools, changes } = run.progress;
	const { partialText, pendingDialogTitle, lastActivityAt } = run.activity;
	const state = getDisplayState(run);
	const label = getStateLabel(state);
	if (state === "asking") return `${label}: ${toSingleLine(pendingDialogTitle ?? "")}`;
	if (state === "needs_input") return `${label}: ${toSingleLine(getLastMessage(lastAssistantText))}`;
	if (state === "verifying") return `${label}: ${toSingleLine(run.plan.verify ?? "")}`;
	const verdict = describeVerification(run.progress.verification);
	if (state === "review") return joinWithSeparator(label, verdict, summarizeChanges(changes?.files ?? []));
	if (state === "completed")
		return joinWithSeparator(label, verdict, stripMarkdown(getPreviewLines(lastAssistantText.slice(0, 1000))[0]));
	if (!isActive(run)) return `${label}: ${toSingleLine(getTerminationCause(run)?.reason ?? "")}`;
	if (state === "queued") return label;
	if (run.activity.providerWait) return describeProviderWait(run.activity.providerWait);
	const activity = stripMarkdown(getPreviewLines(partialText.slice(-300)).at(-1)) || (recentTools.at(-1) ?? label);
	const idleMs = now - lastActivityAt;
	return joinWithSeparator(
		verdict,
		toSingleLine(activity),
		idleMs >= IDLE_THRESHOLD_MS && `quiet for ${Math.floor(idleMs / 60_000)}m`,
	);
}

/** Removes code and bold markers, because rows do not render Markdown. */
function stripMarkdown(line = ""): string {
	return toSingleLine(line.replace(/`|(?<![\w/])\*\*(?=[\w`])|(?<=[\w`.:])\*\*/g, ""));
}
