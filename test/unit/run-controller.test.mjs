import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { compileAnswerSchema } from "../../src/policy/answer-schema.ts";
import { RunController } from "../../src/runner/run-controller.ts";
import { getStatus, getTerminationCause } from "../../src/runs/run.ts";
import { Supervisor } from "../../src/runs/supervisor.ts";
import { createTestRun } from "../support/factories.mjs";

const STOPPED_CAUSE = { status: "stopped", reason: "the user stopped it" };
const COUNT_SCHEMA = compileAnswerSchema('{"type":"object","required":["count"]}', "answer");
const FALLBACK_MODEL = { provider: "b", id: "gemini-3", thinking: "low" };
/** With the grace period, the deadline is at 15 s. */
const TEN_SECOND_BUDGET = { timeoutMs: 10_000 };
const advanceTime = (durationMs = 0) => vi.advanceTimersByTimeAsync(durationMs);
const createPendingPromise = () => new Promise(() => {});

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

/** A `ChildSession` that stays busy after each prompt, until the test calls `becomeIdle`. */
class FakeChild {
	prompts = [];
	closeCount = 0;
	becomeIdle;

	prompt(text) {
		this.prompts.push(text);
		return new Promise((resolve) => {
			this.becomeIdle = resolve;
		});
	}

	async abort() {}

	async close() {
		this.closeCount++;
	}
}

/** Starts a run in a real supervisor. `openChild` receives the fake child and resolves once it is open. */
async function startRun({ schema, openChild = async (child) => child, ...planOverrides } = {}) {
	const supervisor = new Supervisor(expect.unreachable);
	const run = createTestRun("a", planOverrides);
	const child = new FakeChild();
	let api;
	supervisor.enqueue(run, (context) => {
		const controller = new RunController(context, schema);
		api = controller.api;
		return controller.runUntilClosed(() => openChild(child), "Task");
	});
	await advanceTime();
	const emitReply = (text, overrides) =>
		api.emitEvent({ type: "reply", reply: { model: "a/gpt-5", text, stopReason: "stop", ...overrides } });
	return {
		...{ supervisor, child, api, emitReply },
		getRun: () => supervisor.getRun(run.key),
		getCause: () => getTerminationCause(supervisor.getRun(run.key)),
		dispatch: (event) => supervisor.dispatch(run.key, event),
		async finishPrompt(text, overrides) {
			emitReply(text, overrides);
			child.becomeIdle();
			await advanceTime();
		},
	};
}

test("an answer completes the run, closes the child and leaves no timer", async () => {
	const { child, finishPrompt, getRun } = await startRun();
	await finishPrompt("Answer");
	await advanceTime(1);
	expect(getStatus(getRun())).toBe("completed");
	expect(getRun().progress).toMatchObject({ lastAssistantText: "Answer", turns: 1 });
	expect(child).toMatchObject({ prompts: ["Task"], closeCount: 1 });
	expect(vi.getTimerCount()).toBe(0);
});

test.each([
	[{ stopReason: "error", error: "400 rejected" }, "400 rejected"],
	[{ stopReason: "aborted" }, "aborted"],
	[{ stopReason: "length" }, "output limit"],
])("a final reply with %o fails the run", async (overrides, expectedReason) => {
	const { finishPrompt, getCause } = await startRun();
	await finishPrompt("Partial", overrides);
	expect(getCause()).toEqual({ status: "failed", reason: expect.stringContaining(expectedReason) });
});

test("a prompt that produces no reply fails the run", async () => {
	const { child, getCause } = await startRun();
	child.becomeIdle();
	await advanceTime();
	expect(getCause()).toEqual({ status: "failed", reason: expect.stringContaining("`input` hook") });
});

test.each([
	["an empty reply", " ", "stop"],
	["text beside a tool call", "Let me check", "toolUse"],
])("after %s, the controller requests an answer", async (_, text, stopReason) => {
	const { child, finishPrompt, getCause } = await startRun();
	await finishPrompt(text, { stopReason });
	expect(child.prompts[1]).toContain("without an answer");
	await finishPrompt("Answer");
	expect(getCause()).toEqual({ status: "completed" });
});

test("a second empty reply fails the run", async () => {
	const { finishPrompt, getCause } = await startRun();
	await finishPrompt("");
	await finishPrompt("");
	expect(getCause()).toEqual({ status: "failed", reason: expect.stringContaining("without an answer") });
});

