// Delivery of background results to the parent, and whether a delivery triggers a turn (a wake-up).

import { expect, test } from "vitest";
import {
	createExtensionFile,
	createHarnessWithSlowExtension,
	createRetrySettings,
	OVERLOADED_REPLY,
} from "../support/extension-fixtures.mjs";
import {
	BACKGROUND_CHILD,
	createDeferredReply,
	createToolCall,
	delay,
	FINAL_REPLY,
	RELOAD_EXTENSION,
	TestHarness,
	USER_PROMPT_MARKER,
	waitUntil,
} from "../support/harness.mjs";
import { HAS_TMUX } from "../support/prerequisites.mjs";
import { startTuiWithPrompt } from "../support/tui-harness.mjs";

const START_CALL = createToolCall("subagent", { task: "Scan", ...BACKGROUND_CHILD });
const OVERFLOW_REPLY = { http: 400, error: "prompt is too long: 9 tokens > 8 maximum" };
const SUMMARY_REPLY = { text: `Summary of ${USER_PROMPT_MARKER}` };
const piSettings = { compaction: { keepRecentTokens: 1 } };

test("results that are ready together wake the parent once", async () => {
	const child = createDeferredReply();
	const harness = await TestHarness.create({ child });
	await harness.runTurn({ calls: [1, 2, 3].map((n) => ["subagent", { task: `Job ${n}`, background: true }]) });
	await waitUntil(() => harness.childRequests.length === 3);
	child.release();
	await waitUntil(() => harness.parentRequests.length === 3);
	expect(harness.parentRequests[2].context.match(/THE-ANSWER/g)).toHaveLength(3);
	expect(await harness.countInParentContext("THE-ANSWER")).toBe(3);
});

test("a result that arrives during the parent's final reply triggers another turn", async () => {
	const child = createDeferredReply();
	const harness = await TestHarness.create({ child });
	await harness.delegate(BACKGROUND_CHILD);
	await harness.runTurn(async () => {
		child.release();
		await waitUntil(() => harness.getJournalEntries("ended").length);
		return { text: "Bye" };
	});
	expect(harness.parentRequests.at(-1).context).toContain("THE-ANSWER");
	expect(await harness.countInParentContext("THE-ANSWER")).toBe(1);
});

test("after Escape, and after the user's stop, a result is added without a wake-up", async () => {
	const child = createDeferredReply();
	const harness = await TestHarness.create({ child });
	await harness.delegate({ name: "beta", background: true });
	await harness.delegate(BACKGROUND_CHILD);
	expect(await harness.runCommand("stop beta")).toBe("Stopped beta.");
	await delay(400);
	expect(harness.parentRequests).toHaveLength(4);
	await harness.prompt(createToolCall("subagent_control", { action: "wait" }));
	await waitUntil(() => harness.pi.events.some(({ toolName }) => toolName === "subagent_control"));
	await harness.pressEscape();
	child.release();
	await waitUntil(() => harness.getJournalEntries("ended").length === 2);
	await delay(400);
	expect(harness.parentRequests).toHaveLength(5);
	expect(await harness.countInParentContext("THE-ANSWER")).toBe(1);
	expect(await harness.countInParentContext("the user stopped it")).toBe(1);
});

test("after Escape, a child that the user starts wakes the parent, and the earlier ones still do not", async () => {
	const earlyReply = createDeferredReply();
	const harness = await TestHarness.create({
		child: ({ prompts }) => (prompts[0] === "Late" ? { text: "LATE" } : earlyReply()),
	});
	await harness.prompt(createToolCall("subagent", { task: "Early", ...BACKGROUND_CHILD }), { silent: true });
	await waitUntil(() => harness.parentRequests.length === 2);
	await harness.pressEscape();
	await harness.runCommand("run scout Late");
	await waitUntil(() => harness.parentRequests.at(-1).context.includes("LATE"));
	await harness.pi.waitForIdle();
	earlyReply.release();
	await waitUntil(() => harness.getJournalEntries("ended").length === 2);
	await delay(400);
	expect(harness.parentRequests).toHaveLength(3);
	expect(await harness.countInParentContext("THE-ANSWER")).toBe(1);
});

test("the user's next message re-enables wake-ups after Escape", async () => {
	const child = createDeferredReply();
	const harness = await TestHarness.create({ child });
	await harness.prompt(START_CALL, { silent: true });
	await waitUntil(() => harness.parentRequests.length === 2);
	await harness.pressEscape();
	await harness.runTurn();
	child.release();
	await waitUntil(() => harness.parentRequests.length === 4);
	expect(harness.parentRequests[3].context).toContain("THE-ANSWER");
});

