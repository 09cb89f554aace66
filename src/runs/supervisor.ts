import { waitForIdleEventLoop } from "../lib/async.ts";
import { getErrorMessage } from "../lib/errors.ts";
import type { SessionBudget } from "./budget.ts";
import { hasFreeSlot, isWaitingForMachine, selectMachine, selectNextRun } from "./queue.ts";
import { reduceRun } from "./reduce.ts";
import type { Run, RunEvent, TerminationCause } from "./run.ts";

const MAX_START_DELAY_MS = 50;
// An abort without a reason would construct an error and capture its stack each time.
const CLOSING_REASON = new DOMException("The run is ending.", "AbortError");

/** A started run's view of the supervisor. */
export interface RunContext {
	readonly run: Run;
	readonly ancestors: readonly Run[];
	/** Those of the whole session. */
	readonly activeRuns: readonly Run[];
	/** Undefined without `sessionMaxCost`. */
	readonly sessionBudget: SessionBudget | undefined;
	/** Aborts when the run starts closing. */
	readonly signal: AbortSignal;
	/** Aborts on a stop, an interruption or a spent budget, even if the run is closing already. */
	readonly stopSignal: AbortSignal;
	dispatch(event: RunEvent): void;
	/** Calls `listener` whenever this run or a descendant starts or stops waiting for the user or a provider. */
	onWaitingChange(listener: (isWaiting: boolean) => void): () => void;
	waitForDescendants(): Promise<unknown>;
}

/** Executes a run. It must close the run, and then return within its own timeouts. */
export type RunFunction = (context: RunContext) => Promise<void>;
export type RunListener = (run: Run, event: RunEvent) => void;

interface ActiveRun {
	readonly execute: RunFunction;
	readonly controller: AbortController;
	readonly stopController: AbortController;
	readonly end: PromiseWithResolvers<Run>;
	readonly listeners: Set<RunListener>;
}

/** Owns every run of one session: queues them, starts them, and ends each exactly once. */
export class Supervisor {
	readonly #runs = new Map<string, Run>();
	readonly #activeRuns = new Map<string, ActiveRun>();
	readonly #listeners = new Set<RunListener>();
	readonly #waitListeners = new Map<string, () => void>();
	readonly #slotLenders = new Set<() => string | undefined>();
	readonly #onListenerError: (error: unknown) => void;
	#maxConcurrent = 8;
	#sessionMaxCost: number | undefined;
	#totalCost = 0;
	#isStarting = false;

	constructor(onListenerError: (error: unknown) => void) {
		this.#onListenerError = onListenerError;
	}

	getRun(key: string): Run {
		const run = this.#runs.get(key);
		if (!run) throw new Error(`There is no run ${key}.`);
		return run;
	}

