import * as fc from "fast-check";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { PrefixGate } from "../../src/providers/prefix-gate.ts";
import { ProviderScheduler } from "../../src/providers/scheduler.ts";
import { createRateLimit, REJECTION, simulateChildren, startChildren } from "../support/provider-simulation.mjs";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const createConcurrencyLimit =
	(limit) =>
	({ inFlightCount }) =>
		inFlightCount >= limit ? REJECTION : undefined;
const createOutage =
	(durationMs, retryAfterMs) =>
	({ now }) =>
		now < durationMs ? { ...REJECTION, retryAfterMs } : undefined;

test("before the first rejection no request waits", async () => {
	const result = await simulateChildren({ childCount: 64 });
	expect(result).toMatchObject({ durationMs: 1200, longestWaitMs: 0, peakInFlightCount: 64, waitReasons: new Set() });
});

test.each([undefined, 1000])("96 requests pass a limit of two a second (retryAfterMs: %s)", async (retryAfterMs) => {
	const result = await simulateChildren({ getRejection: createRateLimit(2, retryAfterMs), requestCount: 12 });
	expect(result).toMatchObject({ errors: [], waitReasons: new Set(["rateLimit"]) });
	expect(result.durationMs).toBeLessThan(48_000 * 1.5);
	expect(result.rejectionCount).toBeLessThan(25);
});

test("a limit on concurrency is learned and used", async () => {
	const result = await simulateChildren({ getRejection: createConcurrencyLimit(4), requestCount: 10, replyMs: 5000 });
	expect(result.errors).toEqual([]);
	expect(result.durationMs).toBeLessThan(100_000 * 1.3);
});

test("successes raise the concurrency again", async () => {
	const result = await simulateChildren({ getRejection: createOutage(1), requestCount: 10, replyMs: 5000 });
	expect(result.peakInFlightCount).toBe(8);
});

test("no request is sent during a stated retry delay", async () => {
	const { sentAt } = await simulateChildren({ getRejection: createOutage(1, 30_000) });
	expect(sentAt.filter((time) => time > 0 && time < 30_000)).toEqual([]);
});

test("an outage shorter than stallMs fails no child, and the rate recovers", async () => {
	const result = await simulateChildren({ getRejection: createOutage(240_000) });
	expect(result.errors).toEqual([]);
	expect(result.rejectionCount).toBeLessThan(50);
	expect(result.durationMs).toBeLessThan(240_000 + 20_000);
});

test.each([undefined, 3_600_000])("a longer outage fails all children at stallMs (retryAfterMs: %s)", async (delay) => {
	const { children } = await simulateChildren({ getRejection: createOutage(Infinity, delay), childCount: 32 });
	for (const { error, endedAt } of children)
		expect([error, Math.floor(endedAt / 100)]).toEqual([REJECTION.error, 3000]);
});

test("a child waits beyond stallMs while the provider serves others", async () => {
	const options = { getRejection: createConcurrencyLimit(1), requestCount: 1, replyMs: 20_000, stallMs: 5000 };
	expect((await simulateChildren(options)).errors).toEqual([]);
});

test("a request that is always rejected does not starve the others", async () => {
	const result = await simulateChildren({
		getRejection: ({ childIndex }) => (childIndex === 0 ? REJECTION : undefined),
	});
	expect(result.errors).toHaveLength(1);
	expect(Math.max(...result.children.slice(1).map(({ endedAt }) => endedAt))).toBeLessThan(60_000);
});

test("one provider's outage does not delay another", async () => {
	void startChildren({ getRejection: createOutage(Infinity) });
	expect((await simulateChildren({})).longestWaitMs).toBe(0);
});

test("a long retry delay sends a child to its fallback model, which it does not block", async () => {
	const options = { scheduler: new ProviderScheduler(), childCount: 1, requestCount: 1 };
	const blocked = await simulateChildren({ ...options, getRejection: createOutage(1, 3_600_000), hasFallback: true });
	expect(blocked).toMatchObject({ errors: [REJECTION.error], durationMs: 10 });
	expect((await simulateChildren({ ...options, model: "fallback" })).longestWaitMs).toBeLessThan(1000);
});

test("an aborted request leaves the queue and no timer", async () => {
	const scheduler = new ProviderScheduler();
	const controller = new AbortController();
	const request = { model: "main", maxConcurrency: 1, attempt: 0, signal: controller.signal, onWait() {} };
	await scheduler.acquire(request);
	const queued = scheduler.acquire(request);
	controller.abort();
	expect(await queued).toHaveProperty("error");
	expect(vi.getTimerCount()).toBe(0);
});

test("under any limits every child finishes, and maxConcurrency holds", async () => {
	const count = (max) => fc.integer({ min: 1, max });
	await fc.assert(
		fc.asyncProperty(count(12), count(5), count(5), count(6), async (childCount, rate, limit, maxConcurrency) => {
			const [checkRate, checkConcurrency] = [createRateLimit(rate), createConcurrencyLimit(limit)];
			const getRejection = (request) => checkConcurrency(request) ?? checkRate(request);
			const result = await simulateChildren({ getRejection, childCount, maxConcurrency, stallMs: 5000 });
			expect(result.errors).toEqual([]);
			expect(result.peakInFlightCount).toBeLessThanOrEqual(maxConcurrency);
			expect(result.longestWaitMs).toBeLessThan(childCount * 5000);
		}),
		{ numRuns: 25 },
	);
});

const PREFIX = { key: "a", ttlMs: 300_000 };

test.each([
	["its response begins", (first) => first.release(true)],
	["it fails", (first) => first.release(false)],
	["5 s have passed", () => vi.advanceTimersByTime(5000)],
])("requests with a cold prefix wait for the first until %s", async (_, endWait) => {
	const gate = new PrefixGate();
	const first = gate.enter(PREFIX);
	const onReady = vi.fn();
	for (const ticket of [gate.enter(PREFIX), gate.enter(PREFIX)]) ticket.ready.then(onReady);
	await vi.advanceTimersByTimeAsync(4999);
	expect([first.ready, onReady.mock.calls]).toEqual([undefined, []]);
	endWait(first);
	await vi.advanceTimersByTimeAsync(0);
	expect(onReady).toHaveBeenCalledTimes(2);
});

test("a warm prefix or another prefix holds no request, until the entry expires", () => {
	const gate = new PrefixGate();
	const isSecondHeld = (key) => [gate.enter(PREFIX), gate.enter({ ...PREFIX, key })][1].ready !== undefined;
	gate.enter(PREFIX).release(true);
	expect(isSecondHeld("a")).toBe(false);
	vi.advanceTimersByTime(PREFIX.ttlMs);
	expect([isSecondHeld("b"), isSecondHeld("a")]).toEqual([false, true]);
});
