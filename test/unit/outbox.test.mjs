import * as fc from "fast-check";
import { expect, test } from "vitest";
import { findUndeliveredRuns, RESULT_MESSAGE_TYPE, wasReturnedToScript } from "../../src/delivery/outbox.ts";
import { JournalWriter } from "../../src/storage/journal-writer.ts";
import { createTestRun, endRun } from "../support/factories.mjs";

const SESSION_ID = "parent-session";
const BACKGROUND_RUN = endRun(createTestRun("background", { background: true, toolCallId: "start" }));
const FOREGROUND_RUN = endRun(createTestRun("foreground", { toolCallId: "start" }));
const SCRIPT_RUN = endRun(createTestRun("scripted", { toolCallId: "script/1" }));

function createJournalEntry(run, event, owner = SESSION_ID) {
	const entry = { type: "custom" };
	const writer = new JournalWriter(owner);
	writer.connect({ appendEntry: (customType, data) => Object.assign(entry, { customType, data }) });
	writer.recordEvent(run, event);
	return entry;
}

const createStartEntry = (run, owner) => createJournalEntry(run, { type: "queued" }, owner);
const createClaimEntry = (run, toolCallId) => createJournalEntry(run, { type: "resultClaimed", toolCallId });
const createToolResult = (toolCallId, isError = false) => ({
	type: "message",
	message: { role: "toolResult", toolCallId, isError },
});
const createResultMessage = (...runs) => ({
	type: "custom_message",
	customType: RESULT_MESSAGE_TYPE,
	details: { runs: runs.map(({ key, sessionId }) => ({ key, result: { sessionId } })) },
});
const createSession = (branch, otherBranch = []) => ({
	getSessionId: () => SESSION_ID,
	getBranch: () => branch,
	getEntries: () => [...branch, ...otherBranch],
});
const isUndelivered = (run, branch, otherBranch) =>
	findUndeliveredRuns([run], createSession(branch, otherBranch)).includes(run);

test.each([
	["an active run", createTestRun("active", { background: true })],
	["a nested run", endRun(createTestRun("nested", { parent: "outer#1" }))],
])("the outbox excludes %s", (_, run) => {
	expect(isUndelivered(run, [createStartEntry(run)])).toBe(false);
});

test("a foreground result is undelivered until its tool result is saved", () => {
	const branch = [createStartEntry(FOREGROUND_RUN), createToolResult("other")];
	expect(isUndelivered(FOREGROUND_RUN, branch)).toBe(true);
	expect(isUndelivered(FOREGROUND_RUN, [...branch, createToolResult("start")])).toBe(false);
});

test("an earlier tool result with the same call id does not deliver a result", () => {
	expect(isUndelivered(FOREGROUND_RUN, [createToolResult("start"), createStartEntry(FOREGROUND_RUN)])).toBe(true);
});

test("the tool result that starts a background run does not deliver its result", () => {
	expect(isUndelivered(BACKGROUND_RUN, [createStartEntry(BACKGROUND_RUN), createToolResult("start")])).toBe(true);
});

test("a claimed result is undelivered until the claiming call's result is saved", () => {
	const branch = [createStartEntry(BACKGROUND_RUN), createClaimEntry(BACKGROUND_RUN, "wait")];
	expect(isUndelivered(BACKGROUND_RUN, branch)).toBe(true);
	expect(isUndelivered(BACKGROUND_RUN, [...branch, createToolResult("wait")])).toBe(false);
});

test("a result that a script claims is delivered only if the script succeeds", () => {
	const branch = [createStartEntry(BACKGROUND_RUN), createClaimEntry(BACKGROUND_RUN, "script/2")];
	expect(isUndelivered(BACKGROUND_RUN, [...branch, createToolResult("script", true)])).toBe(true);
	expect(isUndelivered(BACKGROUND_RUN, [...branch, createToolResult("script")])).toBe(false);
});

test("a script's tool result delivers its foreground runs, even if the script fails", () => {
	expect(isUndelivered(SCRIPT_RUN, [createStartEntry(SCRIPT_RUN), createToolResult("script", true)])).toBe(false);
});

test("a result message with the same key and another session id does not deliver a result", () => {
	const copiedMessage = createResultMessage({ ...BACKGROUND_RUN, sessionId: "other" });
	expect(isUndelivered(BACKGROUND_RUN, [copiedMessage, createStartEntry(BACKGROUND_RUN)])).toBe(true);
});

test("journal entries of another owner do not deliver a result", () => {
	const copiedEntries = [createStartEntry(FOREGROUND_RUN, "other-session"), createToolResult("start")];
	expect(isUndelivered(FOREGROUND_RUN, [...copiedEntries, createStartEntry(FOREGROUND_RUN)])).toBe(true);
});

test("the branch that started a run receives its result even if another branch has it", () => {
	const otherBranch = [createResultMessage(BACKGROUND_RUN)];
	expect(isUndelivered(BACKGROUND_RUN, [createStartEntry(BACKGROUND_RUN)], otherBranch)).toBe(true);
});

test("a branch that did not start a run receives its result only if no branch has it", () => {
	const otherBranch = [createStartEntry(BACKGROUND_RUN)];
	expect(isUndelivered(BACKGROUND_RUN, [], otherBranch)).toBe(true);
	expect(isUndelivered(BACKGROUND_RUN, [], [...otherBranch, createResultMessage(BACKGROUND_RUN)])).toBe(false);
});

test("the outbox holds exactly the background runs that no saved result message lists", async () => {
	const runs = [..."abcdef"].map((id) => endRun(createTestRun(id, { background: true })));
	await fc.assert(
		fc.property(fc.array(fc.shuffledSubarray(runs), { maxLength: 3 }), (batches) => {
			const branch = [
				...runs.map((run) => createStartEntry(run)),
				...batches.map((batch) => createResultMessage(...batch)),
			];
			const expectedRuns = runs.filter((run) => !batches.flat().includes(run));
			expect(findUndeliveredRuns(runs, createSession(branch))).toEqual(expectedRuns);
		}),
	);
});

test.each([
	["a foreground call in a script", true, SCRIPT_RUN, []],
	["a direct foreground call", false, FOREGROUND_RUN, []],
	["a wait in a script", true, BACKGROUND_RUN, [createClaimEntry(BACKGROUND_RUN, "script/2")]],
	["a direct wait", false, BACKGROUND_RUN, [createClaimEntry(BACKGROUND_RUN, "wait")]],
])("wasReturnedToScript after %s is %s", (_, expected, run, branch) => {
	expect(wasReturnedToScript(run, createSession(branch))).toBe(expected);
});
