import { truncateText, truncateToLine } from "../lib/strings.ts";
import { isPausedByCostLimit } from "./budget.ts";
import { formatChanges } from "./changes-text.ts";
import { createRunResult, getDurationMs } from "./result.ts";
import { getStatus, getTerminationCause, isActive, MAX_QUOTED_LENGTH, type ProviderWait, type Run } from "./run.ts";
import type { Verification } from "./verification.ts";

/** A header anywhere in the line, or one of our labels at its start. `[id: string]` alone is ordinary code. */
const LOOKALIKE_PATTERNS = [
	/\[\s*id\s*:[^\]|]{0,200}\|\s*(agent|model|status)\s*:/i,
	/^\s*(note:|changes:|triage:|verification:|task \()/,
];
const MAX_REASON_LENGTH = 3000;
const CONSENT_NOTICE = " That spends beyond the user's dollar limit, so it needs their consent.";

export function formatHeader(run: Run): string {
	const { model, cost, turns } = run.progress;
	const state = `status: ${getStatus(run)} | cost: $${cost.toFixed(4)} | turns: ${turns}`;
	return `[id: ${run.id} | agent: ${run.plan.agent} | model: ${model} | ${state}]`;
}

/** Marks as a quotation each line of `text` that could pass for one that we write. */
function quoteLookalikeLines(text: string): string {
	return text.replace(/^.+$/gm, (line) => {
		const visibleText = line.normalize("NFKC").replace(/\p{DI}/gu, "");
		return LOOKALIKE_PATTERNS.some((pattern) => pattern.test(visibleText)) ? `> ${line}` : line;
	});
}

/** The text that the parent's model receives for a run. */
export function formatResult(run: Run): string {
	const { notes, changes, triage, verification } = createRunResult(run, 0);
	const hasEnded = !isActive(run);
	const remarks = [
		...(run.plan.verify && hasEnded ? [formatVerification(run, run.plan.verify, verification)] : []),
		...(triage ? [`triage: ${triage.label} (${triage.probability.toFixed(2)})`] : []),
		...notes.map((note) => `note: ${quoteLookalikeLines(note)}`),
	];
	const sender = run.origin === "user" ? "the user" : "an extension";
	return [
		formatHeader(run),
		run.origin && `task (from ${sender}): ${truncateToLine(run.plan.task, MAX_QUOTED_LENGTH)}`,
		...formatBody(run).map(quoteLookalikeLines),
		remarks.join("\n"),
		changes && hasEnded && formatChanges(run.id, changes, run.progress.worktree),
		formatNextStep(run),
	]
		.filter(Boolean)
		.join("\n\n");
}

function formatVerification(run: Run, command: string, verification: Verification | undefined): string {
	const outcome = verification
		? `${verification.exitCode === 0 ? "passed" : "failed"} (attempt ${verification.attempts})`
		: getStatus(run) === "needs_input"
			? "has not run"
			: "did not finish";
	return `verification: \`${truncateToLine(command, 200)}\` ${outcome}`;
}

function formatBody(run: Run): string[] {
	if (run.phase.name !== "ended") return [];
	const { status, reason } = run.phase.cause;
	const { lastAssistantText, recentTools } = run.progress;
	if (status === "completed" || status === "needs_input") return [lastAssistantText];
	return [
		`It did not finish: ${truncateText((reason ?? status).trim(), MAX_REASON_LENGTH)}`,
		lastAssistantText && `It last said:\n${lastAssistantText}`,
		recentTools.length > 0 ? `It last did:\n${recentTools.join("\n")}` : "",
	];
}

/** What the parent's model can do next. Empty where the text of the changes says it. */
export function formatNextStep(run: Run): string {
	const cause = isActive(run) ? undefined : getTerminationCause(run);
	if (!cause && !run.progress.background) return "The call that started it returns its result.";
	if (!cause) return "It goes on in the background. Its result will arrive as a message: do not poll.";
	const call = `call subagent with resume: "${run.id}"`;
	if (cause.status === "needs_input")
		return `To answer its question, ${call} and your answer as the task. If you do not know it, ask ${run.parent ? "your parent" : "the user"}.`;
	if (cause.status !== "completed")
		return `${cause.byUser ? "Only if the user wants it to" : "To"} go on, ${call} and a task.${isPausedByCostLimit(run) ? CONSENT_NOTICE : ""}`;
	return run.progress.worktree?.state === "unapplied" ? "" : `If you need more from it, ${call}.`;
}

/** A run of this session that this process cannot control. */
export interface ExternallyOwnedRun {
	readonly run: Run;
	readonly pid?: number;
	readonly isSuspended?: boolean;
}

export function formatOwnershipError({ run, pid, isSuspended }: ExternallyOwnedRun): string {
	if (isSuspended)
		return `${run.id} is waiting for the user's answer to a dialog. Open this session in Pi's terminal UI.`;
	return `${run.id} belongs to another Pi process${pid ? ` (${pid})` : ""}. Use it there, or open this session again.`;
}

/** A run's state and activity, without its answer. */
export function formatStatus(run: Run, now: number, isDetailed: boolean): string {
	const { pendingDialogTitle, providerWait, lastActivityAt } = run.activity;
	const { recentTools, worktree } = run.progress;
	const formatSeconds = (ms: number) => `${Math.round(ms / 1000)} s`;
	const activity =
		pendingDialogTitle === undefined
			? `last heard ${formatSeconds(now - lastActivityAt)} ago`
			: `waiting for the user: ${truncateToLine(pendingDialogTitle, 100)}`;
	const facts = [
		`time: ${formatSeconds(getDurationMs(run, now))}`,
		getStatus(run) === "running" && `activity: ${providerWait ? describeProviderWait(providerWait) : activity}`,
		isActive(run) && run.progress.isDetached && "detached",
		worktree?.state === "unapplied" && `not applied: ${worktree.branch}`,
		isDetailed && `recent tools: ${recentTools.join("; ") || "none"}`,
		isDetailed && `transcript: ${run.sessionFile}`,
	];
	return [formatHeader(run), ...facts.filter(Boolean)].join(isDetailed ? "\n" : " ");
}

export function describeProviderWait({ provider, reason }: ProviderWait): string {
	const causes = { rateLimit: "rate limit", providerConcurrency: "providerConcurrency", promptCache: "prompt cache" };
	return `waiting for ${provider}: ${causes[reason]}`;
}

export function describeCall(tool: string, input: Record<string, unknown> | undefined): string {
	const subject = [input?.command, input?.pattern, input?.path, ...Object.values(input ?? {})].find(
		(value) => typeof value === "string",
	);
	return truncateToLine(`${tool === "bash" ? "$" : tool} ${subject ?? ""}`, 120);
}
