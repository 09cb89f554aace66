import { existsSync } from "node:fs";
import { setImmediate } from "node:timers/promises";
import type { ExtensionAPI, SessionShutdownEvent } from "@earendil-works/pi-coding-agent";
import type { PromptOptions } from "../child/child-spec.ts";
import { wasReturnedToScript } from "../delivery/outbox.ts";
import { createLazyImport, raceWithAbort } from "../lib/async.ts";
import { findRepositoryRoot } from "../lib/paths.ts";
import { expandPrompt } from "../pi/agent-session.ts";
import { getCallingChild, runForParent, trackCallingChild } from "../pi/live-extensions.ts";
import type { SubagentRequest } from "../policy/parameters.ts";
import { MAX_TASK_BYTES } from "../policy/resolve.ts";
import type { ApplyOutcome, DiffOutcome, DiscardOutcome, UnappliedWork, WorkReview } from "../runs/changes.ts";
import { SubagentError } from "../runs/errors.ts";
import type { Grouping } from "../runs/history.ts";
import {
	getStatus,
	getTerminationCause,
	isActive,
	type Run,
	type TerminationCause,
	USER_STOP_CAUSE,
} from "../runs/run.ts";
import type { RunListener } from "../runs/supervisor.ts";
import { readTranscript } from "../storage/transcripts.ts";
import type { ConfigService } from "./config-service.ts";
import { decideParentCacheWarming } from "./cost-limits.ts";
import { applyDetachSetting, detachChild, stopOtherSessionsChild } from "./detach-run.ts";
import { type ActivationContext, type CallContext, ParentSession } from "./parent-session.ts";
import { recoverRuns } from "./recover-runs.ts";
import { SessionState } from "./session-state.ts";
import { startRun } from "./start-run.ts";
import { listUnappliedWork, pruneWorktreeArchives, reconcileRuns, recoverRepository } from "./unapplied-work.ts";
import * as waits from "./waits.ts";
import { scheduleWarmUp } from "./warm-up.ts";
import * as worktreeActions from "./worktree-actions.ts";

const importDiagnosticsModule = createLazyImport(() => import("./diagnostics.ts"));
const importHistoryModule = createLazyImport(() => import("./history.ts"));
const importHooksModule = createLazyImport(() => import("./tool-call-hooks.ts"));

const SESSION_SWITCH_CAUSE: TerminationCause = { status: "interrupted", reason: "the user left its session" };
const QUIT_CAUSE: TerminationCause = { status: "interrupted", reason: "Pi closed" };
const CANCELLED_CAUSE: TerminationCause = { status: "stopped", reason: "its call was cancelled", byUser: true };

/**
 * The use cases of one parent session, and all that the tools, the command and the UI call. Methods return data and
 * throw `SubagentError`. An `id` is anything that `getChild` accepts, and no `caller` means the user.
 */
export class SubagentService {
	readonly sessionId: string;
	readonly #state: SessionState;
	/** Calls that have no run yet. */
	readonly #pendingStarts = new Set<Promise<Run>>();
	#parent!: ParentSession;
	/** A quit or a session switch aborts the tool calls in progress like Escape, before it emits `session_shutdown`. */
	#abortCause = CANCELLED_CAUSE;

	private constructor(sessionId: string) {
		this.sessionId = sessionId;
		this.#state = new SessionState(sessionId);
	}

	/** Creates the service from the session's journal. If this throws, nothing was written and it can be retried. */
	static async recover(activation: ActivationContext): Promise<SubagentService> {
		const { ctx } = activation;
		const service = new SubagentService(ctx.sessionManager.getSessionId());
		await recoverRuns(service.#state, activation).catch((error) => {
			service.#state.detachedRuns?.stopFollowing();
			service.#state.detachedRuns?.release();
			throw error;
		});
		for (const note of await recoverRepository(ctx.cwd).catch(() => [])) service.#state.dialogs.notify(note, "warning");
		await reconcileRuns(service.#state);
		return service;
	}

