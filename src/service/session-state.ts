import { setTimeout } from "node:timers/promises";
import { ResultDispatcher } from "../delivery/result-dispatcher.ts";
import { createMutex, raceWithAbort } from "../lib/async.ts";
import { getErrorMessage } from "../lib/errors.ts";
import type { ProviderScheduler } from "../providers/scheduler.ts";
import type { Continuity } from "../runner/continuity.ts";
import type { RunSpec } from "../runner/run-spec.ts";
import { findChild, getLatestRuns } from "../runs/child-ids.ts";
import { SubagentError } from "../runs/errors.ts";
import { type ExternallyOwnedRun, formatOwnershipError } from "../runs/result-text.ts";
import { isActive, isHandedOff, type Run, type RunEvent } from "../runs/run.ts";
import { Supervisor } from "../runs/supervisor.ts";
import { JournalWriter } from "../storage/journal-writer.ts";
import { pruneTranscripts, releaseRunLock, removeRetentionMarker } from "../storage/run-locks.ts";
import { getTranscriptDirectory } from "../storage/transcripts.ts";
import { WriteTracker } from "../workspace/write-tracker.ts";
import { DialogQueue } from "./dialogs.ts";
import type { ActivationContext, CallContext, ParentSession } from "./parent-session.ts";

const RELOAD_POLL_INTERVAL_MS = 10;

export interface RunInput {
	readonly spec: RunSpec;
	readonly continuity: Continuity;
}

/** Implemented in detached-runs.ts. */
export interface DetachedRunService {
	/** Throws if this Pi cannot start a detached host. */
	assertSupported(parent: ParentSession): void;
	detachRun(parent: ParentSession, key: string): void;
	/** Decides which of the journal's detached runs this process imports. The others become externally owned. */
	lockRuns(runs: readonly Run[], activation: ActivationContext): Promise<void>;
	/** Call it after `lockRuns`. Resolves to false for a run that is to be recovered like any other. */
	recoverRun(run: Run, activation: ActivationContext): Promise<boolean>;
	handleEvent(run: Run, event: RunEvent): void;
	/** Call it when the parent's extensions or limits have changed. */
	refreshStandby(parent: ParentSession): void;
	/** Closes this process's detached runs. It must precede anything that kills their commands. */
	beginHandOff(parent: ParentSession): void;
	/** Leaves the runs that a host owns to that host. */
	stopFollowing(): void;
	/** Once no run is active, lets another Pi or the host take over. */
	release(): void;
	/** Call it once the run's result is delivered and all of its usage is saved. */
	removeFiles(run: Run): void;
}

/** The state of one parent session, private to service/. It survives `/reload`, which replaces only `parent`. */
export class SessionState {
	readonly supervisor = new Supervisor((error) => this.dialogs.notify(getErrorMessage(error), "error"));
	readonly dispatcher = new ResultDispatcher(this.supervisor);
	readonly dialogs = new DialogQueue(() => this.waitForConnectedParent());
	readonly writeTracker = new WriteTracker();
	readonly schedulers = new Map<string, ProviderScheduler>();
	readonly journal: JournalWriter;
	readonly approvedProviders = new Set<string>();
	readonly preflightRejectedTasks = new Set<string>();
	/** By id: children of this session that another Pi process is running. */
	readonly externallyOwnedRuns = new Map<string, ExternallyOwnedRun>();
	/** By key, for the active runs that this process started. */
	readonly runInputs = new Map<string, RunInput>();
	/** Results in tool calls that have returned but are not saved yet. */
	readonly unsavedResultKeys = new Set<string>();
	/** Children whose worktree is being reviewed, applied or discarded. */
	readonly busyWorktreeIds = new Set<string>();
	readonly runWorktreeAction = createMutex();
	/** Children whose retention marker may have become removable. */
	readonly #retainedChildIds = new Set<string>();
	#parent = Promise.withResolvers<ParentSession>();
	#connectedParent: ParentSession | undefined;
	/** Set when the extension has loaded, which in a reload is before `connect`. */
	loadedParent: ParentSession | undefined;
	/** Undefined until the session has a detached run. */
	detachedRuns: DetachedRunService | undefined;

	constructor(sessionId: string) {
		this.journal = new JournalWriter(sessionId);
		this.supervisor.subscribe((run, event) => {
			this.detachedRuns?.handleEvent(run, event);
			this.journal.recordEvent(run, event);
			if (event.type === "ended") this.runInputs.delete(run.key);
			if (event.type === "ended") releaseRunLock(run);
			if (!isActive(run) && !isHandedOff(run)) this.#retainedChildIds.add(run.id);
		});
	}

