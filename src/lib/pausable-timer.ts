const MAX_TIMEOUT_MS = 2 ** 31 - 1;

/** Accumulates time while it is running, and calls `onExpiry` when that reaches `limitMs`. */
export class PausableTimer {
	#accumulatedMs: number;
	#resumedAt: number | undefined;
	#timer: NodeJS.Timeout | undefined;
	readonly #limitMs: number;
	readonly #onExpiry: () => void;

	constructor(limitMs: number, onExpiry: () => void, elapsedMs = 0) {
		this.#accumulatedMs = elapsedMs;
		this.#limitMs = limitMs;
		this.#onExpiry = onExpiry;
	}

	get elapsedMs(): number {
		return this.#accumulatedMs + (this.#resumedAt === undefined ? 0 : performance.now() - this.#resumedAt);
	}

	setRunning(isRunning: boolean): void {
		if (isRunning === (this.#resumedAt !== undefined)) return;
		this.#accumulatedMs = this.elapsedMs;
		this.#resumedAt = isRunning ? performance.now() : undefined;
		clearTimeout(this.#timer);
		if (isRunning) this.#schedule();
	}

	/** Does not reschedule the timeout, so it is cheap enough to call for every token. */
	reset(): void {
		this.#accumulatedMs = 0;
		if (this.#resumedAt !== undefined) this.#resumedAt = performance.now();
	}

	#schedule(): void {
		const check = () => (this.elapsedMs >= this.#limitMs ? this.#onExpiry() : this.#schedule());
		this.#timer = setTimeout(check, Math.min(Math.max(this.#limitMs - this.elapsedMs, 1), MAX_TIMEOUT_MS));
	}
}
