import { appendFileSync } from "node:fs";
import { expect, test } from "vitest";
import { FINAL_REPLY, READ_CALL, REPLY_PRICE, TestHarness } from "../support/harness.mjs";

test("the report totals all sessions, counts a forked journal once, and skips damaged lines", async () => {
	const replies = { Fail: { http: 400, error: "no" }, Long: { text: "x".repeat(20_000) } };
	const harness = await TestHarness.create({ child: ({ prompts }) => replies[prompts[0]] ?? FINAL_REPLY });
	await harness.runTurn({ calls: ["Fine", "Fail", "Long"].map((task) => ["subagent", { task, agent: "scout" }]) });
	const { sessionFile } = await harness.pi.send("get_state");
	await harness.pi.send("clone");
	await harness.delegate();
	appendFileSync(sessionFile, 'garbage\n{"type":"custom",oops}\n{"type":"message","id":"to');

	const report = JSON.parse((await harness.runPrintMode("/subagent report --json").output).stdout);
	expect(report).toMatchObject({
		sessions: 2,
		damagedLines: 3,
		fanOut: { largest: 3, mean: 2 },
		total: { runs: 4, cost: expect.closeTo(0.003, 6) },
	});
	expect(report.roles.scout).toMatchObject({
		runs: 3,
		endings: { completed: 2, failed: 1 },
		truncated: 1,
		tokens: { total: 1100 },
	});
	expect(await harness.runCommand("report")).toMatch(/scout +3 +\$0.0020 +1.1k +1 +2 completed, 1 failed/);
	expect(await harness.runCommand("report --since 2999-01-01")).toMatch(/total +0/);
	expect(await harness.runCommand("report --since soon")).toContain("not a date");
});

test("`--by model` divides the cost of a run that changed model", async () => {
	const replyOnMainModel = (turn) => (turn < 2 ? READ_CALL : { http: 503, error: "overloaded" });
	const harness = await TestHarness.create({
		settings: { fallbackModels: ["gpt-small"] },
		child: ({ model, turn }) => (model === "gpt-small" ? FINAL_REPLY : replyOnMainModel(turn)),
	});
	await harness.delegate();
	const { groups, total } = JSON.parse(await harness.runCommand("report --json --by model"));
	const { "scripted/gpt-main": first, "scripted/gpt-small": last } = groups;
	expect(first).toMatchObject({ runs: 0, cost: expect.closeTo(2 * REPLY_PRICE, 6) });
	expect(last).toMatchObject({ runs: 1, cost: expect.closeTo(REPLY_PRICE, 6) });
	expect([first.tokens.total, total.tokens.total]).toEqual([2 * last.tokens.total, 3 * last.tokens.total]);
});
