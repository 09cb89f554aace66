import * as fc from "fast-check";
import { expect, test } from "vitest";
import { evaluateBudget, getGracePeriodMs } from "../../src/runs/budget.ts";
import { createTestRun } from "../support/factories.mjs";

const NO_WARNING = { level: "none" };
const BUDGET = { maxTurns: 10, timeoutMs: 100_000, maxCost: 1 };

function createRunWithProgress(progress, budget = BUDGET) {
	const run = createTestRun("a", { budget });
	return { ...run, progress: { ...run.progress, ...progress } };
}

function evaluateProgress({ elapsedMs = 0, warning = NO_WARNING, ancestors = [], budget, session, ...progress }) {
	const run = createRunWithProgress({ turns: 1, ...progress }, budget);
	return evaluateBudget(run, ancestors, elapsedMs, warning, session);
}

test("usage below 70% of every limit produces no warning", () => {
	expect(evaluateProgress({ turns: 6, elapsedMs: 69_999, cost: 0.69 })).toEqual({ warning: NO_WARNING });
});

test.each([{ turns: 7 }, { elapsedMs: 70_000 }, { cost: 0.7 }])("%o produces the converge warning", (usage) => {
	expect(evaluateProgress(usage)).toEqual({
		warning: { level: "converge" },
		message: expect.stringContaining("Most of your budget"),
	});
});

test.each([
	[{ turns: 10 }, "10 turns"],
	[{ elapsedMs: 100_000 }, "100 s"],
	[{ cost: 1 }, "$1"],
	[{ cost: 0.5, descendantsCost: 0.5 }, "$1"],
])("%o produces the wrap-up warning, whose reason contains %s", (usage, expectedLimit) => {
	expect(evaluateProgress(usage)).toEqual({
		warning: { level: "wrap-up", turn: usage.turns ?? 1, reason: expect.stringContaining(expectedLimit) },
		message: expect.stringContaining("Call no more tools"),
	});
});

test("a sum of costs reaches maxCost despite floating-point error", () => {
	const cost = Array.from({ length: 10 }, () => 0.1).reduce((sum, replyCost) => sum + replyCost);
	expect(cost).toBeLessThan(1);
	expect(evaluateProgress({ cost }).warning.level).toBe("wrap-up");
});

test("cost is unlimited without maxCost", () => {
	expect(evaluateProgress({ cost: 1e6, budget: { maxCost: undefined } })).toEqual({ warning: NO_WARNING });
});

test("an ancestor's maxCost applies to its descendants", () => {
	const ancestors = [createRunWithProgress({ cost: 1, descendantsCost: 2 }, { maxCost: 3 })];
	expect(evaluateProgress({ ancestors }).warning).toMatchObject({ reason: "the budget of $3 ran out" });
});

test("an ancestor's maxTurns does not apply to its descendants", () => {
	expect(evaluateProgress({ ancestors: [createRunWithProgress({ turns: 10 })] })).toEqual({ warning: NO_WARNING });
});

const EXHAUSTED_SESSION = { maxCost: 5, cost: 5, initialCost: 0 };

test.each([{ cost: 1 }, { cost: 1, turns: 10 }, { session: EXHAUSTED_SESSION }])(
	"the dollar limit in %o allows one wrap-up reply",
	({ turns = 3, ...usage }) => {
		const { warning } = evaluateProgress({ ...usage, turns });
		expect(evaluateProgress({ ...usage, turns, warning }).pauseReason).toBeUndefined();
		expect(evaluateProgress({ ...usage, turns: turns + 1, warning }).pauseReason).toContain("the budget of $");
	},
);

test("a dollar limit that is reached during another wrap-up pauses the run", () => {
	const { warning } = evaluateProgress({ turns: 10 });
	expect(evaluateProgress({ turns: 11, cost: 1, warning }).pauseReason).toBe("the budget of $1 ran out");
});

test("a run that leaves the queue after sessionMaxCost is reached pauses before its first request", () => {
	expect(evaluateProgress({ turns: 0, session: EXHAUSTED_SESSION }).pauseReason).toContain("sessionMaxCost");
});

test.each([
	[9, "none"],
	[9.5, "converge"],
])("a run that starts at $8 of a sessionMaxCost of $10 has, at $%d, the warning %s", (cost, expectedLevel) => {
	expect(evaluateProgress({ session: { maxCost: 10, initialCost: 8, cost } }).warning.level).toBe(expectedLevel);
});

test("each warning is sent at most once, and the run pauses two turns after maxTurns", async () => {
	await fc.assert(
		fc.property(fc.integer({ min: 1, max: 30 }), (maxTurns) => {
			const messages = [];
			let decision = { warning: NO_WARNING };
			let turns = 0;
			while (!decision.pauseReason && turns < 100) {
				decision = evaluateProgress({ turns: ++turns, budget: { maxTurns }, warning: decision.warning });
				if (decision.message) messages.push(decision.message);
			}
			expect(turns).toBe(maxTurns + 2);
			expect(messages).toEqual([...new Set(messages)]);
			expect(decision.pauseReason).toBe(`its budget of ${maxTurns} turns ran out`);
		}),
	);
});

test.each([
	[100, 1000],
	[10_000, 5000],
	[3_600_000, 60_000],
])("timeoutMs %i has a grace period of %i ms", (timeoutMs, expectedMs) => {
	expect(getGracePeriodMs({ timeoutMs })).toBe(expectedMs);
});
