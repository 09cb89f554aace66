import { expect, test } from "vitest";
import { selectNextRun } from "../../src/runs/queue.ts";
import { createTestRun } from "../support/factories.mjs";

const READ_ONLY_ACCESS = { tools: ["read"], deferredTools: [], shell: "read-only", network: false };
const createRunningRun = (id, options) => ({ ...createTestRun(id, options), phase: { name: "running" } });
const selectNextId = (runs, maxConcurrent = 8) => selectNextRun(runs, maxConcurrent)?.id;

test("a run that waits for its child frees its concurrency slot", () => {
	const outer = createRunningRun("outer");
	expect(selectNextId([outer, createTestRun("other")], 1)).toBeUndefined();
	expect(selectNextId([outer, createTestRun("inner", { parent: outer.key })], 1)).toBe("inner");
});

test("a process writer that waits for its child still blocks other writers in its workspace", () => {
	const writer = createRunningRun("writer", { process: true });
	const reader = createRunningRun("reader", { parent: writer.key, access: READ_ONLY_ACCESS });
	expect(selectNextId([writer, reader, createTestRun("other")])).toBeUndefined();
});

test.each([
	["a read-only run", { access: READ_ONLY_ACCESS }],
	["a writer in another workspace", { workspaceRoot: "/worktree" }],
])("a process writer does not block %s", (_, options) => {
	expect(selectNextId([createRunningRun("writer", { process: true }), createTestRun("other", options)])).toBe("other");
});

test("a process writer does not block its own descendants", () => {
	const writer = createRunningRun("writer", { process: true });
	const child = createRunningRun("child", { parent: writer.key });
	const unrelatedReader = createRunningRun("reader", { access: READ_ONLY_ACCESS });
	const queuedRuns = [createTestRun("other"), createTestRun("grandchild", { parent: child.key })];
	expect(selectNextId([writer, child, unrelatedReader, ...queuedRuns])).toBe("grandchild");
});

test("two waiting writers do not deadlock: their process children start one at a time", () => {
	const parents = [createRunningRun("a"), createRunningRun("b")];
	const firstOptions = { parent: "a#1", process: true };
	const secondChild = createTestRun("second", { parent: "b#1", process: true });
	const unrelatedWriter = createTestRun("other", { process: true });
	expect(selectNextId([...parents, unrelatedWriter, createTestRun("first", firstOptions), secondChild])).toBe("first");
	expect(selectNextId([...parents, createRunningRun("first", firstOptions), secondChild])).toBeUndefined();
});
