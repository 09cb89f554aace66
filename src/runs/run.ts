import type { Usage } from "@earendil-works/pi-ai";
import type { Changes, Worktree } from "./changes.ts";
import { formatModelName, type ModelChoice, type Plan, type Thinking } from "./plan.ts";
import type { Verification } from "./verification.ts";

export interface TerminationCause {
	readonly status: "completed" | "needs_input" | "failed" | "stopped" | "paused" | "interrupted";
	readonly reason?: string;
	readonly byUser?: boolean;
	/** The child session could not be opened, so no request was sent. */
	readonly isStartupFailure?: boolean;
	/** The run is only leaving this process: at its exit, for a Pi that reattaches, or to wait for one at a dialog. */
	readonly handOff?: "exit" | "reattach" | "dialog";
}

export type Status = TerminationCause["status"] | "queued" | "running";

export type Phase =
	| { readonly name: "queued" | "starting" | "running" }
	| { readonly name: "closing" | "ended"; readonly cause: TerminationCause };

/** The fields of a run that are fixed when it is requested. */
export interface RunDescriptor {
	/** The child's id and the number of this run: `auth-flow#2`. */
	readonly key: string;
	readonly id: string;
	/** The key of the run that delegated to this one. */
	readonly parent?: string;
	/** The parent session's tool call that requested the run. */
	readonly toolCallId?: string;
	/** Set when no model made the call, so the parent has not seen the task. */
	readonly origin?: "user" | "extension";
	/** An extension takes the result, so the parent's model is never told of this run. */
	readonly isSilent?: boolean;
	readonly sessionId: string;
	readonly sessionFile: string;
	/** The root of the repository, worktree or directory that it works in. */
	readonly workspaceRoot: string;
	readonly plan: Plan;
}

export interface TokenCounts {
	readonly input: number;
	readonly output: number;
	readonly cacheRead: number;
	readonly cacheWrite: number;
	readonly total: number;
}

export interface CacheRefreshes {
	readonly count: number;
	readonly cost: number;
}

/** What a run has done. The journal stores it when the run ends. */
export interface Progress {
	readonly background: boolean;
	/** The run outlives this Pi process. */
	readonly isDetached?: boolean;
	readonly model: string;
	readonly thinking: Thinking;
	/** The fallback or escalation model that last answered. A resume keeps it. */
	readonly fallback?: ModelChoice;
	readonly turns: number;
	readonly toolCalls: number;
	readonly tokens: TokenCounts;
	readonly cost: number;
	readonly descendantsCost: number;
	/** The share of the context window that the last successful reply used. */
	readonly contextPercent?: number;
	/** Time that its requests waited because of a rate limit. */
	readonly rateLimitWaitMs?: number;
	/** `cost` and `tokens` include them. */
	readonly cacheRefreshes?: CacheRefreshes;
	readonly startedAt?: number;
	readonly endedAt?: number;
	readonly lastAssistantText: string;
	readonly recentTools: readonly string[];
	/** Steers that the child has not read. */
	readonly pendingSteers: readonly string[];
	readonly notes: readonly string[];
	readonly structuredOutput?: unknown;
	readonly outputFile?: string;
	readonly changes?: Changes;
	readonly worktree?: Worktree;
	/** The machine that it has a slot on. */
	readonly machine?: string;
	/** The user chose to keep the work as a branch, so the UI no longer lists it for review. */
	readonly isReviewDismissed?: boolean;
	readonly verification?: Verification;
	readonly triage?: { readonly label: string; readonly probability: number };
}

export interface Reply {
	readonly model: string;
	readonly text: string;
	readonly stopReason: string;
	readonly error?: string;
	readonly contextPercent?: number;
}

export type ProviderWaitReason = "rateLimit" | "providerConcurrency" | "promptCache";

export interface ProviderWait {
	readonly provider: string;
	readonly reason: ProviderWaitReason;
}

/** Transient state of an active run. It is not journalled. */
export interface Activity {
	readonly partialText: string;
	readonly lastActivityAt: number;
	readonly reply?: Omit<Reply, "text"> & { readonly isEmpty: boolean };
	/** The last message that no later one of comparable length has superseded. */
	readonly reportText?: string;
	/** Describes the child's last shell command, if it failed. */
	readonly commandFailure?: string;
	/** The title of the dialog that it waits on. */
	readonly pendingDialogTitle?: string;
	readonly providerWait?: ProviderWait & { readonly since: number };
	readonly isVerifying?: boolean;
	/** Its worktree has all of the parent's files. */
	readonly isWorktreeReady?: boolean;
}

export interface Run extends RunDescriptor {
	readonly phase: Phase;
	readonly progress: Progress;
	readonly activity: Activity;
}

export interface UsageRecord {
	readonly provider: string;
	readonly model: string;
	readonly usage: Usage;
}

