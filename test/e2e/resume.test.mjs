import { expect, test } from "vitest";
import { OVERLOADED_REPLY } from "../support/extension-fixtures.mjs";
import { FINAL_REPLY, READ_CALL, TestHarness, waitUntil } from "../support/harness.mjs";

test("a resume uses the last model that replied, and a crash preserves that model and an unread steer", async () => {
	const harness = await TestHarness.create({
		settings: { fallbackModels: ["gpt-small"] },
		child: () => replies.shift(),
	});
	const replies = [OVERLOADED_REPLY, OVERLOADED_REPLY];
	expect((await harness.delegate({ name: "alpha" })).status).toBe("failed");
	replies.push(OVERLOADED_REPLY, READ_CALL, { silent: true });
	await harness.delegate({ resume: "alpha", background: true });
	await waitUntil(() => replies.length === 0);
	await harness.control("steer", "alpha", "UNREAD");
	await harness.pi.stop("SIGKILL");
	await harness.start("-c");
	expect(await harness.countInParentContext("never read: UNREAD")).toBe(1);
	replies.push(FINAL_REPLY, FINAL_REPLY);
	for (const _ of [1, 2]) expect((await harness.delegate({ resume: "alpha" })).model).toBe("scripted/gpt-small");
	expect(harness.childRequests.map(({ model }) => model.slice(4)).join()).toBe(
		"main,small,main,small,small,small,small",
	);
});

test("a child on a fallback model can return to its preferred model", async () => {
	const unavailableModels = new Set(["gpt-main"]);
	const settings = { fallbackModels: ["gpt-small:off"], defaultThinking: "high" };
	const harness = await TestHarness.create({
		settings,
		child: ({ model }) => (unavailableModels.has(model) ? OVERLOADED_REPLY : FINAL_REPLY),
	});
	for (const name of ["one", "two", "three"]) await harness.delegate({ name });
	const expectedResult = { status: "completed", model: "scripted/gpt-main", thinking: "high" };
	unavailableModels.clear();
	expect((await harness.delegate({ resume: "one" })).model).toBe("scripted/gpt-small");
	unavailableModels.add("gpt-small");
	expect(await harness.delegate({ resume: "one" })).toMatchObject(expectedResult);
	expect(await harness.delegate({ resume: "two", model: "gpt-main" })).toMatchObject(expectedResult);
	harness.home.write({ "~/.pi/agent/subagent.json": { allowedModels: ["gpt-main"] } });
	expect(await harness.delegate({ resume: "three" })).toMatchObject(expectedResult);
});

test("a resume is rejected if the transcript was deleted", async () => {
	const harness = await TestHarness.create();
	const { sessionFile } = await harness.delegate({ name: "alpha" });
	harness.home.runShell(`rm '${sessionFile}'`);
	expect(await harness.delegate({ resume: "alpha" })).toMatchObject({
		isError: true,
		output: expect.stringContaining("is gone"),
	});
});

test("a resume succeeds if the transcript's last line is truncated", async () => {
	const harness = await TestHarness.create();
	const { sessionFile } = await harness.delegate({ name: "alpha" });
	harness.home.runShell(`printf '{"type":"mess' >> '${sessionFile}'`);
	expect((await harness.delegate({ resume: "alpha" })).status).toBe("completed");
});

test("a resume is rejected if allowedModels no longer includes the child's model", async () => {
	const harness = await TestHarness.create();
	await harness.delegate({ name: "alpha" });
	harness.home.write({ "~/.pi/agent/subagent.json": { allowedModels: ["gpt-small"] } });
	expect((await harness.delegate({ resume: "alpha" })).output).toMatch(/gpt-main.*not allowed/);
});
