import { EventEmitter } from "node:events";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { WakePolicy } from "../../src/delivery/wake-policy.ts";
import { Supervisor } from "../../src/runs/supervisor.ts";
import { createTestRun, endRun } from "../support/factories.mjs";

const DETECTION_WINDOW_MS = 500;
const RUN = endRun(createTestRun("a", { background: true }));

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

/** Attaches a policy that knows `RUN` to a fake Pi, whose session holds `entries`. */
function createPolicy(entries = []) {
	const supervisor = new Supervisor(expect.unreachable);
	const policy = new WakePolicy(supervisor);
	const pi = Object.assign(new EventEmitter(), { isIdle: true });
	const sessionManager = {
		getLeafEntry: () => entries.at(-1),
		getEntry: (id) => entries.find((entry) => entry.id === id),
	};
	supervisor.restore(RUN);
	policy.connect(pi, { isIdle: () => pi.isIdle, sessionManager });
	return { policy, pi, supervisor };
}

test.each([
	[{ status: "completed" }, true],
	[{ status: "failed" }, true],
	[{ status: "paused" }, true],
	[{ status: "stopped" }, true],
	[{ status: "stopped", byUser: true }, false],
	[{ status: "interrupted" }, false],
])("shouldTriggerTurn for the termination cause %o is %s", (cause, expected) => {
	expect(createPolicy().policy.shouldTriggerTurn(endRun(createTestRun("b"), cause))).toBe(expected);
});

test("a turn that ends normally suppresses no wake-up", () => {
	const { policy, pi } = createPolicy();
	pi.emit("agent_settled", { aborted: false });
	expect(policy.shouldTriggerTurn(RUN)).toBe(true);
});

test("an abort suppresses the wake-ups of existing runs, and not of later runs", () => {
	const { policy, pi, supervisor } = createPolicy();
	const laterRun = endRun(createTestRun("later"));
	pi.emit("agent_settled", { aborted: true });
	supervisor.restore(laterRun);
	expect(policy.shouldTriggerTurn(RUN)).toBe(false);
	vi.advanceTimersByTime(DETECTION_WINDOW_MS);
	expect(policy.shouldTriggerTurn(RUN)).toBe(false);
	expect(policy.shouldTriggerTurn(laterRun)).toBe(true);
});

test.each([
	["user", true],
	["assistant", false],
	["custom", false],
])("after an abort and a message with the role %s, shouldTriggerTurn is %s", (role, expected) => {
	const { policy, pi } = createPolicy();
	pi.emit("agent_settled", { aborted: true });
	vi.advanceTimersByTime(DETECTION_WINDOW_MS);
	pi.emit("message_end", { message: { role } });
	expect(policy.shouldTriggerTurn(RUN)).toBe(expected);
});

test.each(["session_compact", "session_compact_failed"])(
	"the abort that precedes a long manual compaction suppresses no wake-up after %s",
	(eventName) => {
		const { policy, pi } = createPolicy();
		pi.emit("agent_settled", { aborted: true });
		pi.isIdle = false;
		pi.emit("session_before_compact", { signal: new AbortController().signal });
		vi.advanceTimersByTime(60_000);
		pi.emit(eventName, { reason: "manual" });
		expect(policy.shouldTriggerTurn(RUN)).toBe(true);
	},
);

test.each([
	["a manual compaction after the detection window", "manual", DETECTION_WINDOW_MS],
	["an automatic compaction", "threshold", 0],
])("%s does not end the suppression", (_, reason, idleMs) => {
	const { policy, pi } = createPolicy();
	pi.emit("agent_settled", { aborted: true });
	vi.advanceTimersByTime(idleMs);
	pi.emit("session_compact", { reason });
	expect(policy.shouldTriggerTurn(RUN)).toBe(false);
});

test.each(["session_before_compact", "session_before_tree"])(
	"aborting the summary of %s suppresses wake-ups",
	(eventName) => {
		const { policy, pi } = createPolicy();
		const controller = new AbortController();
		pi.emit(eventName, { signal: controller.signal });
		controller.abort();
		pi.emit("session_compact_failed", { reason: "manual" });
		expect(policy.shouldTriggerTurn(RUN)).toBe(false);
	},
);

test.each([
	["503 overloaded", false],
	["prompt is too long: 300000 tokens > 200000 maximum", true],
])("after Pi drops a reply with the error %j and settles, shouldTriggerTurn is %s", (errorMessage, expected) => {
	const { policy, pi } = createPolicy([
		{ id: "reply", type: "message", message: { role: "assistant", stopReason: "error", errorMessage } },
		{ id: "edit", parentId: "reply", type: "context_edit", targetId: "reply" },
		{ id: "usage", parentId: "edit", type: "usage" },
	]);
	pi.emit("agent_settled", { aborted: false });
	expect(policy.shouldTriggerTurn(RUN)).toBe(expected);
});

test("suppressWakeUps applies only to the given runs", () => {
	const { policy } = createPolicy();
	policy.suppressWakeUps([RUN]);
	expect(policy.shouldTriggerTurn(RUN)).toBe(false);
	expect(policy.shouldTriggerTurn(endRun(createTestRun("b")))).toBe(true);
});

test("detach keeps the suppression and clears the timer", () => {
	const { policy, pi } = createPolicy();
	pi.emit("agent_settled", { aborted: true });
	policy.disconnect();
	expect(policy.shouldTriggerTurn(RUN)).toBe(false);
	expect(vi.getTimerCount()).toBe(0);
});
