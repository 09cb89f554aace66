import { statSync } from "node:fs";
import { describe, expect, test } from "vitest";
import {
	createBashCall,
	createDeferredReply,
	createReplySequence,
	createToolCall,
	FINAL_REPLY,
	formatRoleFile,
	READ_CALL,
	REPLY_PRICE,
	TestHarness,
	waitUntil,
} from "../support/harness.mjs";

const EXTENSION_PATH = "~/.pi/agent/extensions/extra.ts";

/** Harness options for a child whose reads trigger compaction, and which answers once it has the summary. */
const createCompactionOptions = (summary) => ({
	piSettings: { compaction: { reserveTokens: 50_000_000 - 700, keepRecentTokens: 1 } },
	child: ({ tools, context }) =>
		tools.length === 0 ? summary : context.includes("SUMMARY") ? FINAL_REPLY : { ...READ_CALL, inputTokens: 1500 },
});

describe.each([false, true])("a child with process: %s", (process) => {
	const createHarness = (options = {}) =>
		TestHarness.create({ ...options, settings: { process, ...options.settings } });

	test("inherits the parent's model, context files and skills, returns its answer and is billed once", async () => {
		const files = {
			"AGENTS.md": "PROJECT-RULE",
			"~/.pi/agent/skills/sample/SKILL.md": formatRoleFile("name: sample\ndescription: SKILL-DESCRIPTION"),
		};
		const harness = await createHarness({ files, child: createReplySequence(READ_CALL, FINAL_REPLY) });
		await harness.pi.send("set_model", { provider: "scripted", modelId: "claude-haiku-5" });
		await harness.pi.send("set_thinking_level", { level: "low" });
		const result = await harness.delegate({ task: "/llama is text, not a command", name: "Auth Flow!" });
		expect(result.output).toBe(
			"[id: auth-flow | agent: general-purpose | model: scripted/claude-haiku-5 | status: completed | cost: $0.0020 | turns: 2]\n\nTHE-ANSWER\n\n" +
				'If you need more from it, call subagent with resume: "auth-flow".',
		);
		expect(result).toMatchObject({
			text: "THE-ANSWER",
			thinking: "low",
			tokens: { input: 1000, output: 100 },
			notes: [],
		});
		expect(harness.childRequests[0]).toMatchObject({
			prompts: ["/llama is text, not a command"],
			tools: ["read", "bash", "edit", "write"],
		});
		expect(harness.childRequests[0].system).toMatch(/PROJECT-RULE[\s\S]*SKILL-DESCRIPTION/);
		expect(await harness.getBilledReplyCount()).toBe(4);
		expect(statSync(result.sessionFile).mode & 0o077).toBe(0);
		await waitUntil(() => harness.home.listProcesses().length === 1);

		harness.parentReplies.length = 0;
		await harness.runPrintMode("Reopened", "--session", result.sessionFile).output;
		expect(harness.childRequests.at(-1).context).toMatch(/is text[\s\S]*Some notes[\s\S]*Reopened/);
	});

	test("reports its latest tool calls as progress updates", async () => {
		const lastReply = createDeferredReply();
		const replies = createReplySequence(READ_CALL, createToolCall("read", { path: "second.txt" }));
		const harness = await createHarness({ child: (request) => (request.turn < 2 ? replies(request) : lastReply()) });
		const pendingResult = harness.delegate();
		const getProgress = () => harness.pi.events.findLast(({ type }) => type === "tool_execution_update")?.partialResult;
		await waitUntil(() => getProgress()?.details.toolCalls === 2);
		expect(getProgress()).toMatchObject({
			content: [{ text: "read notes.txt\nread second.txt" }],
			details: { status: "running" },
		});
		lastReply.release();
		expect((await pendingResult).status).toBe("completed");
	});

	test("reports the status and partial output of each kind of model failure", async () => {
		const responders = {
			quota: createReplySequence({ ...READ_CALL, text: "HALF-WAY" }, { http: 400, error: "NO-QUOTA" }),
			drop: createReplySequence({ text: "CUT-SHORT", drop: true }),
			stall: createReplySequence({ text: "THEN-SILENCE", silent: true }),
			empty: createReplySequence({ text: "" }),
			emptyFirstReply: ({ prompts }) => (prompts.length > 1 ? FINAL_REPLY : { text: "" }),
			long: createReplySequence({ text: "TOO-LONG", finish: "length" }),
		};
		const harness = await createHarness({
			settings: { stallMs: 4000, maxConcurrent: 2 },
			piSettings: { compaction: { enabled: false } },
			child: (request) => responders[request.prompts[0]](request),
		});
		const [quota, drop, stall, empty, emptyFirstReply, long] = await harness.runTurn({
			calls: Object.keys(responders).map((task) => ["subagent", { task }]),
		});
		for (const result of [quota, drop, stall, empty, long])
			expect(result).toMatchObject({ status: "failed", isError: false });
		expect(quota.output).toMatch(/NO-QUOTA[\s\S]*HALF-WAY[\s\S]*read notes.txt[\s\S]*resume: "quota"/);
		expect(drop.text).toBe("CUT-SHORT");
		expect(stall).toMatchObject({ text: "THEN-SILENCE", errorMessage: expect.stringContaining("silent") });
		expect(empty.turns).toBe(2);
		expect(long.errorMessage).toMatch(/output limit/);
		expect(emptyFirstReply).toMatchObject({ status: "completed", text: "THE-ANSWER" });
	});

	test("is warned and then paused by maxTurns", async () => {
		const harness = await createHarness({ child: () => READ_CALL });
		expect(await harness.delegate({ maxTurns: 4 })).toMatchObject({ status: "paused", turns: 6 });
		expect(harness.childRequests.map(({ prompts }) => prompts.length)).toEqual([1, 1, 1, 2, 3, 3]);
	});

	test("is warned and then paused by maxCost, and keeps the answer that follows the warning", async () => {
		const files = { "~/.pi/agent/agents/limited.md": formatRoleFile(`maxCost: ${3 * REPLY_PRICE}`) };
		const harness = await createHarness({
			files,
			child: ({ context }) => (/run out/.test(context) ? FINAL_REPLY : READ_CALL),
		});
		expect(await harness.delegate({ agent: "limited" })).toMatchObject({
			status: "paused",
			turns: 4,
			text: "THE-ANSWER",
		});
	});

	test("is paused when timeoutMs expires, and its command is killed", async () => {
		const harness = await createHarness({ child: () => createBashCall("sleep 401") });
		expect(await harness.delegate({ timeoutMs: 3000 })).toMatchObject({
			status: "paused",
			errorMessage: expect.stringContaining("time"),
		});
		expect(harness.home.isProcessRunning("sleep 401")).toBe(false);
	});

	test("is steered, stopped and resumed with its history", async () => {
		const harness = await createHarness({
			child: ({ context }) =>
				context.includes("GO-ON") ? FINAL_REPLY : createBashCall(context.includes("LEFT") ? "sleep 402" : "sleep 0.1"),
		});
		await harness.delegate({ name: "alpha", background: true, tools: "bash, write" });
		await harness.control("steer", "alpha", "TURN-LEFT");
		await waitUntil(() => harness.home.isProcessRunning("sleep 402"));
		await harness.control("steer", "alpha", "TOO-LATE");
		const stopped = await harness.control("stop", "alpha");
		expect(stopped.output).toMatch(/status: stopped[\s\S]*never read: TOO-LATE/);
		expect(harness.home.isProcessRunning("sleep 402")).toBe(false);
		const resumed = await harness.delegate({
			resume: stopped.sessionId.slice(0, 20),
			task: "GO-ON",
			model: "gpt-small",
		});
		expect(resumed).toMatchObject({ id: "alpha", status: "completed", cost: REPLY_PRICE, model: "scripted/gpt-small" });
		expect(harness.childRequests.at(-1)).toMatchObject({
			tools: ["bash", "write"],
			context: expect.stringContaining("TURN-LEFT"),
		});
	});

	test("does not block a stop or the queue with a tool that ignores abort", async () => {
		const unabortableExtension = `export default (pi) => pi.registerTool({ name: "unabortable", label: "unabortable", description: "Hangs.", parameters: { type: "object" }, execute: () => new Promise(() => {}) });`;
		const harness = await createHarness({
			files: { [EXTENSION_PATH]: unabortableExtension },
			settings: { maxConcurrent: 1 },
			child: ({ prompts }) => (prompts[0] === "Hang" ? createToolCall("unabortable") : FINAL_REPLY),
		});
		await harness.delegate({ task: "Hang", background: true });
		await harness.delegate({ task: "Next", background: true });
		await waitUntil(async () => (await harness.control("status", "hang")).output.includes("unabortable"));
		expect((await harness.control("stop", "hang")).status).toBe("stopped");
		expect((await harness.control("wait", "next")).status).toBe("completed");
	});

	test("leaves no process running after it ends or after Pi is killed", async () => {
		const harness = await createHarness({
			child: createReplySequence(
				createBashCall("sleep 403 >/dev/null 2>&1 &"),
				FINAL_REPLY,
				createBashCall("sleep 404"),
			),
		});
		await harness.delegate({ name: "spawner" });
		await waitUntil(() => !harness.home.isProcessRunning("sleep 403"));
		await harness.delegate({ resume: "spawner", background: true });
		await waitUntil(() => harness.home.isProcessRunning("sleep 404"));
		await harness.pi.stop("SIGKILL");
		await waitUntil(() => harness.home.listProcesses().length === 0);
		expect(harness.home.runShell("ls $TMPDIR")).not.toContain("pi-deputy");
	});

	test("includes the usage of its extensions and compactions in its cost", async () => {
		const usageExtension = `export default (pi) => pi.on("tool_call", ({ toolName }) => { if (toolName === "read") pi.appendUsage({ kind: "x", provider: "p", model: "m",
			usage: { input: 1, output: 0, cacheRead: 0, cacheWrite: 0, totalTokens: 1, cost: { input: 0.01, output: 0, cacheRead: 0, cacheWrite: 0, total: 0.01 } } }); });`;
		const harness = await createHarness({
			files: { [EXTENSION_PATH]: usageExtension },
			...createCompactionOptions({ text: "SUMMARY" }),
		});
		const result = await harness.delegate();
		expect(harness.childRequests.some(({ tools }) => tools.length === 0)).toBe(true);
		expect(result.cost).toBeCloseTo((harness.childRequests.length + 11) * REPLY_PRICE, 6);
		expect(await harness.getBilledReplyCount()).toBe(harness.modelServer.replyCount + 11);
	});

	test("is billed once for a summary from a provider that wraps another", async () => {
		const wrapperExtension = `export default (pi) => {
			let registry;
			pi.on("session_start", (_, ctx) => { registry = ctx.modelRegistry; });
			pi.registerProvider("wrap", { baseUrl: "http://unused.invalid", apiKey: "none", api: "wrap",
				models: [{ id: "w", name: "w", input: ["text"], cost: {}, contextWindow: 50_000_000, maxTokens: 1000 }],
				streamSimple: (_, context, options) => registry.streamSimple(registry.find("scripted", "gpt-small"), context, options) });
		};`;
		const settings = { defaultModel: "wrap/w" };
		const harness = await createHarness({
			files: { [EXTENSION_PATH]: wrapperExtension },
			settings,
			...createCompactionOptions({ text: "SUMMARY" }),
		});
		const result = await harness.delegate();
		expect(harness.childRequests.some(({ tools }) => tools.length === 0)).toBe(true);
		expect(result.cost).toBeCloseTo((harness.childRequests.length + 1) * REPLY_PRICE, 6);
	});

	test.each([
		['pi.setModel(ctx.modelRegistry.find("scripted", "gpt-main"))', "failed", []],
		['pi.setThinkingLevel("high")', "failed", []],
		['pi.setModel(ctx.modelRegistry.find("scripted", "claude-haiku-5"))', "completed", ["claude-haiku-5"]],
	])("stays within allowedModels when an extension calls %s", async (change, status, expectedModels) => {
		const presetExtension = `export default (pi) => pi.on("before_agent_start", async (_, ctx) => { await ${change}; });`;
		const settings = { allowedModels: ["gpt-small:low", "scripted/claude-haiku-5"] };
		const harness = await createHarness({ files: { [EXTENSION_PATH]: presetExtension }, settings });
		const result = await harness.delegate({ model: "gpt-small" });
		expect([result.status, harness.childRequests.map(({ model }) => model)]).toEqual([status, expectedModels]);
		expect(result.output.includes("excludeExtensions")).toBe(status === "failed");
	});

	test("is billed for a summary that Pi discards", async () => {
		const harness = await createHarness(createCompactionOptions({ text: "CUT-OFF", finish: "length" }));
		const result = await harness.delegate({ maxTurns: 1 });
		expect(harness.childRequests.some(({ tools }) => tools.length === 0)).toBe(true);
		expect(result.cost).toBeCloseTo((harness.childRequests.length + result.turns) * REPLY_PRICE, 6);
	});

	test.each([
		["silent", { silent: true }, { status: "failed", errorMessage: expect.stringContaining("silent") }],
		["slow", { text: "A SLOW SUMMARY", chunkCount: 14, pauseMs: 250 }, { status: "completed" }],
	])("applies stallMs to a %s compaction", async (_, summary, expectedResult) => {
		const harness = await createHarness({ ...createCompactionOptions(summary), settings: { stallMs: 2500 } });
		expect(await harness.delegate({ timeoutMs: 20_000 })).toMatchObject(expectedResult);
		expect(harness.childRequests.some(({ tools }) => tools.length === 0)).toBe(true);
	});
});
