import { performance } from "node:perf_hooks";

/** Settles like `promise`, or resolves to undefined as soon as `signal` aborts. */
export function raceWithAbort<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T | undefined> {
	if (!signal) return promise;
	return new Promise((resolve, reject) => {
		const onAbort = () => resolve(undefined);
		if (signal.aborted) onAbort();
		signal.addEventListener("abort", onAbort, { once: true });
		promise.then(resolve, reject).finally(() => signal.removeEventListener("abort", onAbort));
	});
}

/** Settles like `promise`, or rejects after `timeoutMs`. It does not cancel the operation. */
export async function withTimeout<T>(timeoutMs: number, promise: Promise<T>): Promise<T> {
	const timeout = Promise.withResolvers<never>();
	const timer = setTimeout(() => timeout.reject(new Error(`timed out after ${timeoutMs} ms`)), timeoutMs);
	return Promise.race([promise, timeout.promise]).finally(() => clearTimeout(timer));
}

/** Runs tasks one at a time, in order of arrival. */
export function createMutex(): <T>(task: () => Promise<T>) => Promise<T> {
	let tail: Promise<unknown> = Promise.resolve();
	return (task) => {
		const result = tail.then(task);
		tail = result.catch(() => {});
		return result;
	};
}

/** Calls `load` on first use and caches its result. A rejection is not cached. */
export function memoizeAsync<T>(load: () => Promise<T>): () => Promise<T> {
	let loading: Promise<T> | undefined;
	return () => {
		loading ??= load().catch((error) => {
			loading = undefined;
			throw error;
		});
		return loading;
	};
}

const runImportExclusively = createMutex();
const lazyImports: (() => Promise<unknown>)[] = [];

/** Imports a module on first use. Pi's loader hands a half-evaluated module to imports that overlap. */
export function createLazyImport<T>(load: () => Promise<T>): () => Promise<T> {
	const importModule = memoizeAsync(() => runImportExclusively(load));
	lazyImports.push(importModule);
	return importModule;
}

/** Performs every lazy import, also those of the modules that this loads. A failure recurs at first use. */
export async function preloadLazyImports(): Promise<void> {
	for (const importModule of lazyImports) await importModule().catch(() => {});
}

/** Resolves once the event loop has been idle, or after `maxWaitMs`. */
export async function waitForIdleEventLoop(maxWaitMs: number): Promise<void> {
	const deadline = performance.now() + maxWaitMs;
	const before = performance.eventLoopUtilization();
	do await new Promise((resolve) => setTimeout(resolve, 1));
	while (performance.eventLoopUtilization(before).utilization === 1 && performance.now() < deadline);
}
