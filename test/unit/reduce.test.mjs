import * as fc from "fast-check";
import { expect, test } from "vitest";
import { reduceRun } from "../../src/runs/reduce.ts";
import { getTerminationCause } from "../../src/runs/run.ts";
import { createTestRun, createUsageEvent } from "../support/factories.mjs";

const PHASES = ["queued", "starting", "running", "closing", "ended"];
const QUEUED_RUN = createTestRun("a");
const causeArbitrary = fc.record({
	status: fc.constantFrom("completed", "failed", "stopped", "paused", "interrupted"),
	reason: fc.string(),
});
const eventsArbitrary = fc.array(
	fc.oneof(
		fc.record({ type: fc.constantFrom("started", "opened", "steersConsumed", "ended") }),
		fc.record({ type: fc.constant("closed"), cause: causeArbitrary }),
		fc.record({ type: fc.constantFrom("stream", "steered", "noteAdded"), text: fc.string() }),
		fc.nat(9).map(createUsageEvent),
	),
	{ maxLength: 40 },
);
const applyEvents = (events) => events.reduce((run, event) => reduceRun(run, event, 0), QUEUED_RUN);

test("a run never returns to an earlier phase, and ends only after closing", async () => {
	await fc.assert(
		fc.property(eventsArbitrary, (events) => {
			let run = QUEUED_RUN;
			for (const event of events) {
				const previousPhase = run.phase.name;
				run = reduceRun(run, event, 0);
				expect(PHASES.indexOf(run.phase.name)).toBeGreaterThanOrEqual(PHASES.indexOf(previousPhase));
				if (run.phase.name === "ended") expect(["closing", "ended"]).toContain(previousPhase);
			}
		}),
	);
});

test("a run keeps its first termination cause", async () => {
	await fc.assert(
		fc.property(eventsArbitrary, (events) => {
			expect(getTerminationCause(applyEvents(events))).toEqual(events.find(({ type }) => type === "closed")?.cause);
		}),
	);
});

test("a run's cost is the sum of its usage events in every phase", async () => {
	await fc.assert(
		fc.property(eventsArbitrary, (events) => {
			const expectedCost = events.reduce((sum, { record }) => sum + (record?.usage.cost.total ?? 0), 0);
			expect(applyEvents(events).progress.cost).toBe(expectedCost);
		}),
	);
});
