import type { ProviderWaitReason } from "../runs/run.ts";
import { PrefixGate } from "./prefix-gate.ts";
import { RateLimiter, type RequestOutcome } from "./rate-limiter.ts";

/** About as long as Pi's default retries take. A child with a fallback model does not wait out a longer delay. */
const MAX_DELAY_WITH_FALLBACK_MS = 15_000;
/** After more rejections a request goes to the back of the queue, so that it cannot starve the others. */
const MAX_PRIORITY_ATTEMPTS = 2;
const MAX_TIMER_MS = 60_000;

export interface QueuedRequest {
	readonly model: string;
	/** The provider's `providerConcurrency`. */
	readonly maxConcurrency?: number;
	readonly stallMs: number;
	/** When the child first tried to send it, on the clock of `performance.now()`. */
	readonly firstAttemptAt: number;
	/** How often the provider has rejected it. */
	readonly attempt: number;
	readonly isCacheRefresh?: boolean;
	readonly hasFallback: boolean;
	/** Removes the request from the queue. */
	readonly signal: AbortSignal;
	/** Called once if the request cannot start at once. */
	onWait(reason: ProviderWaitReason): void;
}

/** The right to send one request, or the reason why it must not be sent. */
export type Admission = { release(outcome: RequestOutcome): void } | { readonly error: string };

type Waiter = QueuedRequest & { settle(admission: Admission): void };

/** Queues all children's requests to one provider, first in, first out. Before a rejection it adds no delay. */
export class ProviderScheduler {
	readonly prefixGate = new PrefixGate();
	readonly #limiter = new RateLimiter();
	#queue: Waiter[] = [];
	#timer: NodeJS.Timeout | undefined;

	acquire(request: QueuedRequest): Promise<Admission> {
		const { promise, resolve } = Promise.withResolvers<Admission>();
		const cancel = () => {
			waiter.settle({ error: "Request was aborted" });
			this.#admitWaiters();
		};
		const waiter: Waiter = {
			...request,
			settle: (admission) => {
				request.signal.removeEventListener("abort", cancel);
				this.#queue = this.#queue.filter((other) => other !== waiter);
				resolve(admission);
			},
		};
		const index = hasPriority(request) ? this.#queue.findLastIndex(hasPriority) + 1 : this.#queue.length;
		this.#queue.splice(index, 0, waiter);
		request.signal.addEventListener("abort", cancel);
		if (request.signal.aborted) cancel();
		else this.#admitWaiters();
		const isRateLimited = !this.#isAtHardLimit(waiter) || this.#limiter.getBlock(request.model, performance.now());
		if (this.#queue.includes(waiter)) request.onWait(isRateLimited ? "rateLimit" : "providerConcurrency");
		return promise;
	}

	#isAtHardLimit({ maxConcurrency = Number.POSITIVE_INFINITY }: Waiter): boolean {
		return this.#limiter.inFlightCount >= maxConcurrency;
	}

	/** Starts or fails each waiter whose time has come, and sets the timer for the next. */
	#admitWaiters(): void {
		const now = performance.now();
		let wakeAt = Number.POSITIVE_INFINITY;
		let isQueueHeld = false;
		for (const waiter of this.#queue) {
			const block = this.#limiter.getBlock(waiter.model, now);
			if (block) {
				const failAt = this.#getFailureTime(waiter, block.until, now);
				if (now >= failAt) waiter.settle({ error: block.error });
				else wakeAt = Math.min(wakeAt, block.until, failAt);
			} else if (!isQueueHeld) {
				const startAt = this.#isAtHardLimit(waiter) ? Number.POSITIVE_INFINITY : this.#limiter.getNextStartTime();
				isQueueHeld = now < startAt;
				if (isQueueHeld) wakeAt = Math.min(wakeAt, startAt);
				else this.#start(waiter, now);
			}
		}
		clearTimeout(this.#timer);
		if (this.#queue.length > 0)
			this.#timer = setTimeout(() => this.#admitWaiters(), Math.min(Math.ceil(wakeAt - now), MAX_TIMER_MS));
	}

	#getFailureTime({ hasFallback, firstAttemptAt, stallMs }: Waiter, blockedUntil: number, now: number): number {
		if (hasFallback && blockedUntil - now > MAX_DELAY_WITH_FALLBACK_MS) return now;
		// A request in flight may be a long reply, which counts as service.
		if (this.#limiter.inFlightCount > 0) return Number.POSITIVE_INFINITY;
		return Math.max(firstAttemptAt, this.#limiter.lastServedAt) + stallMs;
	}

	#start({ model, stallMs, settle }: Waiter, startedAt: number): void {
		this.#limiter.recordStart(startedAt);
		settle({
			release: (outcome) => {
				this.#limiter.recordEnd({ model, startedAt, stallMs }, outcome, performance.now());
				this.#admitWaiters();
			},
		});
	}
}

/** A retry has already waited its turn, and a late refresh would find its cache entry expired. */
function hasPriority({ attempt, isCacheRefresh = false }: QueuedRequest): boolean {
	return isCacheRefresh || (attempt > 0 && attempt <= MAX_PRIORITY_ATTEMPTS);
}
