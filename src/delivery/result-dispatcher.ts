import type { ExtensionAPI, ExtensionContext, MessageEndEvent, TurnEndEvent } from "@earendil-works/pi-coding-agent";
import { raceWithAbort } from "../lib/async.ts";
import { truncateToLine } from "../lib/strings.ts";
import { createRunResult } from "../runs/result.ts";
import { formatResult } from "../runs/result-text.ts";
import { isActive, type Run } from "../runs/run.ts";
import type { Supervisor } from "../runs/supervisor.ts";
import { findUndeliveredRuns, RESULT_MESSAGE_TYPE, type ResultMessageDetails } from "./outbox.ts";
import { WakePolicy } from "./wake-policy.ts";

/** Results that end within this window of each other share one wake-up, which resends the whole conversation. */
const BATCH_WINDOW_MS = 100;
/** The longest that later results can delay the first result of a batch. */
const MAX_BATCH_DELAY_MS = 1000;
/** Poll interval, because Pi emits no event when it becomes idle after a compaction or a branch summary. */
const POLL_INTERVAL_MS = 200;
/** How long to wait for a prompt to start. Pi emits no event when an `input` hook handles it instead. */
const PROMPT_START_TIMEOUT_MS = 5000;

/** Delivers each result that no tool call returns to the parent's conversation, exactly once. */
export class ResultDispatcher {
	readonly wakePolicy: WakePolicy;
	readonly #supervisor: Supervisor;
	/** Keys of results that were sent but may not be saved yet. */
	readonly #inFlightKeys = new Set<string>();
	#parent: { pi: ExtensionAPI; ctx: ExtensionContext } | undefined;
	#timer: NodeJS.Timeout | undefined;
	/** No turn is triggered before this time, because a prompt is starting or `pi -p` waits for other results. */
	#deferUntil = 0;
	/** False from `agent_start` until our `agent_settled` handler runs. `ctx.isIdle()` becomes true sooner. */
	#isSettled = true;
	/** When the first and the last of the background results since the previous delivery ended. */
	#batch: { startedAt: number; extendedAt: number } | undefined;
	#unsubscribeFromTurnEnd: (() => void) | undefined;

