import { appendFileSync, readFileSync, rmSync } from "node:fs";
import { expect, test } from "vitest";
import { createRetrySettings, OVERLOADED_REPLY } from "../support/extension-fixtures.mjs";
import {
	BACKGROUND_CHILD,
	createBashCall,
	createDeferredReply,
	createReplySequence,
	createToolCall,
	delay,
	FINAL_REPLY,
	READ_CALL,
	TestHarness,
	USER_PROMPT_MARKER,
	waitUntil,
} from "../support/harness.mjs";
import { RpcTestClient } from "../support/pi-process.mjs";

const REJECTED_REPLY = { http: 400, error: "REJECTED" };

test("a crash preserves a completed foreground result, partial progress and a queued task", async () => {
	const responders = {
		Quick: createReplySequence(FINAL_REPLY),
		Slow: createReplySequence({ ...createBashCall("sleep 405"), text: "SO-FAR" }),
	};
	const harness = await TestHarness.create({
		settings: { maxConcurrent: 1 },
		child: (request) => responders[request.prompts[0]]?.(request) ?? { text: "Resumed" },
	});
	await harness.prompt({ calls: ["Quick", "Slow", "Never begun"].map((task) => ["subagent", { task }]) });
	await waitUntil(() => harness.home.isProcessRunning("sleep 405"));
	await harness.pi.stop("SIGKILL");
	for (const _ of [1, 2]) {
		await harness.start("-c");
		expect(await harness.countInParentContext("THE-ANSWER")).toBe(1);
		expect(harness.parentRequests.at(-1).context.match(/status: interrupted/g)).toHaveLength(2);
		expect(harness.parentRequests.at(-1).context).toMatch(
			/interrupted \| cost: \$0.0010 \| turns: 1[\s\S]*SO-FAR[\s\S]*sleep 405/,
		);
		await harness.pi.stop();
	}
	await harness.start("-c");
	await harness.delegate({ resume: "never-begun", task: "Go on" });
	expect(harness.childRequests.at(-1).prompts).toEqual(["Never begun\n\nGo on"]);
});

test.each([
	["SIGTERM", FINAL_REPLY],
	["SIGINT", FINAL_REPLY],
	["SIGTERM", REJECTED_REPLY],
])(
	"%s in print mode after the reply %j kills the children, which the reopened session reports as interrupted",
	async (signal, reply) => {
		const harness = await TestHarness.create({ start: false, child: () => delay(300, createBashCall("sleep 406")) });
		harness.parentReplies.push(createToolCall("subagent", { task: "Sleep", ...BACKGROUND_CHILD }), reply);
		const run = harness.runPrintMode(USER_PROMPT_MARKER);
		await waitUntil(() => harness.home.isProcessRunning("sleep 406") && harness.parentRequests.length === 2);
		run.process.kill(signal);
		await waitUntil(() => harness.home.listProcesses().length === 0);
		await harness.start("-c");
		expect(await harness.countInParentContext("status: interrupted")).toBe(1);
	},
);

test.each(["SIGTERM", "SIGKILL"])("a child started before the first prompt is recovered after %s", async (signal) => {
	const harness = await TestHarness.create({ child: createReplySequence(createBashCall("sleep 408"), FINAL_REPLY) });
	await harness.runCommand("run worker Scan");
	await waitUntil(() => harness.home.isProcessRunning("sleep 408"));
	await harness.pi.stop(signal);
	await harness.start("-c");
	expect(await harness.countInParentContext("status: interrupted")).toBe(1);
	expect((await harness.delegate({ resume: "worker" })).status).toBe("completed");
});

test("a second Pi process on the same session does not take over a running child", async () => {
	const harness = await TestHarness.create({ child: createReplySequence(FINAL_REPLY, { silent: true }) });
	await harness.delegate({ name: "alpha" });
	const first = harness.pi;
	const earlierPi = new RpcTestClient(harness.home, [...harness.args, "-c"]);
	await earlierPi.send("get_state");
	await harness.delegate({ resume: "alpha", background: true });
	await harness.start("-c");
	expect(await harness.countInParentContext("interrupted")).toBe(0);
	for (const action of ["status", "wait"])
		expect((await harness.control(action)).output).toContain(
			`alpha belongs to another Pi process (${first.process.pid})`,
		);
	for (const pi of [harness.pi, earlierPi]) {
		harness.pi = pi;
		expect((await harness.delegate({ resume: "alpha" })).output).toContain(`another Pi process (${first.process.pid})`);
	}
});

