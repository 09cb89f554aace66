import { dirname } from "node:path";
import { listResultKeys } from "../delivery/outbox.ts";
import { HostDirectory } from "../detach/host-directory.ts";
import { RunDirectory } from "../detach/run-directory.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { isPiCommandLine } from "../pi/command-line.ts";
import { SubagentError } from "../runs/errors.ts";
import { getTerminationCause, isActive, type Run, type RunEvent } from "../runs/run.ts";
import { getJournalRecord } from "../storage/journal.ts";
import { getUsageRunKey } from "../storage/journal-writer.ts";
import { readTranscriptOrEmpty } from "../storage/transcripts.ts";
import { listLockHolders, tryLock, waitForLock } from "../workspace/files/lock.ts";
import { HandOff } from "./hand-off.ts";
import type { ActivationContext, ParentSession } from "./parent-session.ts";
import { Reattachment } from "./reattach.ts";
import type { DetachedRunService, SessionState } from "./session-state.ts";

/** Two processes that open a session together can both fail the first attempt. */
const PARENT_LOCK_TIMEOUT_MS = 300;

/** The reason why this Pi cannot hand a run to a detached host, if there is one. */
function findObstacle({ ctx }: Pick<ActivationContext, "ctx">): string | undefined {
	if (process.platform === "win32") return "the detached host needs a POSIX shell, which Windows lacks";
	if (!isPiCommandLine()) return "this is an SDK host, whose tools and extensions a headless Pi would lack";
	return ctx.sessionManager.getSessionFile() ? undefined : "this session is not saved, so no result could reach it";
}

/** The detached runs of one parent session. It is loaded only once the session has one. */
export class DetachedRuns implements DetachedRunService {
	readonly #state: SessionState;
	readonly #handOff: HandOff;
	readonly #reattachment: Reattachment;
	/** By run key. Only the holder of a run's `parent` lock books its cost and delivers its result. */
	readonly #parentLocks = new Map<string, Disposable | undefined>();

	constructor(state: SessionState) {
		this.#state = state;
		this.#handOff = new HandOff(state);
		this.#reattachment = new Reattachment(state, this.#handOff);
	}

	assertSupported(parent: ParentSession): void {
		const obstacle = findObstacle(parent);
		if (obstacle) throw new SubagentError("INVALID_STATE", `No child can be detached: ${obstacle}.`);
	}

	detachRun(parent: ParentSession, key: string): void {
		const { supervisor, runInputs } = this.#state;
		const run = supervisor.getRun(key);
		const refuse = (reason: string) => new SubagentError("INVALID_STATE", `${run.id} cannot be detached: ${reason}.`);
		const input = runInputs.get(key);
		this.assertSupported(parent);
		if (run.parent) throw refuse("it is a nested run, whose result goes to another child");
		if (run.progress.isDetached && isActive(run)) return;
		if (getTerminationCause(run) || !input) throw refuse("it is not running");
		try {
			this.#parentLocks.set(key, tryLock(RunDirectory.locate(run).path, "parent"));
			this.#handOff.saveRun(parent, run, input);
		} catch (error) {
			this.#handOff.discard(run);
			throw new SubagentError("IO_ERROR", `${run.id} cannot be detached: ${getErrorMessage(error)}`);
		}
		// Last, because it releases the waiting call, which cannot be undone.
		supervisor.dispatch(key, { type: "movedToBackground" });
	}

	async lockRuns(runs: readonly Run[], activation: ActivationContext): Promise<void> {
		const { externallyOwnedRuns } = this.#state;
		let timeoutMs = PARENT_LOCK_TIMEOUT_MS;
		for (const run of runs.filter((candidate) => RunDirectory.locate(candidate).exists())) {
			const { path } = RunDirectory.locate(run);
			const lock = await waitForLock(path, "parent", timeoutMs, new AbortController().signal).catch((error) => {
				// Its holder has just delivered the result and removed the directory.
				if (RunDirectory.locate(run).exists()) throw error;
			});
			if (lock) this.#parentLocks.set(run.key, lock);
			else externallyOwnedRuns.set(run.id, { run, pid: listLockHolders(path, "parent")[0] });
			if (!lock) timeoutMs = 0;
		}
		// Read after the locks were taken: another Pi may have imported a run since this one loaded the session.
		const changedKeys = listKeysChangedOnDisk(activation);
		for (const run of runs) {
			const directory = RunDirectory.locate(run);
			if (changedKeys.has(run.key)) externallyOwnedRuns.getOrInsert(run.id, { run });
			if (changedKeys.has(run.key) || !directory.exists()) this.#releaseParentLock(run.key);
			// A crash during its removal, or an attempt to lock it afterwards, leaves a part of the directory.
			if (!directory.exists()) directory.remove();
		}
	}

	async recoverRun(run: Run, activation: ActivationContext): Promise<boolean> {
		const { externallyOwnedRuns, dispatcher, supervisor } = this.#state;
		if (!this.#parentLocks.has(run.key)) return run.progress.isDetached === true && externallyOwnedRuns.has(run.id);
		if (!isActive(run)) return false;
		await this.#reattachment.follow(run, activation, activation.ctx.hasUI && !findObstacle(activation));
		if (!isActive(supervisor.getRun(run.key))) dispatcher.wakePolicy.suppressWakeUps([run]);
		return true;
	}

	handleEvent(run: Run, event: RunEvent): void {
		this.#handOff.handleEvent(run, event);
		this.#reattachment.forwardRequest(run, event);
	}

	readonly refreshStandby = (parent: ParentSession) => this.#handOff.refreshStandby(parent);
	readonly beginHandOff = (parent: ParentSession) => this.#handOff.begin(parent);
	readonly stopFollowing = () => this.#reattachment.leaveAll();

	removeFiles(run: Run): void {
		if (!this.#parentLocks.delete(run.key)) return;
		const directory = RunDirectory.locate(run);
		directory.remove();
		HostDirectory.removeDead(dirname(directory.path));
	}

	release(): void {
		this.#handOff.startHost();
		for (const key of this.#parentLocks.keys()) this.#releaseParentLock(key);
	}

	#releaseParentLock(key: string): void {
		this.#parentLocks.get(key)?.[Symbol.dispose]();
		this.#parentLocks.delete(key);
	}
}

/** The keys of the runs for which the session's file has entries that this process has not loaded. */
function listKeysChangedOnDisk({ ctx: { sessionManager } }: ActivationContext): Set<string | undefined> {
	const entries = readTranscriptOrEmpty(sessionManager.getSessionFile() ?? "");
	const newEntries = entries.filter(({ id }) => !sessionManager.getEntry(id));
	return new Set(
		newEntries.flatMap((entry) => [getJournalRecord(entry)?.key, getUsageRunKey(entry), ...listResultKeys(entry)]),
	);
}
