import { statSync } from "node:fs";
import { NO_ACTIVITY, type Run, type TerminationCause, type UsageRecord } from "../runs/run.ts";
import type { Supervisor } from "../runs/supervisor.ts";
import { findLockOwnerPid, releaseRunLock, tryAcquireRunLock } from "../storage/run-locks.ts";
import { HostDirectory } from "./host-directory.ts";
import { UPDATED_CAUSE } from "./host-runs.ts";
import type { RunDirectory, RunRequest } from "./run-directory.ts";
import { getAppliedRequestIds, getFinalCause, isSuspended, type RunLog } from "./run-log.ts";

export interface FollowerOptions {
	readonly supervisor: Supervisor;
	readonly run: Run;
	readonly directory: RunDirectory;
	/** The number of the run's usage entries in the parent session. */
	readonly bookedCount: number;
	readonly isSameVersion: boolean;
	/** Whether this Pi can show the run's dialogs, and hand it off again. */
	readonly canReattach: boolean;
	bookUsage(record: UsageRecord): void;
}

/** What to do with a run that no process owns. `leave` is for a dialog that this Pi cannot show. */
export type Action =
	{ readonly type: "end"; readonly cause: TerminationCause } | { readonly type: "reattach" | "leave" };

/** Imports the log of a run that another process owns or owned, and decides when this one takes over. */
export class RunFollower {
	readonly options: FollowerOptions;
	/** Requests that could not be written yet. */
	readonly #unsentRequests: RunRequest[] = [];
	#bookedCount: number;
	#cachedLog: { readonly size: number | undefined; readonly log: RunLog } | undefined;

	constructor(options: FollowerOptions) {
		this.options = options;
		this.#bookedCount = options.bookedCount;
	}

	/** Sends a steer or a stop to the run's owner. If the disk is full, each `poll` retries. */
	sendRequest(request: RunRequest): void {
		this.#unsentRequests.push(request);
		this.#flushRequests();
	}

	/** The log, and the steers that it does not have yet. */
	readLogAndRequestedSteers(): { log: RunLog; requestedSteers: string[] } {
		const { directory } = this.options;
		// Read first, because the owner logs a request before it removes it.
		const sentRequests = directory.listRequests();
		const log = directory.readLog();
		const appliedIds = getAppliedRequestIds(log);
		const unapplied = sentRequests.flatMap(({ id, request }) => (appliedIds.has(id) ? [] : request));
		const requests = [...unapplied, ...this.#unsentRequests];
		return { log, requestedSteers: requests.flatMap((request) => (request.type === "steered" ? request.text : [])) };
	}

	/** Books the new usage and updates the run. It is idempotent, because usage is identified by its index. */
	importLog(): RunLog {
		const { supervisor, run, directory, bookUsage } = this.options;
		const size = statSync(directory.logFile, { throwIfNoEntry: false })?.size;
		if (this.#cachedLog && this.#cachedLog.size === size) return this.#cachedLog.log;
		const { log, requestedSteers } = this.readLogAndRequestedSteers();
		this.#cachedLog = { size, log };
		for (const record of log.usages.slice(this.#bookedCount)) bookUsage(record);
		this.#bookedCount = Math.max(this.#bookedCount, log.usages.length);
		if (!log.state) return log;
		const pendingSteers = [...log.state.progress.pendingSteers, ...requestedSteers];
		const progress = { ...log.state.progress, pendingSteers };
		supervisor.dispatch(run.key, { type: "imported", progress, activity: { ...NO_ACTIVITY, ...log.state.activity } });
		return log;
	}

	/** Returns an action only together with the run's lock. */
	poll(): Action | undefined {
		const { run } = this.options;
		this.#flushRequests();
		const log = this.importLog();
		if (findLockOwnerPid(run) !== undefined || !this.#selectAction(log) || !tryAcquireRunLock(run)) return undefined;
		// The last owner may have written more before it released the lock.
		const action = this.#selectAction(this.importLog());
		if (!action) releaseRunLock(run);
		return action;
	}

	#flushRequests(): void {
		try {
			for (; this.#unsentRequests[0]; this.#unsentRequests.shift())
				this.options.directory.addRequest(this.#unsentRequests[0]);
		} catch {
			// The next `poll` retries.
		}
	}

	#selectAction(log: RunLog): Action | undefined {
		const { directory, isSameVersion, canReattach } = this.options;
		const unsentStop = this.#unsentRequests.find((request) => request.type === "closed");
		const cause = getFinalCause(log) ?? directory.findRequestedStop() ?? unsentStop?.cause;
		if (cause) return { type: "end", cause };
		if (isSuspended(log) && !isSameVersion) return { type: "end", cause: UPDATED_CAUSE };
		if (isSuspended(log) && !canReattach) return { type: "leave" };
		const host = HostDirectory.findAssigned(directory);
		if (isSuspended(log) || host?.isRunning()) {
			// The next owner reads the requests from the directory.
			const isReady = canReattach && isSameVersion && log.state && this.#unsentRequests.length === 0;
			return isReady ? { type: "reattach" } : undefined;
		}
		const stderr = host?.readStderr();
		const reason = `its detached host exited before the run ended${stderr ? `. Its last output: ${stderr}` : ""}`;
		return { type: "end", cause: { status: "interrupted", reason } };
	}
}