	constructor(supervisor: Supervisor) {
		this.#supervisor = supervisor;
		this.wakePolicy = new WakePolicy(supervisor);
		supervisor.subscribe((run, { type }) => {
			// `/subagent run` with no UI only prints its result. The parent receives it with a later prompt.
			if (type === "ended" && !run.toolCallId && !run.parent) this.#subscribeToTurnEnd();
			if (!run.progress.background || !["queued", "movedToBackground", "ended"].includes(type)) return;
			if (type === "ended" || this.#shouldBlockExit()) this.#subscribeToTurnEnd();
			if (type !== "ended") return;
			this.#batch = { startedAt: this.#batch?.startedAt ?? performance.now(), extendedAt: performance.now() };
			this.#schedule(this.#getBatchDelayMs());
		});
	}

	connect(pi: ExtensionAPI, ctx: ExtensionContext): void {
		this.#parent = { pi, ctx };
		this.#isSettled = true;
		this.wakePolicy.connect(pi, ctx);
		pi.on("input", () => {
			if (!ctx.isIdle()) return;
			this.#deferUntil = Date.now() + PROMPT_START_TIMEOUT_MS;
			this.#inFlightKeys.clear();
		});
		pi.on("before_agent_start", (event) => {
			const runs = this.#unsubscribeFromTurnEnd && event.messageType === "user" ? this.#getUnsentRuns() : [];
			if (runs.length > 0) pi.sendMessage(this.#createResultMessage(runs), { triggerTurn: false });
		});
		pi.on("agent_start", () => {
			this.#deferUntil = 0;
			this.#isSettled = false;
			// A retry also emits `agent_start`, with no prompt or `turn_end` before it.
			const runs = this.#unsubscribeFromTurnEnd ? this.#getUnsentRuns() : [];
			if (runs.length === 0) return;
			for (const { key } of runs) this.#inFlightKeys.add(key);
			pi.sendMessage(this.#createResultMessage(runs), { deliverAs: "steer" });
		});
		pi.on("message_end", (event) => this.#deduplicateMessage(event));
		pi.on("agent_settled", ({ aborted }) => this.#onAgentSettled(aborted, ctx));
		pi.on("session_tree", () => {
			this.wakePolicy.suppressWakeUps(this.getUndeliveredRuns());
			this.#inFlightKeys.clear();
			this.#schedule(0);
		});
		this.#deliver();
	}

	disconnect(): void {
		this.wakePolicy.disconnect();
		clearTimeout(this.#timer);
		this.#timer = undefined;
		this.#parent = undefined;
		this.#unsubscribeFromTurnEnd = undefined;
	}

	getUndeliveredRuns(runs = this.#supervisor.listRuns()): Run[] {
		return this.#parent
			? findUndeliveredRuns(runs, this.#parent.ctx.sessionManager)
			: runs.filter((run) => !isActive(run));
	}

	#listBackgroundRuns(): Run[] {
		return this.#supervisor.listActiveRuns().filter((run) => run.progress.background);
	}

	/** How long to wait for more results before a wake-up. */
	#getBatchDelayMs(): number {
		if (!this.#batch || this.#listBackgroundRuns().length === 0) return 0;
		const { startedAt, extendedAt } = this.#batch;
		return Math.max(0, Math.min(extendedAt + BATCH_WINDOW_MS, startedAt + MAX_BATCH_DELAY_MS) - performance.now());
	}

	#shouldBlockExit(): boolean {
		return this.#parent !== undefined && exitsWhenSettled(this.#parent.ctx) && this.#listBackgroundRuns().length > 0;
	}

	#waitForBackgroundRuns(): Promise<unknown> {
		return Promise.all(this.#listBackgroundRuns().map(({ key }) => this.#supervisor.waitForEnd(key)));
	}

	// A `turn_end` handler costs Pi a copy of the session on every turn, so it exists only while a result is due.
	#subscribeToTurnEnd(): void {
		this.#unsubscribeFromTurnEnd ??= this.#parent?.pi.on("turn_end", (event, ctx) => this.#onTurnEnd(event, ctx));
	}

	#schedule(delayMs: number): void {
		if (delayMs === 0) setImmediate(() => this.#deliver());
		else if (this.#parent) this.#timer ??= setTimeout(() => this.#deliver(), delayMs);
	}

	#deliver(): void {
		clearTimeout(this.#timer);
		this.#timer = undefined;
		if (!this.#parent) return;
		const { pi, ctx } = this.#parent;
		if (!ctx.isIdle() || !this.#isSettled) {
			this.#subscribeToTurnEnd();
			// During a turn, `turn_end` or `agent_settled` triggers the next attempt.
			if (!ctx.signal) this.#schedule(POLL_INTERVAL_MS);
			return;
		}
		const batchDelayMs = this.#getBatchDelayMs();
		if (batchDelayMs > 0) {
			this.#schedule(batchDelayMs);
			return;
		}
		this.#batch = undefined;
		const runs = this.#getUnsentRuns();
		if (runs.length > 0) {
			const triggerTurn = runs.some((run) => this.wakePolicy.shouldTriggerTurn(run));
			if (triggerTurn && Date.now() < this.#deferUntil) this.#schedule(POLL_INTERVAL_MS);
			else {
				if (triggerTurn) for (const { key } of runs) this.#inFlightKeys.add(key);
				pi.sendMessage(this.#createResultMessage(runs), { triggerTurn });
			}
		}
		if (runs.length > 0 || this.#inFlightKeys.size > 0 || this.#shouldBlockExit()) {
			this.#subscribeToTurnEnd();
			return;
		}
		this.#unsubscribeFromTurnEnd?.();
		this.#unsubscribeFromTurnEnd = undefined;
	}

	async #onTurnEnd({ entries, toolResults, outcome }: TurnEndEvent, ctx: ExtensionContext) {
		const { signal } = ctx;
		if (outcome !== "completed") return undefined;
		// No request would follow this turn, so an incomplete batch waits for the wake-up after `agent_settled`.
		const isLastTurn = toolResults.length === 0 && !ctx.hasPendingMessages();
		if (isLastTurn && !exitsWhenSettled(ctx) && this.#getBatchDelayMs() > 0) return undefined;
		if (exitsWhenSettled(ctx) && toolResults.length === 0) await raceWithAbort(this.#waitForBackgroundRuns(), signal);
		this.#batch = undefined;
		const runs = signal?.aborted || !this.#parent ? [] : this.#getUnsentRuns();
		if (runs.length === 0) return undefined;
		const resultMessage = { type: "custom_message" as const, ...this.#createResultMessage(runs) };
		return {
			entries: [...entries, resultMessage],
			...(runs.some((run) => this.wakePolicy.shouldTriggerTurn(run)) && { continue: true }),
		};
	}

	async #onAgentSettled(aborted: boolean, ctx: ExtensionContext): Promise<void> {
		this.#isSettled = true;
		if (!this.#unsubscribeFromTurnEnd) return;
		if (aborted) {
			// Escape empties Pi's queue. A compaction that caused the abort starts only after all handlers have run.
			this.#inFlightKeys.clear();
			return this.#schedule(POLL_INTERVAL_MS);
		}
		if (!exitsWhenSettled(ctx)) return this.#schedule(0);
		// The last request failed, or a tool ended the run. Pi awaits this handler, and a turn that starts in it.
		this.#deferUntil = Infinity;
		await this.#waitForBackgroundRuns();
		this.#deferUntil = 0;
		this.#deliver();
	}

	/** Pi can defer a wake-up until a whole prompt has run, and that prompt may deliver the same results. */
	#deduplicateMessage({ message }: MessageEndEvent) {
		if (message.role !== "custom" || message.customType !== RESULT_MESSAGE_TYPE) return undefined;
		const sent = (message.details as ResultMessageDetails).runs.map(({ key }) => this.#supervisor.getRun(key));
		const undelivered = this.getUndeliveredRuns(sent);
		if (undelivered.length === sent.length) return undefined;
		const resultMessage = this.#createResultMessage(undelivered);
		return { message: { ...message, ...resultMessage, content: resultMessage.content || "No new subagent results." } };
	}

	#getUnsentRuns(): Run[] {
		const undelivered = this.getUndeliveredRuns();
		const keys = new Set(undelivered.map(({ key }) => key));
		for (const key of this.#inFlightKeys) if (!keys.has(key)) this.#inFlightKeys.delete(key);
		return undelivered.filter(({ key }) => !this.#inFlightKeys.has(key));
	}

	#createResultMessage(runs: readonly Run[]) {
		const details: ResultMessageDetails = {
			runs: runs.map((run) => ({
				key: run.key,
				task: truncateToLine(run.plan.task, 500),
				result: createRunResult(run, Date.now()),
			})),
		};
		return { customType: RESULT_MESSAGE_TYPE, content: runs.map(formatResult).join("\n\n"), display: true, details };
	}
}

function exitsWhenSettled({ mode }: ExtensionContext): boolean {
	return mode === "print" || mode === "json";
}
