import { expect, test } from "vitest";
import { createExtensionFile } from "../support/extension-fixtures.mjs";
import { createSubagentCalls, createToolCall, FINAL_REPLY, READ_CALL, TestHarness } from "../support/harness.mjs";

test("an ancestor's maxCost includes the cost of its descendants", async () => {
	const child = ({ tools, turn }) =>
		!tools.includes("subagent") ? READ_CALL : turn === 0 ? createToolCall("subagent", { task: "Loop" }) : FINAL_REPLY;
	const harness = await TestHarness.create({
		child,
		settings: { maxDepth: 2, agents: { coordinator: { maxCost: 0.004 } } },
		files: { "~/.pi/agent/agents/coordinator.md": "Delegate." },
	});
	expect((await harness.delegate({ agent: "coordinator" })).status).toBe("paused");
	expect(harness.childRequests).toHaveLength(6);
});

test("maxTurns is enforced when an extension keeps sending follow-up messages", async () => {
	const files = createExtensionFile(
		`pi.on("turn_end", (_, ctx) => { if (isChild(ctx)) pi.sendUserMessage("More", { deliverAs: "followUp" }); });`,
	);
	const harness = await TestHarness.create({ files, settings: { process: true } });
	expect(await harness.delegate({ maxTurns: 3 })).toMatchObject({ status: "paused", turns: 5 });
});

test("sessionMaxCost pauses running and queued children, and refuses new runs after a restart", async () => {
	const files = { ".pi/subagent.json": { sessionMaxCost: 100 } };
	const settings = { sessionMaxCost: 0.004, maxConcurrent: 2 };
	const harness = await TestHarness.create({ child: () => READ_CALL, settings, files, args: ["--approve"] });
	const results = await harness.runTurn(createSubagentCalls(6));
	expect(results.map(({ status }) => status)).toEqual(Array(6).fill("paused"));
	expect(results.filter(({ turns }) => turns === 0)).toHaveLength(4);
	// Four replies reach the limit. One more may be in flight, and each of the two children wraps up.
	expect(harness.childRequests.length).toBeLessThanOrEqual(4 + 1 + 2);
	await harness.pi.stop();
	await harness.start("--continue");
	expect(await harness.delegate()).toMatchObject({ isError: true, output: expect.stringContaining("sessionMaxCost") });
});

test("the model resumes a child that a dollar limit paused only when the user agrees", async () => {
	const harness = await TestHarness.create({ child: () => READ_CALL, settings: { defaultMaxCost: 0.002 } });
	expect(await harness.delegate({ name: "loop" })).toMatchObject({ status: "paused", turns: 3 });
	harness.pi.onDialog = () => ({ confirmed: false });
	expect(await harness.delegate({ resume: "loop" })).toMatchObject({ isError: true });
	harness.pi.onDialog = () => ({ confirmed: true });
	expect(await harness.delegate({ resume: "loop" })).toMatchObject({ status: "paused", turns: 3 });
	await harness.pi.stop();
	harness.parentReplies.push(createToolCall("subagent", { resume: "loop", task: "Go on" }));
	await harness.runPrintMode("USER-PROMPT", "--continue").output;
	expect(harness.parentRequests.at(-1).results.at(-1)).toContain("has not agreed");
	expect(harness.childRequests).toHaveLength(6);
});