export type RunEvent =
	| { type: "queued" | "started" | "opened" | "ended" | "steersConsumed" | "movedToBackground" | "reviewDismissed" }
	| { type: "closed"; cause: TerminationCause }
	| { type: "stream"; text: string }
	| { type: "detachedChanged"; isDetached: boolean }
	/** The state of a run that another process owns. `cause` replaces a stop that came too late. */
	| { type: "imported"; progress: Progress; activity: Activity; cause?: TerminationCause }
	| { type: "reply"; reply: Reply }
	| { type: "toolCalled"; description: string }
	| { type: "usage"; record: UsageRecord; isCacheRefresh?: boolean }
	| { type: "providerWaitChanged"; wait: ProviderWait | undefined }
	| { type: "descendantUsage"; cost: number }
	| { type: "commandEnded"; failure: string | undefined }
	| { type: "questionAsked"; text: string }
	| { type: "steered"; text: string; sender?: string }
	| { type: "noteAdded"; text: string }
	| { type: "dialogChanged"; title: string | undefined }
	| { type: "fallbackSelected" | "fallbackConfirmed"; model: ModelChoice }
	| { type: "structuredOutputChanged"; value: unknown }
	| { type: "answerFinalized"; text: string; outputFile?: string }
	| { type: "workspaceClosed"; changes?: Changes; worktree?: Worktree }
	| { type: "worktreeReady" }
	| { type: "machineSelected"; name: string | undefined }
	| { type: "worktreeUpdated"; worktree: Worktree; changes?: Changes }
	| { type: "verificationStarted" }
	| { type: "verificationEnded"; command: string; exitCode: number | undefined }
	| { type: "triaged"; triage: Progress["triage"] }
	| { type: "resultClaimed"; toolCallId: string };

/** How much of a task or message that the parent never saw is repeated in the result. */
export const MAX_QUOTED_LENGTH = 4000;
export const USER_STOP_CAUSE: TerminationCause = { status: "stopped", reason: "the user stopped it", byUser: true };
export const NO_TOKENS: TokenCounts = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, total: 0 };
export const NO_REFRESHES: CacheRefreshes = { count: 0, cost: 0 };
export const NO_ACTIVITY: Activity = { partialText: "", lastActivityAt: 0 };

export function createRun(descriptor: RunDescriptor, initialProgress: Partial<Progress> = {}): Run {
	const { model, background, notes } = descriptor.plan;
	const counts = { turns: 0, toolCalls: 0, tokens: NO_TOKENS, cost: 0, descendantsCost: 0 };
	const texts = { lastAssistantText: "", recentTools: [], pendingSteers: [], notes };
	const progress = {
		background,
		model: formatModelName(model),
		thinking: model.thinking,
		...counts,
		...texts,
		...initialProgress,
	};
	return { ...descriptor, phase: { name: "queued" }, progress, activity: NO_ACTIVITY };
}

export function countTokens({ input, output, cacheRead, cacheWrite, totalTokens }: Usage): TokenCounts {
	return { input, output, cacheRead, cacheWrite, total: totalTokens };
}

export function addTokens(a: TokenCounts, b: TokenCounts): TokenCounts {
	return {
		input: a.input + b.input,
		output: a.output + b.output,
		cacheRead: a.cacheRead + b.cacheRead,
		cacheWrite: a.cacheWrite + b.cacheWrite,
		total: a.total + b.total,
	};
}

export function addRefreshes(a = NO_REFRESHES, b = NO_REFRESHES): CacheRefreshes {
	return { count: a.count + b.count, cost: a.cost + b.cost };
}

export function isFailedReply({ stopReason }: Reply): boolean {
	return stopReason === "error" || stopReason === "aborted";
}

export function isActive(run: Run): boolean {
	return run.phase.name !== "ended";
}

export function getTerminationCause({ phase }: Run): TerminationCause | undefined {
	return "cause" in phase ? phase.cause : undefined;
}

export function createHandOffCause(handOff: TerminationCause["handOff"]): TerminationCause {
	return { status: "interrupted", reason: "it is detached, and continues in another process", handOff };
}

/** Such a run ends in this process only. It has no result yet. */
export function isHandedOff(run: Run): boolean {
	return getTerminationCause(run)?.handOff !== undefined;
}

export function canDetach(run: Run): boolean {
	return !getTerminationCause(run) && !run.parent && !run.progress.isDetached;
}

export function isBillable({ usage }: UsageRecord): boolean {
	return Boolean(usage.totalTokens || usage.cost.total);
}

export function canMoveToBackground(run: Run): boolean {
	return !getTerminationCause(run) && !run.parent && !run.progress.background;
}

export function getStatus({ phase }: Run): Status {
	if (phase.name === "ended") return phase.cause.status;
	return phase.name === "queued" ? "queued" : "running";
}

/** Pi derives the id of a call inside a codemode script from the script's id: `call_1/2`. */
export function getRootToolCallId(toolCallId: string): string {
	return toolCallId.replace(/(\/\d+)+$/, "");
}

export function isNestedToolCall(toolCallId = ""): boolean {
	return getRootToolCallId(toolCallId) !== toolCallId;
}
