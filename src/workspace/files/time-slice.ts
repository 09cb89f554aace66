import { setImmediate } from "node:timers/promises";

/** The time that all loops together may use in one iteration of the event loop. */
const SLICE_MS = 6;
let activeLoopCount = 0;

/**
 * Calls `visit` for each item, including items appended meanwhile, and yields to the event loop between time slices.
 * On small files, synchronous calls take about half the CPU time of the thread pool's.
 */
export async function forEachSliced<Item>(
	items: Iterable<Item>,
	signal: AbortSignal | undefined,
	visit: (item: Item) => unknown,
): Promise<void> {
	activeLoopCount++;
	try {
		let startedAt = performance.now();
		for (const item of items) {
			signal?.throwIfAborted();
			await visit(item);
			if (performance.now() - startedAt < SLICE_MS / activeLoopCount) continue;
			await setImmediate();
			startedAt = performance.now();
		}
	} finally {
		activeLoopCount--;
	}
}