test("a result is deferred until a manual compaction ends", async () => {
	const answer = createDeferredReply();
	const summary = createDeferredReply(SUMMARY_REPLY);
	const harness = await TestHarness.create({ piSettings, child: answer });
	await harness.delegate(BACKGROUND_CHILD);
	await harness.runTurn();
	harness.parentReplies.push(summary);
	const pendingCompaction = harness.pi.send("compact");
	await waitUntil(() => harness.parentReplies.length === 0);
	answer.release();
	await waitUntil(() => harness.getJournalEntries("ended").length);
	summary.release();
	await pendingCompaction;
	await waitUntil(() => harness.parentRequests.at(-1).context.includes("THE-ANSWER"));
	expect(await harness.countInParentContext("THE-ANSWER")).toBe(1);
});

test("a wake-up that Pi queues behind a prompt does not duplicate the result", async () => {
	const child = createDeferredReply();
	const files = createExtensionFile(`pi.on("agent_settled", (_, ctx) => isChild(ctx) ? undefined : delay(1000));`);
	const harness = await TestHarness.create({ child, files });
	await harness.delegate(BACKGROUND_CHILD);
	const pendingPrompt = harness.pi.prompt(USER_PROMPT_MARKER);
	await delay(50);
	child.release();
	await pendingPrompt;
	await delay(3000);
	expect(await harness.countInParentContext(FINAL_REPLY.text)).toBe(1);
});

test("a prompt that an extension handles in its input hook does not suppress a wake-up", async () => {
	const child = createDeferredReply();
	const files = createExtensionFile(
		`pi.on("input", ({ text }) => (text === "ping" ? { action: "handled" } : undefined));`,
	);
	const harness = await TestHarness.create({ child, files });
	await harness.delegate(BACKGROUND_CHILD);
	await harness.pi.prompt("ping");
	child.release();
	await waitUntil(() => harness.parentRequests.length === 3);
	expect(harness.parentRequests[2].context).toContain(FINAL_REPLY.text);
});

test("a result does not wake the parent until every session_start handler of a reload has finished", async () => {
	const child = createDeferredReply();
	const files = createExtensionFile(`let ready = false;
		pi.on("session_start", async ({ reason }) => { await delay(reason === "reload" ? 1500 : 0); ready = true; });
		pi.on("before_agent_start", (event) => { event.systemPromptOptions.appendSystemPrompt += "READY=" + ready; });`);
	const harness = await TestHarness.create({ child, files: { ...files, ...RELOAD_EXTENSION } });
	await harness.delegate(BACKGROUND_CHILD);
	await waitUntil(() => harness.childRequests.length === 1);
	await Promise.all([harness.pi.prompt("/reload-now"), delay(600).then(child.release)]);
	await waitUntil(() => harness.parentRequests.length === 3);
	expect(JSON.stringify(harness.parentRequests[2].body)).not.toContain("READY=false");
});

test("a context overflow in the parent is not treated as Escape", async () => {
	const child = createDeferredReply();
	const harness = await TestHarness.create({ child });
	await harness.runTurn(START_CALL, OVERFLOW_REPLY);
	child.release();
	await waitUntil(() => harness.parentRequests.at(-1).context.includes(FINAL_REPLY.text), 5000);
});

test("Escape during the parent's retry delay suppresses wake-ups", async () => {
	const child = createDeferredReply();
	const harness = await TestHarness.create({ child, piSettings: createRetrySettings(60_000) });
	await harness.prompt(START_CALL, OVERLOADED_REPLY);
	await waitUntil(() => harness.pi.events.some(({ type }) => type === "auto_retry_start"));
	await harness.pi.send("abort_retry");
	await harness.pi.waitForIdle();
	child.release();
	await waitUntil(() => harness.getJournalEntries("ended").length);
	await delay(400);
	expect(harness.parentRequests).toHaveLength(2);
	expect(await harness.countInParentContext(FINAL_REPLY.text)).toBe(1);
});

/** Releases the child's reply and asserts that the parent sends no further request. */
async function expectNoWakeUp(harness, child) {
	const requestCount = harness.parentRequests.length;
	child.release();
	await delay(1000);
	expect(harness.parentRequests).toHaveLength(requestCount);
}

test.runIf(HAS_TMUX).each([
	["an overflow", OVERFLOW_REPLY],
	["a full context", { text: "Waiting", inputTokens: 49_999_000 }],
])("Escape during the compaction after %s suppresses wake-ups", async (_, reply) => {
	const child = createDeferredReply();
	const { harness, terminal } = await startTuiWithPrompt(120, [START_CALL, reply, { silent: true }], {
		child,
		piSettings,
	});
	await waitUntil(() => harness.parentRequests.length === 3);
	terminal.sendKeys("Escape");
	await terminal.waitForText("cancelled");
	await expectNoWakeUp(harness, child);
	await terminal.waitForText(FINAL_REPLY.text);
});