test("an error while opening the child is a startup failure", async () => {
	const { getCause } = await startRun({ openChild: () => Promise.reject(new Error("No API key")) });
	expect(getCause()).toEqual({ status: "failed", reason: "No API key", isStartupFailure: true });
});

test("a stop does not wait for the child to open, and the child is closed once it does", async () => {
	const opening = Promise.withResolvers();
	const { child, dispatch, getRun } = await startRun({ openChild: () => opening.promise });
	dispatch({ type: "closed", cause: STOPPED_CAUSE });
	await advanceTime();
	expect(getStatus(getRun())).toBe("stopped");
	opening.resolve(child);
	await advanceTime();
	expect(child).toMatchObject({ prompts: [], closeCount: 1 });
});

test("a child whose abort and close never settle is abandoned after their timeouts", async () => {
	const { child, dispatch, getRun } = await startRun();
	Object.assign(child, { abort: createPendingPromise, close: createPendingPromise });
	dispatch({ type: "closed", cause: STOPPED_CAUSE });
	await advanceTime(4000);
	expect(getStatus(getRun())).toBe("stopped");
	expect(getRun().progress.notes).toEqual([
		expect.stringContaining("timed out after 1000 ms"),
		expect.stringContaining("timed out after 3000 ms"),
	]);
});

test("pollMessages returns each steer once, in order", async () => {
	const { api, dispatch } = await startRun();
	for (const text of ["First", "Second"]) dispatch({ type: "steered", text });
	expect(await api.pollMessages()).toEqual({ messages: ["First", "Second"], shouldStop: false });
	expect(await api.pollMessages()).toEqual({ messages: [], shouldStop: false });
});

test("a steer that arrives during the final reply starts another prompt", async () => {
	const { child, dispatch, finishPrompt, getCause, getRun } = await startRun();
	dispatch({ type: "steered", text: "Late steer" });
	await finishPrompt("First answer");
	expect(getCause()).toBeUndefined();
	expect(child.prompts[1]).toMatch(/final answer again\.\n\nLate steer$/);
	await finishPrompt("Second answer");
	expect(getStatus(getRun())).toBe("completed");
});

test("a closing run keeps its unread steers pending", async () => {
	const { api, dispatch, getRun } = await startRun();
	dispatch({ type: "steered", text: "Unread" });
	dispatch({ type: "closed", cause: STOPPED_CAUSE });
	expect(await api.pollMessages()).toEqual({ messages: [], shouldStop: true });
	expect(getRun().progress.pendingSteers).toEqual(["Unread"]);
});

test("an answer after timeoutMs and the wrap-up warning pauses the run and is kept", async () => {
	const { api, finishPrompt, getCause, getRun } = await startRun({ budget: TEN_SECOND_BUDGET });
	await advanceTime(10_000);
	expect((await api.pollMessages()).messages).toEqual([expect.stringContaining("Call no more tools")]);
	await finishPrompt("Summary");
	expect(getCause()).toEqual({ status: "paused", reason: "its time budget of 10 s ran out" });
	expect(getRun().progress.lastAssistantText).toBe("Summary");
});

test.each([
	["is busy", undefined],
	["never opens", createPendingPromise],
])("a run whose child %s pauses at the end of the grace period", async (_, openChild) => {
	const { getCause } = await startRun({ budget: TEN_SECOND_BUDGET, openChild });
	await advanceTime(14_999);
	expect(getCause()).toBeUndefined();
	await advanceTime(1);
	expect(getCause()).toEqual({ status: "paused", reason: "its time budget of 10 s ran out" });
});

test("a child that ignores the wrap-up warning is stopped two turns later", async () => {
	const { api, emitReply, getCause } = await startRun({ budget: { maxTurns: 1 } });
	const stopDecisions = [];
	for (let turn = 0; turn < 3; turn++) {
		emitReply("", { stopReason: "toolUse" });
		stopDecisions.push((await api.pollMessages()).shouldStop);
	}
	expect(stopDecisions).toEqual([false, false, true]);
	expect(getCause().status).toBe("paused");
});