	listRuns(): Run[] {
		return [...this.#runs.values()];
	}

	listActiveRuns(): Run[] {
		return [...this.#activeRuns.keys()].map((key) => this.getRun(key));
	}

	getAncestors({ parent }: Run): Run[] {
		const run = parent === undefined ? undefined : this.#runs.get(parent);
		return run ? [run, ...this.getAncestors(run)] : [];
	}

	/** Listens to the events of all runs, or with `key` to those of one active run. */
	subscribe(listener: RunListener, key?: string): () => void {
		const listeners = key === undefined ? this.#listeners : this.#activeRuns.get(key)?.listeners;
		listeners?.add(listener);
		return () => listeners?.delete(listener);
	}

	/** Adds a run that was read from the journal. */
	restore(run: Run): void {
		this.#totalCost += run.progress.cost - (this.#runs.get(run.key)?.progress.cost ?? 0);
		this.#runs.set(run.key, run);
	}

	enqueue(run: Run, execute: RunFunction): void {
		this.adopt(run, execute);
		this.dispatch(run.key, { type: "queued" });
	}

	/** Makes `run` active without an event. One that is not queued is never executed, so the caller must end it. */
	adopt(run: Run, execute: RunFunction = async () => {}): void {
		const controllers = { controller: new AbortController(), stopController: new AbortController() };
		const { end = Promise.withResolvers<Run>(), listeners = new Set<RunListener>() } =
			this.#activeRuns.get(run.key) ?? {};
		this.restore(run);
		this.#activeRuns.set(run.key, { execute, ...controllers, end, listeners });
		this.#scheduleStart();
	}

	getLimits() {
		return { maxConcurrent: this.#maxConcurrent, sessionMaxCost: this.#sessionMaxCost };
	}

	setMaxConcurrent(maxConcurrent: number): void {
		this.#maxConcurrent = maxConcurrent;
		this.#scheduleStart();
	}

	setSessionMaxCost(sessionMaxCost: number | undefined): void {
		this.#sessionMaxCost = sessionMaxCost;
	}

	/** The cost of all runs, restored ones included. */
	getTotalCost(): number {
		return this.#totalCost;
	}

	waitForEnd(key: string): Promise<Run> {
		return this.#activeRuns.get(key)?.end.promise ?? Promise.resolve(this.getRun(key));
	}

	stop(key: string, cause: TerminationCause): Promise<Run> {
		this.dispatch(key, { type: "closed", cause });
		return this.waitForEnd(key);
	}

	dispatch(key: string, event: RunEvent): void {
		const previous = this.getRun(key);
		const run = reduceRun(previous, event, Date.now());
		if (event.type === "closed" && !["completed", "needs_input", "failed"].includes(event.cause.status))
			this.#activeRuns.get(key)?.stopController.abort(CLOSING_REASON);
		if (run === previous) return;
		this.#runs.set(key, run);
		this.#totalCost += run.progress.cost - previous.progress.cost;
		const active = this.#activeRuns.get(key);
		if (event.type === "ended") this.#activeRuns.delete(key);
		for (const listener of [...this.#listeners, ...(active?.listeners ?? [])]) {
			try {
				listener(run, event);
			} catch (error) {
				this.#onListenerError(error);
			}
		}
		if (event.type === "dialogChanged" || event.type === "providerWaitChanged") {
			for (const affected of [run, ...this.getAncestors(run)]) this.#waitListeners.get(affected.key)?.();
		} else if (event.type === "usage") {
			const cost = event.record.usage.cost.total;
			for (const ancestor of this.getAncestors(run)) this.dispatch(ancestor.key, { type: "descendantUsage", cost });
		} else if (event.type === "closed") {
			const status = event.cause.status === "interrupted" ? "interrupted" : "stopped";
			const reason = `${run.id} ${event.cause.handOff ? "moved to the detached host, which a nested run cannot" : "ended"}`;
			for (const child of this.#listChildren(key)) void this.stop(child.key, { status, reason });
			active?.controller.abort(CLOSING_REASON);
			if (previous.phase.name !== "queued") return;
			// An adopted run may have work from its earlier process to save.
			if (active && run.progress.startedAt !== undefined && !event.cause.handOff) void this.#executeRun(key, active);
			else this.dispatch(key, { type: "ended" });
		} else if (event.type === "ended") {
			active?.end.resolve(run);
			this.#scheduleStart();
		} else if (event.type === "machineSelected") this.#scheduleStart();
	}

	#listChildren(key: string): Run[] {
		return this.listActiveRuns().filter((run) => run.parent === key);
	}

	/** Until `task` settles, the run with the session id that `getSessionId` returns takes no concurrency slot. */
	async lendSlot<T>(getSessionId: () => string | undefined, task: () => Promise<T>): Promise<T> {
		this.#slotLenders.add(getSessionId);
		this.#scheduleStart();
		try {
			return await task();
		} finally {
			this.#slotLenders.delete(getSessionId);
		}
	}

	/** Whether `run` cannot continue until another run frees a slot, in the session or on a machine. */
	isWaitingForSlot(run: Run): boolean {
		const activeRuns = this.listActiveRuns();
		const isFull = () => !hasFreeSlot(activeRuns, this.#maxConcurrent, this.#listWaitingSessionIds());
		return (run.phase.name === "queued" && isFull()) || isWaitingForMachine(run, activeRuns);
	}

	#listWaitingSessionIds(): (string | undefined)[] {
		return Array.from(this.#slotLenders, (getSessionId) => getSessionId());
	}

	#scheduleStart(): void {
		if (this.#isStarting) return;
		this.#isStarting = true;
		setImmediate(() => void this.#startQueuedRuns());
	}

	// Each start waits for an idle event loop, because another child would only slow a busy Pi and take memory.
	async #startQueuedRuns(): Promise<void> {
		const selectNext = () => selectNextRun(this.listActiveRuns(), this.#maxConcurrent, this.#listWaitingSessionIds());
		for (let run = selectNext(); run; run = selectNext()) {
			const active = this.#activeRuns.get(run.key);
			if (active) void this.#executeRun(run.key, active);
			if (selectNext()) await waitForIdleEventLoop(MAX_START_DELAY_MS);
		}
		this.#isStarting = false;
	}

	async #executeRun(key: string, { execute, controller: { signal }, stopController }: ActiveRun): Promise<void> {
		const context = this.#createContext(key, signal, stopController.signal);
		let reason = "it returned without an answer";
		context.dispatch({ type: "started" });
		const { machineLimits } = context.run.plan;
		if (machineLimits)
			context.dispatch({ type: "machineSelected", name: selectMachine(machineLimits, context.activeRuns)?.name });
		try {
			await execute(context);
		} catch (error) {
			reason = getErrorMessage(error);
			if (signal.aborted) context.dispatch({ type: "noteAdded", text: `While closing: ${reason}` });
		}
		context.dispatch({ type: "closed", cause: { status: "failed", reason } });
		await context.waitForDescendants();
		context.dispatch({ type: "ended" });
	}

	#createContext(key: string, signal: AbortSignal, stopSignal: AbortSignal): RunContext {
		const supervisor = this;
		const initialCost = this.#totalCost;
		const isWaiting = ({ key, activity }: Run): boolean =>
			(activity.pendingDialogTitle ?? activity.providerWait) !== undefined || this.#listChildren(key).some(isWaiting);
		return {
			signal,
			stopSignal,
			get run() {
				return supervisor.getRun(key);
			},
			get ancestors() {
				return supervisor.getAncestors(this.run);
			},
			get activeRuns() {
				return supervisor.listActiveRuns();
			},
			dispatch: (event) => this.dispatch(key, event),
			get sessionBudget() {
				const maxCost = supervisor.#sessionMaxCost;
				return maxCost === undefined ? undefined : { maxCost, initialCost, cost: supervisor.#totalCost };
			},
			onWaitingChange: (listener) => {
				this.#waitListeners.set(key, () => listener(isWaiting(this.getRun(key))));
				return () => this.#waitListeners.delete(key);
			},
			waitForDescendants: () => Promise.all(this.#listChildren(key).map((child) => this.waitForEnd(child.key))),
		};
	}
}
