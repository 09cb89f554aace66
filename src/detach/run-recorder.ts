import { utimesSync } from "node:fs";
import { getErrorMessage } from "../lib/errors.ts";
import type { Continuity } from "../runner/continuity.ts";
import {
	type Activity,
	getTerminationCause,
	isActive,
	isBillable,
	type Run,
	type RunEvent,
	type UsageRecord,
} from "../runs/run.ts";
import type { Supervisor } from "../runs/supervisor.ts";
import { type RunDirectory, writePrivateFile } from "./run-directory.ts";
import { appendLogRecord, getAppliedRequestIds, type LogRecord } from "./run-log.ts";

export const POLL_INTERVAL_MS = 100;

export interface RecorderOptions {
	readonly supervisor: Supervisor;
	readonly key: string;
	readonly directory: RunDirectory;
	readonly continuity: Continuity;
	/** The log is now behind the run. The next write retries. */
	onWriteError(message: string): void;
	/** Called where a hand-off would cut off no request and no tool call. */
	onSafePoint?(): void;
}

/** The owner's side of a detached run, in Pi or in the host: writes its log and applies other processes' requests. */
export class RunRecorder implements Disposable {
	readonly #options: RecorderOptions;
	readonly #pendingRecords: LogRecord[] = [];
	readonly #timer = setInterval(() => this.#poll(), POLL_INTERVAL_MS);
	/** Includes a request that the last owner logged but did not remove. */
	readonly #appliedRequestIds: Set<string>;
	#currentRequestId: string | undefined;
	#isBaselineSaved = false;
	#hasFailed = false;
	#activity: Activity | undefined;

	constructor(options: RecorderOptions) {
		this.#options = options;
		this.#appliedRequestIds = getAppliedRequestIds(options.directory.readLog());
		options.continuity.onBaselineCreated = () => this.writeState();
		options.continuity.onTurnBoundary = () => {
			this.#poll();
			options.onSafePoint?.();
			// The controller changes its state after this call, without an event.
			queueMicrotask(() => this.writeState());
		};
	}

	/** Call it before the event is journalled, so that the parent session never has usage that the log lacks. */
	handleEvent(run: Run, event: RunEvent): void {
		const usage = event.type === "usage" && isBillable(event.record) ? event.record : undefined;
		// After a hand-off, the state is another process's to write.
		if (!isActive(run) && event.type !== "ended") this.writeUsages(usage ? [usage] : []);
		else if (event.type !== "stream") this.#write({ time: Date.now(), usage, state: this.#getState(run) });
		if (event.type === "ended") this[Symbol.dispose]();
	}

	writeUsages(usages: readonly UsageRecord[]): void {
		for (const usage of usages) this.#write({ time: Date.now(), usage });
	}

	writeState(): void {
		const run = this.#options.supervisor.getRun(this.#options.key);
		if (isActive(run)) this.#write({ time: Date.now(), state: this.#getState(run) });
	}

	[Symbol.dispose](): void {
		clearInterval(this.#timer);
		Object.assign(this.#options.continuity, { onTurnBoundary: undefined, onBaselineCreated: undefined });
	}

	#getState(run: Run): LogRecord["state"] {
		const { continuity } = this.#options;
		const { phase, progress } = run;
		// The reducer clears the activity at the end, but the next owner needs it after a hand-off.
		const activity = isActive(run) ? run.activity : (this.#activity ?? run.activity);
		const isFirstOfOwner = this.#activity === undefined || undefined;
		this.#activity = activity;
		const cause = getTerminationCause(run);
		const isWaiting = phase.name === "queued" || (activity.pendingDialogTitle ?? activity.providerWait) !== undefined;
		return {
			progress,
			cause,
			isFirstOfOwner,
			requestId: this.#currentRequestId,
			activity: { ...activity, partialText: "" },
			checkpoint: continuity.getCheckpoint?.(),
			isEnded: !isActive(run) && !cause?.handOff,
			isCounting: !cause && !isWaiting,
			overlapped: continuity.listOverlapped?.(),
		};
	}

	#write(record: LogRecord): void {
		this.#pendingRecords.push(record);
		this.flush();
	}

	/** Retries the records that could not be written. */
	flush(): void {
		const { directory, continuity, onWriteError } = this.#options;
		try {
			for (; this.#pendingRecords[0]; this.#pendingRecords.shift())
				appendLogRecord(directory.logFile, this.#pendingRecords[0]);
			if (this.#isBaselineSaved || !continuity.serializeBaseline) return;
			writePrivateFile(directory.baselineFile, continuity.serializeBaseline());
			this.#isBaselineSaved = true;
		} catch (error) {
			// Deferred, because the handler dispatches events, and this may be inside a listener.
			if (!this.#hasFailed) queueMicrotask(() => onWriteError(getErrorMessage(error)));
			this.#hasFailed = true;
		}
	}

	#poll(): void {
		const { supervisor, key, directory, onSafePoint } = this.#options;
		try {
			for (const { id, request } of directory.listRequests()) {
				// A request that arrives during a hand-off is left for the next owner.
				if (getTerminationCause(supervisor.getRun(key))) break;
				this.#currentRequestId = id;
				if (!this.#appliedRequestIds.has(id)) supervisor.dispatch(key, request);
				this.#currentRequestId = undefined;
				this.#appliedRequestIds.add(id);
				if (this.#pendingRecords.length === 0) directory.removeRequest(id);
			}
			// After a crash, the log's modification time shows how much of the time budget a long command used.
			utimesSync(directory.logFile, new Date(), new Date());
		} catch {
			// The next write reports a directory that cannot be used.
		}
		if (supervisor.getRun(key).phase.name === "queued") onSafePoint?.();
	}
}
