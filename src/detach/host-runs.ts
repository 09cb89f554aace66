// The detached host's work: it owns each of its runs until that ends, is suspended, or another Pi takes it.
import { setTimeout } from "node:timers/promises";
import { getErrorMessage } from "../lib/errors.ts";
import type { Continuity } from "../runner/continuity.ts";
import { executeRun } from "../runner/execute-run.ts";
import type { RunEnvironment, RunSpec } from "../runner/run-spec.ts";
import { createHandOffCause, type TerminationCause } from "../runs/run.ts";
import type { RunContext, Supervisor } from "../runs/supervisor.ts";
import { releaseRunLock, tryAcquireRunLock } from "../storage/run-locks.ts";
import { loadContinuation } from "./continuation.ts";
import type { HostDirectory } from "./host-directory.ts";
import type { RunDirectory } from "./run-directory.ts";
import { appendLogRecord, getFinalCause, isSuspended } from "./run-log.ts";
import { POLL_INTERVAL_MS, RunRecorder } from "./run-recorder.ts";
import type { SavedSpec } from "./saved-spec.ts";
import type { SessionSpending } from "./session-spending.ts";

export const UPDATED_CAUSE: TerminationCause = { status: "interrupted", reason: "pi-deputy was updated while it ran" };

export interface Host {
	readonly directory: HostDirectory;
	readonly supervisor: Supervisor;
	readonly spending: SessionSpending;
	/** Aborts when the host must exit. */
	readonly signal: AbortSignal;
	/** Throws if the run cannot continue in this host. */
	prepareRun(saved: SavedSpec): Promise<RunSpec>;
	createEnvironment(spec: RunSpec, context: RunContext, continuity: Continuity): RunEnvironment;
}

/** Resolves when the host has nothing more to do for the run. It takes the run back if a reattaching Pi exits. */
export async function hostRun(host: Host, directory: RunDirectory): Promise<void> {
	const saved = directory.readSpec();
	if (!saved) return;
	const isAssigned = () => !host.signal.aborted && directory.getHostPath() === host.directory.path;
	for (; isAssigned(); await setTimeout(POLL_INTERVAL_MS * (0.5 + Math.random()))) {
		if (directory.isReattachRequested() || !tryAcquireRunLock(saved.run)) continue;
		try {
			const log = directory.readLog();
			const isEnding = getFinalCause(log) ?? directory.findRequestedStop();
			if (!isAssigned() || !log.state || isEnding || isSuspended(log)) return;
			let spec: RunSpec;
			try {
				spec = await host.prepareRun(saved);
			} catch (error) {
				const cause = { status: "interrupted", reason: getErrorMessage(error) } as const;
				return appendLogRecord(directory.logFile, { time: Date.now(), state: { ...log.state, cause } });
			}
			if (host.signal.aborted || (await continueRun(host, directory, saved, spec)) !== "reattach") return;
		} finally {
			releaseRunLock(saved.run);
		}
	}
}

/** Resolves to the kind of hand-off with which the run left this process, if it did not end. */
async function continueRun(host: Host, directory: RunDirectory, saved: SavedSpec, originalSpec: RunSpec) {
	const { supervisor } = host;
	const { run, continuity, updateSpec } = loadContinuation(saved.run, directory, directory.readLog());
	const { key } = run;
	const spec = updateSpec(originalSpec);
	host.spending.refresh();
	supervisor.adopt(run, (context) => executeRun(spec, context, host.createEnvironment(spec, context, continuity)));
	const recorder = new RunRecorder({
		supervisor,
		key,
		directory,
		continuity,
		onWriteError(message) {
			// Further usage could not be booked. On a full disk that holds for every run, since the reserve is used once.
			const isDiskFull = /ENOSPC|EDQUOT/.test(message);
			if (isDiskFull) host.directory.freeReserve();
			recorder.flush();
			const cause = { status: "interrupted", reason: `its log could not be written: ${message}` } as const;
			for (const other of isDiskFull ? supervisor.listActiveRuns() : [run]) void supervisor.stop(other.key, cause);
		},
		onSafePoint() {
			if (directory.isReattachRequested()) void supervisor.stop(key, createHandOffCause("reattach"));
			// The budget is checked next.
			else host.spending.refresh();
		},
	});
	supervisor.subscribe((current, event) => recorder.handleEvent(current, event), key);
	recorder.writeState();
	const { phase } = await supervisor.waitForEnd(key);
	return "cause" in phase ? phase.cause.handOff : undefined;
}
