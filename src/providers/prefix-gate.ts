const MAX_WAIT_MS = 5000;

/** The start of a request that siblings have in common, and how long the provider caches it. */
export interface CachePrefix {
	readonly key: string;
	readonly ttlMs: number;
}

export interface PrefixTicket {
	/** Set if another request is writing the prefix. Resolves when this one may be sent. */
	readonly ready?: Promise<void>;
	/** Call it when the response begins, and when the request ends in any way. */
	release(hasResponseBegun: boolean): void;
}

/** A cache entry is readable once its response has begun, so requests that share a cold prefix wait for the first. */
export class PrefixGate {
	readonly #expiryByKey = new Map<string, number>();
	readonly #pendingWrites = new Map<string, Promise<void>>();

	enter({ key, ttlMs }: CachePrefix): PrefixTicket {
		const now = performance.now();
		for (const [otherKey, expiresAt] of this.#expiryByKey) if (expiresAt <= now) this.#expiryByKey.delete(otherKey);
		const isCold = !this.#expiryByKey.has(key);
		const ready = isCold ? this.#pendingWrites.get(key) : undefined;
		const endWrite = isCold && !ready ? this.#beginWrite(key) : undefined;
		return {
			ready,
			release: (hasResponseBegun) => {
				if (hasResponseBegun) this.#expiryByKey.set(key, performance.now() + ttlMs);
				endWrite?.();
			},
		};
	}

	#beginWrite(key: string): () => void {
		const { promise, resolve } = Promise.withResolvers<void>();
		const timer = setTimeout(resolve, MAX_WAIT_MS);
		this.#pendingWrites.set(key, promise);
		return () => {
			if (this.#pendingWrites.get(key) === promise) this.#pendingWrites.delete(key);
			clearTimeout(timer);
			resolve();
		};
	}
}