	/** Connects the service to Pi: once after `recover`, and again after each reload. */
	connect(activation: ActivationContext): void {
		const state = this.#state;
		const parent = new ParentSession(activation, ({ settings }) => {
			state.supervisor.setMaxConcurrent(settings.maxConcurrent);
			state.supervisor.setSessionMaxCost(settings.sessionMaxCost);
			state.detachedRuns?.refreshStandby(parent);
		});
		parent.finalPrompt = this.#parent?.finalPrompt ?? {};
		this.#parent = parent;
		state.loadedParent = parent;
		state.journal.connect(parent.pi);
		const publishParent = () => {
			if (parent.shutdownSignal.aborted) return;
			state.connect(parent);
			void parent.config.ensureTrustDecision();
		};
		if (activation.reloadEnd) void activation.reloadEnd.then(publishParent);
		else publishParent();
		scheduleWarmUp(parent);
		parent.pi.on("turn_start", () => {
			state.unsavedResultKeys.clear();
			this.#abortCause = CANCELLED_CAUSE;
		});
		parent.pi.on("cache_warming_decision", (event) => decideParentCacheWarming(state, event));
		parent.pi.on("agent_settled", () => {
			state.applyRetention(parent);
			const keepCount = parent.config.getRetentionLimit();
			if (keepCount !== undefined) pruneWorktreeArchives(keepCount).catch(() => {});
		});
	}