	/** Does not wait for the end of a reload, which an extension that awaits an API reply may be blocking. */
	async waitForParent(): Promise<ParentSession> {
		return this.loadedParent ?? this.waitForConnectedParent();
	}

	/** Pending during a reload, until every extension has started. */
	waitForConnectedParent(): Promise<ParentSession> {
		return this.#parent.promise;
	}

	/** Also waits while the old extensions of a reload are shutting down. Rejects when `signal` aborts first. */
	async waitForLiveParent(signal: AbortSignal): Promise<ParentSession> {
		if (this.#connectedParent?.getExtensions().isShuttingDown === false) return this.#connectedParent;
		for (;;) {
			const parent = await raceWithAbort(this.waitForConnectedParent(), signal);
			signal.throwIfAborted();
			if (parent && !parent.getExtensions().isShuttingDown) return parent;
			await setTimeout(RELOAD_POLL_INTERVAL_MS);
		}
	}

	connect(parent: ParentSession): void {
		this.#parent.resolve(parent);
		this.#connectedParent = parent;
		this.dispatcher.connect(parent.pi, parent.ctx);
		this.detachedRuns?.refreshStandby(parent);
		if (this.detachedRuns) this.applyRetention(parent);
	}

	disconnect(): void {
		if (this.#connectedParent) this.#parent = Promise.withResolvers();
		this.#connectedParent = undefined;
		this.loadedParent = undefined;
		this.journal.connect(undefined);
		this.dispatcher.disconnect();
	}

	/** The latest run of each child. A child sees its descendants, and the parent's model no child with only silent runs. */
	listChildren({ run: callingRun, toolCallId }: Pick<CallContext, "run" | "toolCallId"> = {}): Run[] {
		const runs = this.supervisor.listRuns();
		const children = getLatestRuns(runs);
		if (callingRun)
			return children.filter((run) => this.supervisor.getAncestors(run).some(({ id }) => id === callingRun.id));
		if (toolCallId === undefined) return children;
		const visibleIds = new Set(runs.flatMap(({ id, isSilent }) => (isSilent ? [] : id)));
		return children.filter(({ id }) => visibleIds.has(id));
	}

	getChild(reference: string, caller?: CallContext): Run {
		const externalRuns = caller?.run ? [] : [...this.externallyOwnedRuns.values()].map(({ run }) => run);
		const run = findChild(getLatestRuns([...this.listChildren(caller), ...externalRuns]), reference);
		const owner = this.externallyOwnedRuns.get(run.id);
		if (owner) throw new SubagentError("INVALID_STATE", formatOwnershipError(owner));
		return run;
	}

	restore(run: Run): void {
		this.supervisor.restore(run);
		this.dispatcher.wakePolicy.suppressWakeUps([run]);
		this.#retainedChildIds.add(run.id);
	}

	/** Removes the retention markers of children that are delivered and applied, then enforces `keepRuns`. */
	applyRetention(parent: ParentSession, canDeliver = true): void {
		const isJournalSaved = this.journal.flush();
		if (this.#retainedChildIds.size === 0) return;
		const runs = this.supervisor.listRuns().filter(({ id }) => this.#retainedChildIds.has(id));
		// Without a UI, `/subagent run` has printed the result, and nobody may open that session again.
		const unprintedRuns = runs.filter(({ origin, progress }) => origin !== "user" || progress.background);
		const undeliveredRuns = canDeliver ? this.dispatcher.getUndeliveredRuns(unprintedRuns) : [];
		const undeliveredIds = new Set(undeliveredRuns.map(({ id }) => id));
		const isSettled = (run: Run) => !isActive(run) && !isHandedOff(run) && !undeliveredIds.has(run.id);
		if (isJournalSaved) for (const run of runs.filter(isSettled)) this.detachedRuns?.removeFiles(run);
		for (const run of getLatestRuns(runs)) {
			if (!isSettled(run)) continue;
			if (run.progress.worktree?.state !== "unapplied") removeRetentionMarker(run);
			this.#retainedChildIds.delete(run.id);
		}
		const keepCount = parent.config.getRetentionLimit();
		if (keepCount !== undefined) pruneTranscripts(getTranscriptDirectory(), keepCount);
	}
}
