import { setTimeout as delay, setImmediate as yieldToEventLoop } from "node:timers/promises";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { getStatus } from "../../src/runs/run.ts";
import { Supervisor } from "../../src/runs/supervisor.ts";
import { createTestRun, createUsageEvent } from "../support/factories.mjs";

const COMPLETED_EVENT = { type: "closed", cause: { status: "completed" } };
const { runTree: runTreeArbitrary } = fc.letrec((tie) => ({
	runTree: fc.record({
		durationMs: fc.nat(2),
		outcome: fc.constantFrom("complete", "throw", "return", "stop"),
		process: fc.boolean(),
		children: fc.oneof({ maxDepth: 2 }, fc.constant([]), fc.array(tie("runTree"), { maxLength: 3 })),
	}),
}));

/** Executes `rootSpecs` and their descendants. `concurrencySamples` lists the executing specs at each start. */
async function executeRunTrees(maxConcurrent, rootSpecs) {
	const supervisor = new Supervisor(expect.unreachable);
	const executingSpecs = new Set();
	const concurrencySamples = [];
	const endedRuns = [];
	supervisor.setMaxConcurrent(maxConcurrent);
	supervisor.subscribe((run, { type }) => type === "ended" && endedRuns.push(run));
	const executeTree = ({ ...spec }, parent) => {
		const run = createTestRun(`r${supervisor.listRuns().length}`, { parent, process: spec.process });
		supervisor.enqueue(run, async (context) => {
			concurrencySamples.push([...executingSpecs.add(spec)]);
			if (spec.durationMs > 0) await delay(spec.durationMs);
			executingSpecs.delete(spec);
			context.dispatch(createUsageEvent(1));
			if (!context.signal.aborted) await Promise.all(spec.children.map((child) => executeTree(child, run.key)));
			if (spec.outcome === "throw") throw new Error("The run function failed.");
			if (spec.outcome === "complete") context.dispatch(COMPLETED_EVENT);
		});
		if (spec.outcome === "stop") setImmediate(() => supervisor.stop(run.key, { status: "stopped" }));
		return supervisor.waitForEnd(run.key);
	};
	const rootRuns = await Promise.all(rootSpecs.map((spec) => executeTree(spec)));
	return { maxConcurrent, concurrencySamples, endedRuns, rootRuns, allRuns: supervisor.listRuns() };
}

function assertForRunTrees(assertResult) {
	const rootSpecsArbitrary = fc.array(runTreeArbitrary, { minLength: 1, maxLength: 5 });
	return fc.assert(
		fc.asyncProperty(fc.integer({ min: 1, max: 3 }), rootSpecsArbitrary, async (maxConcurrent, rootSpecs) => {
			assertResult(await executeRunTrees(maxConcurrent, rootSpecs));
		}),
		{ numRuns: 30 },
	);
}

test("at most maxConcurrent runs execute at once, and a process writer executes alone", () =>
	assertForRunTrees(({ maxConcurrent, concurrencySamples }) => {
		for (const specs of concurrencySamples) {
			expect(specs.length).toBeLessThanOrEqual(specs.some((spec) => spec.process) ? 1 : maxConcurrent);
		}
	}));

test("each run ends exactly once, and before its parent", () =>
	assertForRunTrees(({ endedRuns, allRuns }) => {
		const endedKeys = endedRuns.map(({ key }) => key);
		expect(endedKeys.toSorted()).toEqual(allRuns.map(({ key }) => key).toSorted());
		for (const { key, parent } of endedRuns) {
			if (parent) expect(endedKeys.indexOf(key)).toBeLessThan(endedKeys.indexOf(parent));
		}
	}));

test("the root runs account for the cost of all descendants", () =>
	assertForRunTrees(({ rootRuns, concurrencySamples }) => {
		const totalCost = rootRuns.reduce((sum, { progress }) => sum + progress.cost + progress.descendantsCost, 0);
		expect(totalCost).toBe(concurrencySamples.length);
	}));

test("queued runs start concurrently even if the event loop is never idle", async () => {
	const supervisor = new Supervisor(expect.unreachable);
	const runs = ["a", "b", "c"].map((id) => createTestRun(id));
	const startedIds = [];
	for (const run of runs) {
		supervisor.enqueue(run, async () => {
			startedIds.push(run.id);
			while (startedIds.length < runs.length) await yieldToEventLoop();
		});
	}
	await Promise.all(runs.map(({ key }) => supervisor.waitForEnd(key)));
	expect(startedIds).toEqual(["a", "b", "c"]);
});

test.each(["queued", "started", "closed", "ended"])(
	"a listener that throws on the %s event is reported, and blocks neither the run nor later listeners",
	async (eventType) => {
		const listenerError = new Error("The listener failed.");
		const reportedErrors = [];
		const receivedTypes = [];
		const supervisor = new Supervisor((error) => reportedErrors.push(error));
		supervisor.subscribe((_, { type }) => {
			if (type === eventType) throw listenerError;
		});
		supervisor.subscribe((_, { type }) => receivedTypes.push(type));
		supervisor.enqueue(createTestRun("a"), async (context) => context.dispatch(COMPLETED_EVENT));
		expect(getStatus(await supervisor.waitForEnd("a#1"))).toBe("completed");
		expect(receivedTypes).toEqual(["queued", "started", "closed", "ended"]);
		expect(reportedErrors).toEqual([listenerError]);
	},
);
