import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { ResultDispatcher } from "../../src/delivery/result-dispatcher.ts";
import { isActive } from "../../src/runs/run.ts";
import { createTestRun, endRun } from "../support/factories.mjs";

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

/** An idle parent with `runCount` active background runs. It saves each message that it receives. */
function createParentSession(runCount) {
	const runs = Array.from({ length: runCount }, (_, index) => createTestRun(`child${index}`, { background: true }));
	const entries = [];
	const handlers = new Map();
	const listeners = [];
	const dispatcher = new ResultDispatcher({
		subscribe: (listener) => listeners.push(listener),
		listRuns: () => runs,
		listActiveRuns: () => runs.filter(isActive),
	});
	const pi = {
		on(type, handler) {
			handlers.set(type, handler);
			return () => handlers.delete(type);
		},
		sendMessage: (message) => entries.push({ type: "custom_message", ...message }),
	};
	const ctx = {
		mode: "rpc",
		isIdle: () => true,
		hasPendingMessages: () => false,
		sessionManager: { getSessionId: () => "parent", getBranch: () => entries, getEntries: () => entries },
	};
	dispatcher.connect(pi, ctx);
	return {
		endNextRun() {
			const index = runs.findIndex(isActive);
			runs[index] = endRun(runs[index]);
			for (const listener of listeners) listener(runs[index], { type: "ended" });
		},
		endTurn: (toolResults) => handlers.get("turn_end")({ entries: [], toolResults, outcome: "completed" }, ctx),
		listBatchSizes: () => entries.map(({ details }) => details.runs.length),
	};
}

test.each([
	["share a wake-up", 5, [5]],
	["delay a wake-up by at most one second", 15, [12, 3]],
])("results that end 90 ms apart %s", (_, resultCount, expectedSizes) => {
	const parent = createParentSession(resultCount + 1);
	for (let index = 0; index < resultCount; index++) {
		parent.endNextRun();
		vi.advanceTimersByTime(90);
	}
	vi.runAllTimers();
	expect(parent.listBatchSizes()).toEqual(expectedSizes);
});

test("the last active run's result is delivered without a delay", () => {
	const parent = createParentSession(2);
	parent.endNextRun();
	parent.endNextRun();
	vi.advanceTimersByTime(1);
	expect(parent.listBatchSizes()).toEqual([2]);
});

test("an incomplete batch does not continue a turn that has no tool results", async () => {
	const parent = createParentSession(2);
	parent.endNextRun();
	expect(await parent.endTurn([])).toBeUndefined();
	vi.runAllTimers();
	expect(parent.listBatchSizes()).toEqual([1]);
});

test("an incomplete batch joins the request that follows a tool result", async () => {
	const parent = createParentSession(2);
	parent.endNextRun();
	expect((await parent.endTurn([{ role: "toolResult" }])).entries).toHaveLength(1);
});
