import { appendFileSync, mkdirSync, mkdtempSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as fc from "fast-check";
import { afterAll, expect, test } from "vitest";
import { listUnreadSteers, loadContinuation } from "../../src/detach/continuation.ts";
import { RunDirectory } from "../../src/detach/run-directory.ts";
import { RunFollower } from "../../src/detach/run-follower.ts";
import { appendLogRecord } from "../../src/detach/run-log.ts";
import { RunRecorder } from "../../src/detach/run-recorder.ts";
import { createRun } from "../../src/runs/run.ts";
import { Supervisor } from "../../src/runs/supervisor.ts";
import { DetachedRuns } from "../../src/service/detached-runs.ts";
import { findLockOwnerPid } from "../../src/storage/run-locks.ts";

const root = mkdtempSync(join(tmpdir(), "deputy-test-"));
afterAll(() => rmSync(root, { recursive: true }));

function createFixture() {
	const sessionFile = join(mkdtempSync(join(root, "run-")), "child.jsonl");
	const plan = { model: { provider: "p", id: "m", thinking: "off" }, background: true, notes: [] };
	const run = createRun({ key: "a#1", id: "a", sessionId: "session", sessionFile, plan }, { startedAt: 0 });
	const directory = RunDirectory.locate(run);
	directory.writeSpec({ run });
	const append = (state, time = Date.now()) =>
		appendLogRecord(directory.logFile, { time, state: { progress: run.progress, ...state } });
	const createFollower = (options) => {
		const supervisor = new Supervisor(() => {});
		supervisor.restore(run);
		return new RunFollower({
			supervisor,
			run,
			directory,
			bookedCount: 0,
			isSameVersion: true,
			canReattach: true,
			...options,
		});
	};
	return { run, directory, append, createFollower };
}

test("whatever writes are torn and imports are cut short, each usage record is booked once, in order", () => {
	const step = fc.record({ tornBytes: fc.nat(20), importLimit: fc.nat(3) });
	fc.assert(
		fc.property(fc.array(step, { maxLength: 8 }), (steps) => {
			const { directory, createFollower } = createFixture();
			const booked = [];
			const importUpTo = (limit) =>
				createFollower({
					bookedCount: booked.length,
					bookUsage: (usage) => booked.length < limit && booked.push(usage),
				}).importLog();
			for (const [index, { tornBytes, importLimit }] of steps.entries()) {
				const record = { time: 0, usage: { index } };
				appendLogRecord(directory.logFile, record);
				truncateSync(directory.logFile, statSync(directory.logFile).size - tornBytes);
				importUpTo(booked.length + importLimit);
				if (tornBytes > 0) appendLogRecord(directory.logFile, record);
			}
			importUpTo(Number.POSITIVE_INFINITY);
			expect(booked).toEqual(steps.map((_, index) => ({ index })));
		}),
		{ numRuns: 40 },
	);
});

test("the stored form of version 1 is read, and other versions are skipped", () => {
	const { directory } = createFixture();
	const state = { progress: { said: "Done", inbox: [] }, cause: { status: "completed" }, isEnded: true };
	appendFileSync(
		directory.logFile,
		[
			{ v: 1, time: 1, state },
			{ v: 2, state: {} },
		]
			.map((line) => `\n${JSON.stringify(line)}`)
			.join(""),
	);
	expect(directory.readLog().state).toEqual({ ...state, progress: { lastAssistantText: "Done", pendingSteers: [] } });
});

const SUSPENDED = { cause: { status: "interrupted", handOff: "dialog" } };
test.each([
	["a dead host", {}, {}, { type: "end", cause: { status: "interrupted" } }],
	[
		"a host that died while saving an answer",
		{ cause: { status: "completed" } },
		{},
		{ cause: { status: "completed" } },
	],
	["a dialog", SUSPENDED, {}, { type: "reattach" }],
	["a dialog, without a UI", SUSPENDED, { canReattach: false }, { type: "leave" }],
	["a dialog, after an update", SUSPENDED, { isSameVersion: false }, { cause: { status: "interrupted" } }],
])("the action for an unowned run after %s", (_, state, options, expected) => {
	const { append, createFollower } = createFixture();
	append(state);
	expect(createFollower(options).poll()).toMatchObject(expected);
});

test.each([
	[true, 65],
	[false, 5],
])("with isCounting %s, the time since the last record leaves %i s used", (isCounting, expectedSeconds) => {
	const { run, directory, append } = createFixture();
	append({ isCounting, checkpoint: { elapsedMs: 5000, warning: {}, questions: [] } });
	const { continuity } = loadContinuation(run, directory, { ...directory.readLog(), unloggedMs: 60_000 });
	expect(continuity.getCheckpoint().elapsedMs).toBe(expectedSeconds * 1000);
});

test("a consumed steer is repeated unless the transcript has it, and a saved answer is not requested again", () => {
	const { run, directory, append } = createFixture();
	append({ progress: { ...run.progress, pendingSteers: ["SAVED", "LOST"] } }, 0);
	append({});
	const messages = [
		{ role: "user", content: "SAVED" },
		{ role: "assistant", content: [], stopReason: "stop" },
	];
	const lines = messages.map((message) => `${JSON.stringify({ type: "message", timestamp: new Date(), message })}\n`);
	writeFileSync(run.sessionFile, lines.join(""));
	expect(loadContinuation(run, directory, directory.readLog())).toMatchObject({
		run: { progress: { pendingSteers: ["LOST"] } },
		continuity: { hasAnswered: true },
	});
});

test.each([
	["identical pending steers", [["A"], ["A", "A"]], ["A", "A"]],
	["a lost steer and an identical pending one", [["A"], [], ["A"]], ["A", "A"]],
	["a lost steer that a second owner has queued again", [["A"], [], ["A"]], ["A"], 2],
	["a steer that two owners have lost", [["A"], [], ["A"], []], ["A"], 2],
])("the unread steers after %s", (_, states, expected, secondOwnerIndex = 0) => {
	const { run, directory, append } = createFixture();
	for (const [index, pendingSteers] of states.entries())
		append({ progress: { ...run.progress, pendingSteers }, isFirstOfOwner: index === secondOwnerIndex });
	expect(listUnreadSteers(directory.readLog(), [])).toEqual(expected);
});

test("a requested steer applies once, also if its owner dies between logging and removing it", () => {
	const { run, directory, append, createFollower } = createFixture();
	for (const _ of [1, 2]) directory.addRequest({ type: "steered", text: "A" });
	const progress = { ...run.progress, pendingSteers: ["A"] };
	append({ progress, requestId: directory.listRequests()[0].id });
	const follower = createFollower();
	const { supervisor } = follower.options;
	const listPendingSteers = () => supervisor.getRun(run.key).progress.pendingSteers;
	follower.importLog();
	expect(listPendingSteers()).toEqual(["A", "A"]);

	supervisor.restore({ ...run, progress });
	const continuity = {};
	const recorder = new RunRecorder({ supervisor, key: run.key, directory, continuity });
	continuity.onTurnBoundary();
	recorder[Symbol.dispose]();
	expect([listPendingSteers(), directory.listRequests()]).toEqual([["A", "A"], []]);
});

test("a reused process id does not hold a run's lock", () => {
	const { run } = createFixture();
	const lockDirectory = join(run.sessionFile, "../.holds");
	mkdirSync(lockDirectory);
	writeFileSync(join(lockDirectory, `session.${process.ppid}.otherStartTime`), "");
	expect(findLockOwnerPid(run)).toBeUndefined();
});

test("a process that is not Pi's command line, such as an SDK host, cannot detach", () => {
	const parent = { ctx: { sessionManager: { getSessionFile: () => "session.jsonl" } } };
	expect(() => new DetachedRuns({}).assertSupported(parent)).toThrow("this is an SDK host");
});