test.each(["a#1", "nested#1"])("the deadline excludes the time that %s waits for a dialog", async (key) => {
	const { supervisor, getCause } = await startRun({ budget: TEN_SECOND_BUDGET });
	supervisor.enqueue(createTestRun("nested", { parent: "a#1" }), createPendingPromise);
	await advanceTime(5000);
	supervisor.dispatch(key, { type: "dialogChanged", title: "Allow?" });
	await advanceTime(3_600_000);
	supervisor.dispatch(key, { type: "dialogChanged", title: undefined });
	await advanceTime(9999);
	expect(getCause()).toBeUndefined();
	await advanceTime(1);
	expect(getCause().status).toBe("paused");
});

test.each([{ type: "requestStarted" }, { type: "compactionProgress", isStreaming: true }])(
	"after $type, the run fails stallMs after the last stream event",
	async (event) => {
		const { api, getCause } = await startRun({ budget: { stallMs: 2000 } });
		api.emitEvent(event);
		await advanceTime(1999);
		api.emitEvent({ type: "stream", text: "Token" });
		await advanceTime(1999);
		expect(getCause()).toBeUndefined();
		await advanceTime(1);
		expect(getCause()).toEqual({ status: "failed", reason: "the model stream was silent for 2 s" });
	},
);

test("stallMs does not apply while a tool executes", async () => {
	const { api, emitReply, getRun } = await startRun({ budget: { stallMs: 2000 } });
	api.emitEvent({ type: "requestStarted" });
	emitReply("", { stopReason: "toolUse" });
	await advanceTime(60_000);
	expect(getStatus(getRun())).toBe("running");
});

test("selectFallbackModel returns each fallback once", async () => {
	const { api, getRun } = await startRun({ fallbacks: [FALLBACK_MODEL] });
	expect(await api.selectFallbackModel("503")).toEqual(FALLBACK_MODEL);
	expect(await api.selectFallbackModel("503")).toBeUndefined();
	expect(getRun().progress.notes).toEqual([expect.stringMatching(/a\/gpt-5 failed \(503\).*b\/gemini-3/)]);
});

test("a fallback model is recorded for resumes only after a successful reply", async () => {
	const { api, emitReply, getRun } = await startRun({ fallbacks: [FALLBACK_MODEL] });
	await api.selectFallbackModel("503");
	emitReply("", { stopReason: "error" });
	expect(getRun().progress.fallback).toBeUndefined();
	emitReply("Answer");
	expect(getRun().progress.fallback).toEqual(FALLBACK_MODEL);
});

test("a valid submitted answer stops the child at the next poll, and completes the run", async () => {
	const { api, finishPrompt, getCause, getRun } = await startRun({ schema: COUNT_SCHEMA });
	await api.submitAnswer({ count: 3 });
	expect(await api.pollMessages()).toEqual({ messages: [], shouldStop: true });
	await finishPrompt("", { stopReason: "aborted" });
	expect(getCause()).toEqual({ status: "completed" });
	expect(getRun().progress.structuredOutput).toEqual({ count: 3 });
});

test("submitAnswer rejects a value that does not match the schema", async () => {
	const { api, getRun } = await startRun({ schema: COUNT_SCHEMA });
	await expect(api.submitAnswer({})).rejects.toThrow("count");
	expect(getRun().progress.structuredOutput).toBeUndefined();
});

test("valid JSON in the final text is accepted as structured output", async () => {
	const { finishPrompt, getRun } = await startRun({ schema: COUNT_SCHEMA });
	await finishPrompt('{"count":3}');
	expect(getStatus(getRun())).toBe("completed");
	expect(getRun().progress.structuredOutput).toEqual({ count: 3 });
});

test("the third validation failure fails the run, counting tool calls and text together", async () => {
	const { api, finishPrompt, getCause } = await startRun({ schema: COUNT_SCHEMA });
	api.emitEvent({ type: "validationFailed", reason: "count is missing" });
	await finishPrompt("Not JSON");
	expect(getCause()).toBeUndefined();
	await finishPrompt("Not JSON");
	expect(getCause()).toEqual({ status: "failed", reason: expect.stringContaining("3 times") });
});

test("a steer after a submitted answer discards that answer", async () => {
	const { api, dispatch, finishPrompt, getCause, getRun } = await startRun({ schema: COUNT_SCHEMA });
	await api.submitAnswer({ count: 3 });
	dispatch({ type: "steered", text: "Count again" });
	await finishPrompt("", { stopReason: "toolUse" });
	expect(getCause()).toBeUndefined();
	expect(getRun().progress.structuredOutput).toBeUndefined();
});
