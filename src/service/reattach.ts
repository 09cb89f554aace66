// The parent session's side of detached runs that another process owns: it follows them until it takes over.
import { setImmediate } from "node:timers/promises";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { listUnreadSteers, loadContinuation } from "../detach/continuation.ts";
import { RunDirectory } from "../detach/run-directory.ts";
import { type Action, RunFollower } from "../detach/run-follower.ts";
import { POLL_INTERVAL_MS } from "../detach/run-recorder.ts";
import { restoreSpec } from "../detach/saved-spec.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { toWorkspaceEvents } from "../runner/open-workspace.ts";
import { getFinalText } from "../runs/final-text.ts";
import { createHandOffCause, type Run, type RunEvent, type TerminationCause } from "../runs/run.ts";
import { listUsageRecords } from "../storage/journal-writer.ts";
import { releaseRunLock } from "../storage/run-locks.ts";
import { readTranscriptOrEmpty, truncateAnswer } from "../storage/transcripts.ts";
import { tryLock } from "../workspace/files/lock.ts";
import { listExtensionFlags, waitForMcpServers } from "./child-extensions.ts";
import type { HandOff } from "./hand-off.ts";
import type { ActivationContext } from "./parent-session.ts";
import { executeForSession } from "./run-environment.ts";
import type { SessionState } from "./session-state.ts";
import { recoverWorktree } from "./unapplied-work.ts";

interface FollowedRun {
	readonly follower: RunFollower;
	/** Asks the host to release the run between two turns. */
	reattachLock?: Disposable;
	readonly timer: NodeJS.Timeout;
}

export class Reattachment {
	readonly #state: SessionState;
	readonly #handOff: HandOff;
	readonly #followedRuns = new Map<string, FollowedRun>();
	#areExtensionsReady = false;

	constructor(state: SessionState, handOff: HandOff) {
		this.#state = state;
		this.#handOff = handOff;
	}

	/** Imports what the run has logged. Resolves once it has ended here, if no process continues it. */
	async follow(run: Run, { pi, ctx, codeVersion }: ActivationContext, canReattach: boolean): Promise<void> {
		const { supervisor, journal } = this.#state;
		const directory = RunDirectory.locate(run);
		const isSameVersion = directory.readSpec()?.codeVersion === codeVersion;
		const follower = new RunFollower({
			...{ supervisor, run, directory, isSameVersion, canReattach },
			bookedCount: listUsageRecords(ctx.sessionManager.getEntries(), run.key).length,
			bookUsage: (record) => journal.recordUsage(record, run.key),
		});
		supervisor.adopt({ ...run, phase: { name: "running" } });
		if (this.#followedRuns.size === 0) this.#waitForExtensions(pi);
		const timer = setInterval(() => void this.#poll(follower), POLL_INTERVAL_MS);
		this.#followedRuns.set(run.key, { follower, timer });
		await this.#poll(follower);
	}

	/** Forwards a steer or a stop to the run's owner. */
	forwardRequest({ key }: Run, event: RunEvent): void {
		if (event.type === "steered" || (event.type === "closed" && !event.cause.handOff))
			this.#followedRuns.get(key)?.follower.sendRequest(event);
	}

	/** Leaves every followed run to its host, which is not disturbed. */
	leaveAll(): void {
		for (const key of this.#followedRuns.keys()) this.#end(key, createHandOffCause("exit"));
	}

	/** A permission hook that loads after this extension has not restored its rules while the session is opening. */
	#waitForExtensions(pi: ExtensionAPI): void {
		const onStarted = () =>
			void setImmediate()
				.then(() => waitForMcpServers(pi))
				.catch(() => {})
				.then(() => {
					this.#areExtensionsReady = true;
				});
		pi.on("resources_discover", onStarted);
		// Activation was retried after the session had opened.
		pi.on("agent_start", onStarted);
	}

	async #poll(follower: RunFollower): Promise<void> {
		const { run, directory, canReattach, isSameVersion } = follower.options;
		const followed = this.#followedRuns.get(run.key);
		try {
			if (followed && canReattach && isSameVersion && this.#areExtensionsReady)
				followed.reattachLock ??= tryLock(directory.path, "reattach");
			const action = follower.poll();
			if (action) await this.#perform(action, follower);
		} catch (error) {
			// Its files stay, so the next Pi that opens the session tries again.
			this.#state.dialogs.notify(`${run.id} could not be reattached: ${getErrorMessage(error)}`, "error");
			this.#end(run.key, createHandOffCause("exit"));
			this.#state.externallyOwnedRuns.set(run.id, { run });
		}
	}

	async #perform(action: Action, follower: RunFollower): Promise<void> {
		const { supervisor, externallyOwnedRuns, loadedParent } = this.#state;
		const { run, directory } = follower.options;
		const { log, requestedSteers } = follower.readLogAndRequestedSteers();
		if (action.type === "leave") {
			externallyOwnedRuns.set(run.id, { run: supervisor.getRun(run.key), isSuspended: true });
			return this.#end(run.key, createHandOffCause("dialog"));
		}
		if (action.type === "end") {
			this.#stopFollowing(run.key);
			const { progress, activity } = supervisor.getRun(run.key);
			const pendingSteers = [...listUnreadSteers(log, readTranscriptOrEmpty(run.sessionFile)), ...requestedSteers];
			const { cause } = action;
			supervisor.dispatch(run.key, { type: "imported", progress: { ...progress, pendingSteers }, activity, cause });
			if (!log.state?.isEnded) await this.#finalize(supervisor.getRun(run.key));
			return this.#end(run.key, cause);
		}
		const saved = directory.readSpec();
		// The session is still opening, or is reloading.
		if (!loadedParent || !this.#areExtensionsReady || !saved) return releaseRunLock(run);
		const { run: queued, continuity, updateSpec } = loadContinuation(run, directory, log);
		const { settings } = loadedParent.config.getConfig();
		supervisor.setMaxConcurrent(settings.maxConcurrent);
		supervisor.setSessionMaxCost(settings.sessionMaxCost);
		this.#stopFollowing(run.key);
		supervisor.adopt(queued, async (context) => {
			const parent = await this.#state.waitForParent();
			const flags = listExtensionFlags(parent, parent.getExtensions().list());
			const spec = updateSpec(await restoreSpec(saved, parent.ctx.modelRegistry, flags));
			await executeForSession(this.#state, { spec, continuity }, context);
		});
		this.#handOff.resumeRecording(loadedParent, queued, continuity);
	}

	/** The steps that the run's owner did not complete. */
	async #finalize(run: Run): Promise<void> {
		const events: RunEvent[] = [
			...toWorkspaceEvents(await recoverWorktree(run)),
			{ type: "answerFinalized", ...(await truncateAnswer(run, getFinalText(run))) },
		];
		for (const event of events) this.#state.supervisor.dispatch(run.key, event);
	}

	#end(key: string, cause: TerminationCause): void {
		const { supervisor } = this.#state;
		const { progress, activity } = supervisor.getRun(key);
		this.#stopFollowing(key);
		supervisor.dispatch(key, { type: "imported", progress, activity, cause });
		supervisor.dispatch(key, { type: "ended" });
	}

	#stopFollowing(key: string): void {
		const followed = this.#followedRuns.get(key);
		this.#followedRuns.delete(key);
		clearInterval(followed?.timer);
		followed?.reattachLock?.[Symbol.dispose]();
	}
}
