import { expect, test } from "vitest";
import { BACKGROUND_CHILD, delay, FINAL_REPLY, TestHarness } from "../support/harness.mjs";

test("control and resume return actionable errors for invalid input", async () => {
	const harness = await TestHarness.create({
		child: ({ prompts }) => (prompts[0] === "Hold" ? { silent: true } : FINAL_REPLY),
	});
	for (const name of ["job-one", "job-two"]) await harness.delegate({ name });
	await harness.delegate({ task: "Hold", ...BACKGROUND_CHILD });
	expect((await harness.control("status", "nobody")).output).toMatch(/no child "nobody".*job-one, job-two, alpha/);
	expect((await harness.control("stop", "job")).output).toMatch(/ambiguous.*job-one, job-two/);
	expect((await harness.control("steer", "job-one", "Hi")).output).toMatch(/has ended.*resume/);
	expect((await harness.control("steer", "alpha")).output).toMatch(/needs a `message`/);
	expect((await harness.delegate({ resume: "alpha" })).output).toMatch(/still running/);
	for (const action of ["status", "wait"])
		expect((await harness.control(action, "job-one")).output).not.toContain("THE-ANSWER");
});

test("a wait action waits for a child started in the same message", async () => {
	const harness = await TestHarness.create({ child: () => delay(200, FINAL_REPLY) });
	const [waitResult] = await harness.runTurn({
		calls: [
			["subagent_control", { action: "wait" }],
			["subagent", { task: "Scan", ...BACKGROUND_CHILD }],
		],
	});
	expect(waitResult.output).toContain(FINAL_REPLY.text);
	expect(await harness.countInParentContext(FINAL_REPLY.text)).toBe(1);
});
