import { expect, test } from "vitest";
import {
	BACKGROUND_CHILD,
	createDeferredReply,
	createToolCall,
	FINAL_REPLY,
	formatRoleFile,
	READ_CALL,
	TestHarness,
	USER_PROMPT_MARKER,
	waitUntil,
} from "../support/harness.mjs";
import { HAS_TMUX } from "../support/prerequisites.mjs";
import { startTuiWithPrompt } from "../support/tui-harness.mjs";

const QUESTION_CALL = createToolCall("ask_parent", { question: "WHICH-DATABASE?" });
const askUntilAnswered = ({ context }) => (context.includes("USE-POSTGRES") ? FINAL_REPLY : QUESTION_CALL);
const BLOCKING_HOOK = `export default (pi) => pi.on("tool_call", ({ toolName }) =>
	toolName === "ask_parent" ? { block: true, reason: "unknown tool" } : undefined);`;

test.each([false, true])(
	"a question skips hooks and verify, and its answer continues the task (process: %s)",
	async (process) => {
		const harness = await TestHarness.create({
			settings: { process },
			files: { "~/.pi/agent/extensions/gate.ts": BLOCKING_HOOK },
			child: ({ turn }) =>
				turn === 0
					? { calls: [...QUESTION_CALL.calls, ...READ_CALL.calls] }
					: createToolCall("final_answer", { value: 5 }),
		});
		const question = await harness.delegate({ name: "w", verify: "touch verified", schema: { type: "number" } });
		expect(question).toMatchObject({ status: "needs_input", text: "WHICH-DATABASE?", isError: false, turns: 1 });
		expect(question.output).toMatch(/has not run.*To answer its question, call subagent with resume: "w"/s);
		expect([harness.childRequests.length, harness.home.fileExists("verified")]).toEqual([1, false]);
		expect(await harness.delegate({ resume: "w", task: "USE-POSTGRES" })).toMatchObject({
			status: "completed",
			data: 5,
			verification: { exitCode: 0 },
		});
	},
);

test("a child has ask_parent unless it has no tools, is a fork or disallows it", async () => {
	const files = {
		"~/.pi/agent/agents/mute.md": formatRoleFile("tools: []"),
		"~/.pi/agent/agents/listed.md": formatRoleFile("tools: read, ask_parent"),
	};
	const harness = await TestHarness.create({ files });
	const calls = [
		{ readonly: true },
		{ agent: "listed" },
		{ agent: "mute" },
		{ fork: true },
		{ name: "a", disallowedTools: "ask_parent" },
		{ resume: "a" },
	];
	for (const call of calls) expect((await harness.delegate(call)).notes).toEqual([]);
	expect(harness.childRequests.map(({ canAsk }) => canAsk)).toEqual([true, true, false, false, false, false]);
});

test("a steer that arrives during the question is delivered instead", async () => {
	const question = createDeferredReply(QUESTION_CALL);
	const harness = await TestHarness.create({
		child: (request) => (request.turn === 0 ? question() : askUntilAnswered(request)),
	});
	await harness.delegate(BACKGROUND_CHILD);
	await waitUntil(() => harness.childRequests.length > 0);
	await harness.control("steer", "alpha", "USE-POSTGRES");
	question.release();
	expect(await harness.countInParentContext("status: completed")).toBe(1);
});

test("a background child's question reaches the parent under pi -p, which answers it", async () => {
	const harness = await TestHarness.create({ child: askUntilAnswered, start: false });
	const answerQuestion = ({ context }) => {
		if (context.includes("needs_input")) return createToolCall("subagent", { resume: "alpha", task: "USE-POSTGRES" });
		harness.parentReplies.unshift(answerQuestion);
		return { text: "Waiting." };
	};
	harness.parentReplies.push(createToolCall("subagent", { task: "Build", ...BACKGROUND_CHILD }), answerQuestion);
	await harness.runPrintMode(USER_PROMPT_MARKER).output;
	expect(harness.parentRequests.at(-1).results.at(-1)).toContain("THE-ANSWER");
});

test("a script answers its child's question", async () => {
	const harness = await TestHarness.create({ child: askUntilAnswered, piSettings: { defaultTools: ["+codemode"] } });
	const code = `const { id, status, text } = await tools.subagent({ task: "Build" });
		return [status, text, (await tools.subagent({ resume: id, task: "USE-POSTGRES" })).text].join()`;
	const [{ output }] = await harness.runTurn(createToolCall("codemode", { code }));
	expect(output).toContain("needs_input,WHICH-DATABASE?,THE-ANSWER");
});

test("a child answers its own child's question, and its fork repeats its tools but cannot ask", async () => {
	const middleReplies = [
		createToolCall("subagent", { task: "INNER", name: "inner" }),
		createToolCall("subagent", { resume: "inner", task: "USE-POSTGRES" }),
		createToolCall("subagent", { task: "FORK", fork: true }),
		FINAL_REPLY,
	];
	const child = (request) => {
		if (request.prompts[0] === "INNER") return askUntilAnswered(request);
		if (!request.prompts.at(-1).includes("FORK")) return middleReplies[request.turn];
		return request.turn === 2 ? QUESTION_CALL : { text: request.results.at(-1) };
	};
	const harness = await TestHarness.create({ child, settings: { maxDepth: 2 } });
	await harness.delegate();
	const [forkRequest, middleRequest] = harness.childRequests.slice(-2);
	expect(middleRequest.results).toEqual(
		["needs_input", "THE-ANSWER", "You may not use ask_parent"].map((text) => expect.stringContaining(text)),
	);
	expect(forkRequest.body.tools).toEqual(middleRequest.body.tools);
});

test.runIf(HAS_TMUX)("the widget shows a question, and enter in the inspector answers it", async () => {
	const call = createToolCall("subagent", { task: "Build", ...BACKGROUND_CHILD });
	const { harness, terminal } = await startTuiWithPrompt(120, call, { child: askUntilAnswered });
	await terminal.waitForText("needs an answer: WHICH-DATABASE?");
	expect(terminal.captureScreen()).toContain("? alpha");
	terminal.sendKeys("M-a");
	await terminal.waitForText("enter answer");
	terminal.sendKeys("Enter");
	await terminal.waitForText("Answer alpha");
	await terminal.submit("USE-POSTGRES");
	await waitUntil(() => harness.parentRequests.at(-1).context.includes("task (from the user): USE-POSTGRES"));
});