	/** Runs continue through a reload. Any other `reason` interrupts them, unless they are detached. */
	async disconnect(reason: SessionShutdownEvent["reason"]): Promise<void> {
		const parent = this.#parent;
		if (reason !== "reload") {
			this.#state.detachedRuns?.beginHandOff(parent);
			if (this.#state.detachedRuns) this.#state.applyRetention(parent);
			parent.close();
			await this.interruptRuns(parent.pi, (reason === "quit" ? QUIT_CAUSE : SESSION_SWITCH_CAUSE).reason);
			// API clients receive the last events and replies while their `pi` is still valid.
			await setImmediate();
			// A session that was never saved cannot be opened again, so its results can never be delivered.
			const canDeliver = existsSync(parent.ctx.sessionManager.getSessionFile() ?? "");
			// A command in print mode ends without `agent_settled`.
			if (!canDeliver || !parent.ctx.hasUI) this.#state.applyRetention(parent, canDeliver);
		}
		this.#state.disconnect();
		parent.close();
	}

	/** Ends every active run and journals that through `pi`. Later versions call this after an update, so it is frozen. */
	async interruptRuns(pi: ExtensionAPI, reason: string | undefined): Promise<void> {
		const { journal, dispatcher, supervisor, detachedRuns } = this.#state;
		journal.connect(pi);
		dispatcher.disconnect();
		detachedRuns?.stopFollowing();
		await Promise.all(this.listActiveRuns().map(({ key }) => supervisor.stop(key, { status: "interrupted", reason })));
		detachedRuns?.release();
	}

	beginSessionSwitch(): void {
		this.#abortCause = SESSION_SWITCH_CAUSE;
	}

	beginQuit(): void {
		this.#abortCause = QUIT_CAUSE;
		this.#state.detachedRuns?.beginHandOff(this.#parent);
	}

	/** Emits on Pi's event bus, in order. During a reload it waits until every extension has started. */
	emitEvent(channel: string, payload: unknown): void {
		const emit = ({ pi }: ParentSession) => runForParent(() => pi.events.emit(channel, payload));
		this.#state
			.waitForConnectedParent()
			.then(emit)
			.catch(() => {});
	}

	/** Throws if one of the user's `tool_call` hooks blocks a call of `toolName` with `input`. */
	async runToolCallHooks(toolName: string, input: object): Promise<void> {
		await (await importHooksModule()).runToolCallHooks(this.#parent, toolName, input);
	}

	/** Lets a child's `changes:` name the parent as an overlapping writer, until the returned function is called. */
	beginParentWrite(): (() => void) | undefined {
		const root = findRepositoryRoot(this.#parent.ctx.cwd);
		return root ? this.#state.writeTracker.begin(root, "the parent") : undefined;
	}

	/** Later extensions go on to change `options`, which a fork must then repeat. */
	captureSystemPrompt(options: PromptOptions): void {
		this.#parent.finalPrompt = options;
	}

	get config(): ConfigService {
		return this.#parent.config;
	}

	startRun(request: SubagentRequest, caller: CallContext = { origin: "user" }): Promise<Run> {
		const start = startRun(this.#state, request, caller);
		this.#pendingStarts.add(start);
		return start.finally(() => this.#pendingStarts.delete(start));
	}

	/** Resolves once the `startRun` calls of the current message have queued their runs. */
	async waitForPendingStarts({ run, signal }: CallContext): Promise<void> {
		await setImmediate();
		if (!run) await raceWithAbort(Promise.allSettled(this.#pendingStarts), signal);
	}

	waitForRun(key: string): Promise<Run> {
		return this.#state.supervisor.waitForEnd(key);
	}

	waitInForeground(key: string, signal: AbortSignal | undefined): Promise<Run> {
		return waits.waitInForeground(this.#state, key, signal, () => this.#abortCause);
	}

	waitForWorktree(key: string, caller: CallContext): Promise<void> {
		return waits.waitForWorktree(this.#state, key, caller);
	}

	claimResults(runs: readonly Run[], caller: CallContext): Promise<Run[] | undefined> {
		return waits.claimResults(this.#state, runs, caller);
	}

	async wasReturnedToScript(run: Run): Promise<boolean> {
		return wasReturnedToScript(run, (await this.#state.waitForParent()).ctx.sessionManager);
	}

	steerRun(id: string, text = "", caller?: CallContext): void {
		const run = this.getChild(id, caller);
		if (!text.trim()) throw new SubagentError("INVALID_ARGUMENT", "steer needs a `message`.");
		if (Buffer.byteLength(text) > MAX_TASK_BYTES)
			throw new SubagentError("LIMIT_EXCEEDED", "`message` is over the limit of 1 MB.");
		if (getTerminationCause(run)) {
			const phase = isActive(run) ? "is ending" : `has ended (${getStatus(run)})`;
			const advice = `To go on, call subagent with resume: "${run.id}".`;
			throw new SubagentError("INVALID_STATE", `${run.id} ${phase}, so it cannot be steered. ${advice}`);
		}
		const sender = caller ? caller.origin && "An extension" : "The user";
		this.#state.supervisor.dispatch(run.key, { type: "steered", text, sender });
	}

	/** Steers an active child, or resumes an ended one in the background. */
	async sendMessage(id: string, text: string): Promise<void> {
		const run = this.getChild(id);
		if (!getTerminationCause(run)) return this.steerRun(id, text);
		await this.waitForRun(run.key);
		await this.startRun({ resume: run.id, task: text, background: true });
	}

	stopRun(id: string, caller?: CallContext): Promise<Run> {
		const reason = `${caller?.origin === "extension" ? "an extension" : "its parent"} stopped it`;
		return this.#state.supervisor.stop(
			this.getChild(id, caller).key,
			caller ? { status: "stopped", reason } : USER_STOP_CAUSE,
		);
	}

	moveToBackground(id: string): void {
		this.#state.supervisor.dispatch(this.getChild(id).key, { type: "movedToBackground" });
		applyDetachSetting(this.#state, this.#parent, this.getChild(id));
	}

	/** Lets a child outlive this Pi. A foreground child moves to the background. Only the user may call it. */
	readonly detachChild = (id: string) => detachChild(this.#state, id);
	readonly stopOtherSessionsChild = (id: string) => stopOtherSessionsChild(this.#state, id);

	/** Finds a child's latest run by its id, its session id, or a unique prefix of either. */
	getChild(id: string, caller?: CallContext): Run {
		return this.#state.getChild(id, caller);
	}

	/** The latest run of each child that `caller` can control. */
	listChildren(caller?: CallContext): Run[] {
		return this.#state.listChildren(caller).filter(({ id }) => !this.#state.externallyOwnedRuns.has(id));
	}

	readonly getRun = (key: string) => this.#state.supervisor.getRun(key);
	readonly listRuns = () => this.#state.supervisor.listRuns();
	readonly listActiveRuns = () => this.#state.supervisor.listActiveRuns();
	readonly listExternallyOwnedRuns = () => [...this.#state.externallyOwnedRuns.values()];
	readonly subscribe = (listener: RunListener, key?: string) => this.#state.supervisor.subscribe(listener, key);
	readonly readTranscript = readTranscript;
	/** Runs `task` for the parent session, also inside a hook or tool that runs for a child. */
	readonly runForParent = runForParent;
	readonly getCallingChild = getCallingChild;
	/** A child whose hook or tool awaits `task` frees its slot meanwhile, because `task` may wait for a queued run. */
	readonly lendCallerSlot = <T>(task: () => Promise<T>) => this.#state.supervisor.lendSlot(trackCallingChild(), task);
	/** Expands a prompt template or skill. Only for text that the user typed. */
	readonly expandPrompt = (text: string) => expandPrompt(this.#parent.pi, text);
	readonly waitForReloadEnd = async () => void (await this.#state.waitForConnectedParent());
	readonly hasPendingDialog = () => this.#state.dialogs.hasPendingDialog();
	/** No dialog opens while `task` runs. */
	readonly runWithoutDialogs = <T>(task: () => Promise<T>) => this.#state.dialogs.runExclusively(task);

	/** The unapplied work of every session for this repository. The methods below also take its ids and branches. */
	listUnappliedWork(caller?: CallContext): Promise<UnappliedWork[]> {
		return listUnappliedWork(this.#state, caller?.signal);
	}

	applyChanges(id: string, request: worktreeActions.ApplyArguments = {}, caller?: CallContext): Promise<ApplyOutcome> {
		return worktreeActions.applyWork(this.#state, id, request, caller);
	}

	discardChanges(id: string, caller?: CallContext): Promise<DiscardOutcome> {
		return worktreeActions.discardWork(this.#state, id, caller);
	}

	diffChanges(id: string, paths?: readonly string[], caller?: CallContext): Promise<DiffOutcome> {
		return worktreeActions.diffWork(this.#state, id, paths, caller);
	}

	reviewChanges(id: string): Promise<WorkReview> {
		return worktreeActions.reviewWork(this.#state, id);
	}

	/** Stops listing the child's work for review. Returns the branch that holds it. */
	keepBranch(id: string): string | undefined {
		const run = this.getChild(id);
		this.#state.supervisor.dispatch(run.key, { type: "reviewDismissed" });
		return run.progress.worktree?.branch;
	}

	/** After a failed apply, resumes the child on the parent's newer files. */
	async requestUpdate(id: string): Promise<void> {
		const updateTask = this.getChild(id).progress.worktree?.updateTask;
		if (!updateTask)
			throw new SubagentError("INVALID_STATE", `${id} has nothing to update: no apply of it has failed.`);
		await this.sendMessage(id, updateTask);
	}

	async runDiagnostics() {
		return (await importDiagnosticsModule()).runDiagnostics(this.#parent);
	}

	async buildUsageReport(since?: Date, grouping?: Grouping) {
		return (await importHistoryModule()).buildReport(this.#parent, since, grouping);
	}

	/** The runs of all saved sessions that match `query`, newest first. */
	async listHistory(since?: Date, query = "") {
		return (await importHistoryModule()).listHistory(this.#parent, this.listActiveRuns(), since, query);
	}
}
