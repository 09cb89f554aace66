// Children and a provider in simulated time. The caller installs fake timers.
import { vi } from "vitest";
import { ProviderScheduler } from "../../src/providers/scheduler.ts";

export const REJECTION = { error: "429 Too many requests" };
const sleep = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));

/** Rejects a request beyond `requestsPerSecond`, counted over a sliding second. */
export function createRateLimit(requestsPerSecond, retryAfterMs) {
	const startTimes = [];
	return ({ now }) => {
		if (now - (startTimes.at(-requestsPerSecond) ?? -1000) < 1000) return { ...REJECTION, retryAfterMs };
		startTimes.push(now);
	};
}

/** Starts children that each send `requestCount` requests. `getRejection` plays the provider's limit. */
export function startChildren({
	getRejection = () => undefined,
	childCount = 8,
	requestCount = 3,
	replyMs = 400,
	scheduler = new ProviderScheduler(),
	...requestOptions
}) {
	const startedAt = performance.now();
	const getTime = () => performance.now() - startedAt;
	const statistics = { rejectionCount: 0, peakInFlightCount: 0, longestWaitMs: 0, waitReasons: new Set(), sentAt: [] };
	let inFlightCount = 0;
	async function sendRequest(childIndex) {
		const firstAttemptAt = performance.now();
		for (let attempt = 0; ; attempt++) {
			const admission = await scheduler.acquire({
				...{ model: "main", stallMs: 300_000, firstAttemptAt, attempt, signal: new AbortController().signal },
				onWait: (reason) => statistics.waitReasons.add(reason),
				...requestOptions,
			});
			if (admission.error) return admission.error;
			statistics.sentAt.push(getTime());
			const rejection = getRejection({ now: getTime(), inFlightCount, childIndex });
			if (rejection) statistics.rejectionCount++;
			else {
				statistics.peakInFlightCount = Math.max(statistics.peakInFlightCount, ++inFlightCount);
				statistics.longestWaitMs = Math.max(statistics.longestWaitMs, performance.now() - firstAttemptAt);
			}
			await sleep(rejection ? 10 : replyMs);
			if (!rejection) inFlightCount--;
			admission.release(rejection ?? "served");
			if (!rejection) return undefined;
		}
	}
	async function runChild(_, childIndex) {
		let error;
		for (let index = 0; index < requestCount && !error; index++) error = await sendRequest(childIndex);
		return { error, endedAt: getTime() };
	}
	return Promise.all(Array.from({ length: childCount }, runChild)).then((children) => ({
		...statistics,
		children,
		errors: children.flatMap(({ error }) => error ?? []),
		durationMs: Math.max(...children.map(({ endedAt }) => endedAt)),
	}));
}

export async function simulateChildren(options) {
	const result = startChildren(options);
	await vi.runAllTimersAsync();
	return result;
}
