const MIN_INTERVAL_MS = 20;
const FIRST_INTERVAL_MS = 200;
/** An overloaded provider rejects at any rate. Below 50 requests a minute, the backoff does the pacing. */
const MAX_INTERVAL_MS = 1200;
const INTERVAL_GROWTH = 1.5;
const INTERVAL_DECAY = 0.97;
const CONCURRENCY_STEP = 0.5;
const FIRST_BACKOFF_MS = 200;
const MAX_BACKOFF_MS = 10_000;
const BACKOFF_GROWTH = 1.5;
/** Providers count by the minute, so an older limit is out of date. */
const LIMIT_LIFETIME_MS = 120_000;

/** A 429, 503 or 529. */
export interface Rejection {
	readonly error: string;
	readonly retryAfterMs?: number;
}

export type RequestOutcome = "served" | "failed" | Rejection;

/** Providers limit each model separately, so a fallback model is not blocked by the one that it replaces. */
export interface ModelBlock {
	readonly until: number;
	/** The last rejection's message. */
	readonly error: string;
	/** Rejections since the model last served a request. Those of one burst count once. */
	readonly rejectionCount: number;
}

/** Learns one provider's limits from its responses. It has no clock or timer: each call passes the time. */
export class RateLimiter {
	inFlightCount = 0;
	lastServedAt = Number.NEGATIVE_INFINITY;
	readonly #blocks = new Map<string, ModelBlock>();
	#intervalMs = 0;
	#concurrency = Number.POSITIVE_INFINITY;
	#lastStartedAt = Number.NEGATIVE_INFINITY;
	#lastLoweredAt = Number.NEGATIVE_INFINITY;

	getBlock(model: string, now: number): ModelBlock | undefined {
		const block = this.#blocks.get(model);
		return block && now < block.until ? block : undefined;
	}

	/** The earliest time at which the learned rate and concurrency allow a request. */
	getNextStartTime(): number {
		const expiresAt = this.#lastLoweredAt + LIMIT_LIFETIME_MS;
		return this.inFlightCount + 1 > this.#concurrency ? expiresAt : this.#lastStartedAt + this.#intervalMs;
	}

	recordStart(now: number): void {
		if (now >= this.#lastLoweredAt + LIMIT_LIFETIME_MS) {
			this.#intervalMs = 0;
			this.#concurrency = Number.POSITIVE_INFINITY;
		}
		this.inFlightCount++;
		this.#lastStartedAt = now;
	}

	recordEnd(
		request: { model: string; startedAt: number; stallMs: number },
		outcome: RequestOutcome,
		now: number,
	): void {
		this.inFlightCount--;
		if (outcome === "failed") return;
		if (outcome === "served") this.#raiseLimits(request.model, now);
		else this.#lowerLimits(request, outcome, now);
	}

	#raiseLimits(model: string, now: number): void {
		const block = this.#blocks.get(model);
		if (block) this.#blocks.set(model, { ...block, rejectionCount: 0 });
		this.lastServedAt = now;
		this.#concurrency += CONCURRENCY_STEP;
		this.#intervalMs = this.#intervalMs < MIN_INTERVAL_MS ? 0 : this.#intervalMs * INTERVAL_DECAY;
	}

	#lowerLimits(
		{ model, startedAt, stallMs }: Parameters<RateLimiter["recordEnd"]>[0],
		{ error, retryAfterMs = 0 }: Rejection,
		now: number,
	): void {
		const { until = now, rejectionCount = 0 } = this.#blocks.get(model) ?? {};
		// A request that started before the limits were last lowered must not lower the rate again.
		const isNewBurst = startedAt > this.#lastLoweredAt;
		if (isNewBurst) this.#lastLoweredAt = now;
		// In an outage only the backoff grows, so that the rate is still usable afterwards.
		if (isNewBurst && rejectionCount === 0)
			this.#intervalMs = Math.min(Math.max(this.#intervalMs * INTERVAL_GROWTH, FIRST_INTERVAL_MS), MAX_INTERVAL_MS);
		this.#concurrency = Math.max(1, Math.min(this.#concurrency, this.inFlightCount));
		const backoffMs = Math.min(FIRST_BACKOFF_MS * BACKOFF_GROWTH ** rejectionCount, MAX_BACKOFF_MS, stallMs / 5);
		this.#blocks.set(model, {
			until: Math.max(until, now + Math.max(retryAfterMs, backoffMs)),
			error,
			rejectionCount: rejectionCount + Number(isNewBurst),
		});
	}
}
