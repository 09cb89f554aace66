import { expect, test } from "vitest";
import { createExtensionFile } from "../support/extension-fixtures.mjs";
import {
	createBashCall,
	createReplySequence,
	createToolCall,
	FINAL_REPLY,
	READ_CALL,
	TestHarness,
	USER_PROMPT_MARKER,
	waitUntil,
} from "../support/harness.mjs";

const EXTENSION_PATH = "~/.pi/agent/extensions/extra.ts";

test("Escape stops a foreground child while a before_agent_start hook blocks its prompt", async () => {
	const slowExtension = `import { writeFileSync } from "node:fs";
		export default (pi) => pi.on("before_agent_start", async ({ prompt }) => { if (prompt === "Wait") { writeFileSync("blocked", ""); await new Promise((r) => setTimeout(r, 1500)); writeFileSync("released", ""); } });`;
	const harness = await TestHarness.create({ files: { [EXTENSION_PATH]: slowExtension } });
	await harness.prompt(createToolCall("subagent", { task: "Wait" }));
	await waitUntil(() => harness.home.fileExists("blocked"));
	await harness.pressEscape();
	await waitUntil(() => harness.home.fileExists("released"));
	expect(await harness.countInParentContext("status: stopped")).toBe(1);
	expect(harness.childRequests).toEqual([]);
});

test("a long answer is truncated to its head and tail, and outputFile contains the full text", async () => {
	const text = `HEAD${"語".repeat(400_000)}TAIL`;
	const harness = await TestHarness.create({ child: () => ({ text }) });
	const result = await harness.delegate();
	expect(Buffer.byteLength(result.text)).toBeLessThanOrEqual(16 * 1024);
	expect(result.text).toMatch(/^HEAD語+\n\n.*\n\n語+TAIL$/);
	expect(harness.home.read(result.outputFile)).toBe(text);
});

test("invalid input returns an error with its cause, and later calls succeed", async () => {
	const harness = await TestHarness.create();
	const invalidInputs = [
		[{ task: " " }, /`task` is required/],
		[{ task: "x".repeat(1024 * 1024 + 1) }, /limit of 1 MB/],
		[{ cwd: "nowhere" }, /nowhere is not one/],
		[{ thinking: "lots" }, /one of: off/],
		[{ resume: "missing" }, /no child "missing"/],
	];
	for (const [input, expectedError] of invalidInputs)
		expect(await harness.delegate(input)).toMatchObject({
			isError: true,
			output: expect.stringMatching(expectedError),
		});
	harness.home.write({ "~/.pi/agent/subagent-sessions": "a file is in the way" });
	expect((await harness.delegate()).output).toMatch(/transcript cannot be saved.*PI_SUBAGENT_SESSION_DIR/);
	harness.home.runShell("rm ~/.pi/agent/subagent-sessions");
	expect(harness.childRequests).toEqual([]);
	expect(await harness.delegate({ maxTurns: 900, name: "all" })).toMatchObject({
		id: "all-2",
		notes: ["maxTurns was clamped from 900 to 100."],
	});
});

test("a child with another cwd loads that directory's context files", async () => {
	const harness = await TestHarness.create({
		files: { "AGENTS.md": "PROJECT-RULE", "~/other/AGENTS.md": "OTHER-RULE" },
		child: createReplySequence(createBashCall("pwd"), FINAL_REPLY),
	});
	await harness.delegate({ cwd: "../other" });
	expect(harness.childRequests[1].results[0].trim()).toBe(harness.home.resolvePath("~/other"));
	expect(harness.childRequests[0].system).toContain("OTHER-RULE");
	expect(harness.childRequests[0].system).not.toContain("PROJECT-RULE");
});

test("the parent's system prompt and tools are stable across turns, and `pi -c` skips child sessions", async () => {
	const harness = await TestHarness.create();
	await harness.delegate();
	await harness.runTurn();
	expect(new Set(harness.parentRequests.map(({ system, body }) => system + JSON.stringify(body.tools))).size).toBe(1);
	await harness.pi.stop();
	await harness.runPrintMode("Again", "-c").output;
	expect(harness.parentRequests.at(-1).prompts).toEqual([USER_PROMPT_MARKER, USER_PROMPT_MARKER, "Again"]);
});

test("text that accompanies a terminating tool call is not used as the answer", async () => {
	const files = createExtensionFile(
		`pi.on("tool_call", (_, ctx) => isChild(ctx) ? { block: true, terminate: true } : undefined);`,
	);
	const harness = await TestHarness.create({
		files,
		child: createReplySequence({ ...READ_CALL, text: "Let me look" }, FINAL_REPLY),
	});
	expect(await harness.delegate()).toMatchObject({ status: "completed", text: FINAL_REPLY.text });
});