test("switching sessions interrupts a foreground child", async () => {
	const harness = await TestHarness.create({ child: createDeferredReply() });
	await harness.prompt(createToolCall("subagent", { task: "Scan" }));
	await waitUntil(() => harness.childRequests.length === 1);
	const { sessionFile } = await harness.pi.send("get_state");
	await harness.pi.send("new_session");
	await harness.pi.send("switch_session", { sessionPath: sessionFile });
	expect(await harness.countInParentContext("status: interrupted")).toBe(1);
});

test("after a crash, each steer missing from the child's transcript is reported to the parent", async () => {
	const [first, failingReply] = [createDeferredReply(READ_CALL), createDeferredReply(OVERLOADED_REPLY)];
	const replies = [first, failingReply, () => ({ silent: true })];
	const harness = await TestHarness.create({ piSettings: createRetrySettings(10), child: () => replies.shift()() });
	await harness.delegate(BACKGROUND_CHILD);
	for (const [reply, text] of [
		[first, "SAVED"],
		[failingReply, "IN-FLIGHT"],
	]) {
		await waitUntil(() => !replies.includes(reply));
		await harness.control("steer", "alpha", text);
		reply.release();
	}
	await waitUntil(() => replies.length === 0);
	await harness.pi.stop("SIGKILL");
	await harness.start("-c");
	expect([
		await harness.countInParentContext("never read: SAVED"),
		await harness.countInParentContext("never read: IN-FLIGHT"),
	]).toEqual([0, 1]);
});

test("the tools work again once the cause of an error at session start is gone", async () => {
	const harness = await TestHarness.create({ child: createDeferredReply() });
	await harness.delegate(BACKGROUND_CHILD);
	await harness.pi.stop("SIGKILL");
	// Recovery lists the lock directory, which fails while a file has its path.
	const lockDirectory = harness.home.resolvePath("~/.pi/agent/subagent-sessions/.holds");
	rmSync(lockDirectory, { recursive: true });
	harness.home.write({ [lockDirectory]: "" });
	await harness.start("-c");
	await waitUntil(() => harness.pi.events.some(({ error }) => error?.includes("ENOTDIR")));
	rmSync(lockDirectory);
	expect((await harness.control("status", "alpha")).status).toBe("interrupted");
	expect((await harness.delegate({ background: true })).isError).toBe(false);
});

test.each([
	["a started record without a run", () => [{ event: "started" }]],
	["a started record without a plan", ({ run }) => [{ event: "started", run: { ...run, plan: undefined } }]],
	["an updated record with null progress", (started) => [started, { event: "updated", progress: null }]],
	["an ended record without a cause", (started) => [started, { event: "ended", progress: {} }]],
	["an ended record without progress", (started) => [started, { event: "ended", cause: { status: "failed" } }]],
	[
		"an ended record with empty progress",
		(started) => [started, { event: "ended", cause: { status: "failed" }, progress: {} }],
	],
	["a handed record without a call", (started) => [started, { event: "handed" }]],
])("%s does not hide the session's other runs", async (_, createRecords) => {
	const harness = await TestHarness.create();
	await harness.delegate({ name: "alpha" });
	const { sessionFile } = await harness.pi.send("get_state");
	await harness.pi.stop();
	const [{ v, owner, run }] = harness.getJournalEntries("started");
	const key = "malformed#1";
	const startedRecord = { event: "started", run: { ...run, key, id: "malformed" }, progress: {} };
	let { id: parentId, timestamp } = JSON.parse(readFileSync(sessionFile, "utf8").trim().split("\n").at(-1));
	for (const [index, record] of createRecords(startedRecord).entries()) {
		const data = { v, owner, key, ...record };
		const entry = { type: "custom", customType: "subagent", id: `appended-${index}`, parentId, timestamp, data };
		appendFileSync(sessionFile, `${JSON.stringify(entry)}\n`);
		parentId = entry.id;
	}
	await harness.start("-c");
	expect((await harness.control("status")).output).toMatch(/id: alpha.*status: completed/);
	expect(harness.pi.events.filter(({ type }) => type === "extension_error")).toEqual([]);
});
