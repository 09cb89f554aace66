import { readFileSync, rmSync } from "node:fs";
import { expect, test } from "vitest";
import { createToolCall, FINAL_REPLY, TestHarness, waitUntil } from "../support/harness.mjs";
import { startTui, startTuiWithPrompt } from "../support/tui-harness.mjs";

const LONG_TASK = `Trace \x1b]0;title\x07the billing ${"x".repeat(2000)} LAST-WORD`;

test("history lists and filters the runs of every saved session, and report groups them", async () => {
	const harness = await TestHarness.create({
		child: ({ prompts }) => (prompts[0] === "Hang" ? { silent: true } : FINAL_REPLY),
	});
	await harness.delegate({ agent: "scout", task: LONG_TASK, model: "gpt-small" });
	await harness.pi.send("clone");
	await harness.runCommand("run worker Hang");
	const readJson = async (args) => JSON.parse(await harness.runCommand(args));
	await waitUntil(() => harness.childRequests.length === 2);
	const entries = await readJson("history --json");
	expect(entries).toMatchObject([
		{ role: "worker", task: "Hang", status: "running", project: harness.home.project },
		{ role: "scout", model: "scripted/gpt-small", status: "completed", cost: 0.001 },
	]);
	expect(readFileSync(entries[1].transcript, "utf8")).toContain("THE-ANSWER");
	expect((await harness.runPrintMode("/subagent history worker").output).stdout).toMatch(/Hang .* running/);

	await harness.pi.stop("SIGKILL");
	await harness.start();
	expect(await harness.runCommand("history")).toMatch(
		/Hang .* interrupted .*\n.*the billing .* \$0.001 .*scout.jsonl$/,
	);
	expect(await readJson("history last-word BILLING --json")).toMatchObject([{ role: "scout" }]);
	expect(await readJson("history --json --since 2999-01-01")).toEqual([]);
	expect(await harness.runCommand("history --since 2026-02-31")).toContain("not a date");
	expect((await readJson("report --json --by model")).groups).toMatchObject({
		"scripted/gpt-main": { runs: 1, cost: 0 },
		"scripted/gpt-small": { runs: 1, cost: 0.001 },
	});
	expect(await harness.runCommand("report --by project")).toMatch(
		/project +2 +\$0.0010.*Cost by day\n.*█{30} +\$0.001/s,
	);
	expect(await harness.runCommand("report --by colour")).toContain('--by cannot be "colour"');
});

test("@role completes and starts a child, and the History tab finds it and opens its transcript", async () => {
	const harness = await TestHarness.create({ start: false });
	const { stdout } = await harness.runPrintMode("/subagent run planner Plan the release").output;
	expect(stdout).toContain("status: completed");
	const terminal = await startTui(harness, 120);
	await terminal.submit("/subagent list");
	await terminal.waitForText("same as parent");
	terminal.typeText("@sco");
	await terminal.waitForText(/@scout +role · /);
	terminal.sendKeys("Tab");
	await terminal.submit("Find the parser?");
	await terminal.waitForText(/✓ scout .*context 0%/);
	expect(harness.childRequests[1].prompts).toEqual(["Find the parser?"]);

	await terminal.submit("/subagent history");
	await terminal.waitForText(/\[History\].*2 of 2 runs.*Find the parser.*Plan the release/s);
	terminal.typeText("parser?");
	await terminal.waitForText("1 of 2 runs");
	terminal.sendKeys("Enter");
	await terminal.waitForText(/scout · done.*THE-ANSWER/s);
	terminal.sendKeys("Escape");
	await terminal.waitForText("[History]");
	rmSync(harness.home.resolvePath("~/.pi/agent/subagent-sessions"), { recursive: true });
	terminal.sendKeys("Enter");
	await terminal.waitForText("has been deleted");
});

test("Ctrl+D names the foreground and background children that it interrupts, and `resume all` continues them", async () => {
	const calls = [
		["subagent", { name: "alpha", task: "Work", background: true }],
		...createToolCall("subagent", { name: "beta", task: "Work" }).calls,
	];
	const child = ({ prompts }) => (prompts.length === 1 ? { silent: true } : FINAL_REPLY);
	const { harness, terminal } = await startTuiWithPrompt(120, { calls }, { child });
	await waitUntil(() => harness.childRequests.length === 2);
	terminal.runTmux("set", "-g", "remain-on-exit", "on");
	terminal.sendKeys("C-d");
	await terminal.waitForText(/2 agents were interrupted: alpha, beta\. .*\/subagent resume all/);
	const { stdout } = await harness.runPrintMode("/subagent resume all", "--continue").output;
	expect(stdout).toMatch(/id: alpha .*status: completed.*id: beta .*status: completed/s);
});