test.each([
	["/compact", (pi) => pi.send("compact")],
	["the summary of a branch", (pi) => pi.prompt("/back")],
])("Escape during %s suppresses wake-ups", async (_, summarize) => {
	const child = createDeferredReply();
	const files = createExtensionFile(`pi.registerCommand("back", { handler: (_, ctx) =>
		ctx.navigateTree(ctx.sessionManager.getBranch().find((e) => e.message?.role === "user").id, { summarize: true }) });`);
	const harness = await TestHarness.create({ child, files, piSettings });
	await harness.runTurn(START_CALL);
	harness.parentReplies.push({ silent: true });
	summarize(harness.pi).catch(() => {});
	await waitUntil(() => harness.parentReplies.length === 0);
	await harness.pressEscape();
	await expectNoWakeUp(harness, child);
	expect(await harness.countInParentContext(FINAL_REPLY.text)).toBe(1);
});

test("a compaction that an extension cancels is not treated as Escape", async () => {
	const child = createDeferredReply();
	const files = createExtensionFile(`pi.on("session_before_compact", () => ({ cancel: true }));`);
	const harness = await TestHarness.create({ child, files, piSettings });
	await harness.runTurn(START_CALL, { text: "Waiting", inputTokens: 49_999_000 });
	child.release();
	await waitUntil(() => harness.parentRequests.at(-1).context.includes(FINAL_REPLY.text), 5000);
});

test.each([
	["succeeds", { piSettings }, [() => delay(800, SUMMARY_REPLY)]],
	["has nothing to compact", {}, []],
	[
		"is cancelled by an extension",
		{ piSettings, files: createExtensionFile(`pi.on("session_before_compact", () => ({ cancel: true }));`) },
		[],
	],
	[
		"waits for an extension",
		{ piSettings, files: createExtensionFile(`pi.on("agent_settled", () => delay(30));`) },
		[SUMMARY_REPLY],
	],
])("a compaction that interrupts a turn and %s is not treated as Escape", async (_, options, summaries) => {
	const child = createDeferredReply();
	const harness = await TestHarness.create({ child, ...options });
	await harness.prompt(START_CALL, { silent: true }, ...summaries);
	await waitUntil(() => harness.parentRequests.length === 2);
	child.release();
	await waitUntil(() => harness.getJournalEntries("ended").length);
	await harness.pi.send("compact").catch(() => {});
	await waitUntil(() => harness.parentRequests.at(-1).context.includes(FINAL_REPLY.text), 5000);
});

test("a compaction one second after Escape does not re-enable wake-ups", async () => {
	const child = createDeferredReply();
	const harness = await TestHarness.create({ child, piSettings });
	await harness.prompt(START_CALL, { silent: true }, SUMMARY_REPLY);
	await waitUntil(() => harness.parentRequests.length === 2);
	await harness.pressEscape();
	await delay(1000);
	await harness.pi.send("compact");
	await expectNoWakeUp(harness, child);
});

test("Escape suppresses the wake-up for a run that ends during an earlier extension's slow agent_settled handler", async () => {
	const child = createDeferredReply();
	const harness = await createHarnessWithSlowExtension("event.aborted ? 600 : 0", { child });
	await harness.prompt(START_CALL, { silent: true });
	await waitUntil(() => harness.parentRequests.length === 2 && harness.childRequests.length === 1);
	await Promise.all([harness.pressEscape(), delay(150).then(() => expectNoWakeUp(harness, child))]);
	expect(await harness.countInParentContext(FINAL_REPLY.text)).toBe(1);
});

test("a result that is ready before a retry is included in the retried request", async () => {
	const child = createDeferredReply();
	const harness = await TestHarness.create({ child, piSettings: createRetrySettings(10) });
	await harness.runTurn(START_CALL, async () => {
		child.release();
		await waitUntil(() => harness.getJournalEntries("ended").length);
		return OVERLOADED_REPLY;
	});
	expect(await harness.countInParentContext(FINAL_REPLY.text)).toBe(1);
	expect(harness.parentRequests.map(({ context }) => context.includes(FINAL_REPLY.text))).toEqual([
		false,
		false,
		true,
		true,
	]);
});

test("a result that was queued behind the user's steer is added after Escape", async () => {
	const child = createDeferredReply();
	const harness = await TestHarness.create({ child, piSettings: createRetrySettings(1000) });
	await harness.prompt(START_CALL, OVERLOADED_REPLY, { silent: true });
	await waitUntil(() => harness.pi.events.some(({ type }) => type === "auto_retry_start"));
	await harness.pi.send("steer", { message: "Also this" });
	child.release();
	await waitUntil(() => harness.parentRequests.length === 3);
	await harness.pressEscape();
	await waitUntil(() => harness.pi.events.some(({ message }) => message?.customType === "subagent-result"), 5000);
	expect(await harness.countInParentContext(FINAL_REPLY.text)).toBe(1);
});
