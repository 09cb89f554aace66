import { expect, test } from "vitest";
import {
	createReplySequence,
	createToolCall,
	FINAL_REPLY,
	READ_CALL,
	TestHarness,
	waitUntil,
} from "../support/harness.mjs";
import { createWorktreeInput, runTaskAsCommand } from "../support/worktree-children.mjs";

/** The filter runs on the parent's uncommitted file, until `~/release` exists. */
async function createHarnessWithSlowFilter(options) {
	const harness = await TestHarness.create({ child: runTaskAsCommand, ...options });
	harness.home.write({ "~/filter": "until [ -e ~/release ]; do sleep 0.05; done; cat" });
	// With an old index the files are racily clean, so git runs the filter on them in the shared tree too.
	harness.home.runShell(
		"echo '*.txt filter=slow' >.git/info/attributes; git config filter.slow.clean 'sh ~/filter'; echo draft >draft.txt; touch -t 200001010000 .git/index",
	);
	const isFiltering = () => harness.home.isProcessRunning(`sh ${harness.home.root}/filter`);
	return Object.assign(harness, { isFiltering });
}

test("the first request overlaps the copy, and a read waits for it", async () => {
	const harness = await createHarnessWithSlowFilter({ child: createReplySequence(READ_CALL, FINAL_REPLY) });
	await harness.prompt(createToolCall("subagent", createWorktreeInput("Read")));
	await waitUntil(() => harness.isFiltering() && harness.childRequests.length === 1);
	harness.home.write({ "~/release": "" });
	await harness.pi.waitForIdle();
	expect(harness.childRequests[1].results).toEqual(["Some notes.\n"]);
});

test("a background call returns once the worktree is whole, so the parent's next edit stays out of it", async () => {
	const harness = await TestHarness.create({ child: runTaskAsCommand });
	await harness.runTurn(
		createToolCall("subagent", createWorktreeInput("cp notes.txt copy", { background: true })),
		createToolCall("write", { path: "notes.txt", content: "later" }),
		createToolCall("subagent_control", { action: "wait" }),
		createToolCall("subagent_control", { action: "apply", id: "w" }),
	);
	expect(harness.home.read("copy")).toBe("Some notes.\n");
});

test("a background call does not wait for a slot", async () => {
	const harness = await TestHarness.create({ child: runTaskAsCommand, settings: { maxConcurrent: 1 } });
	await harness.delegate({ task: "sleep 415", background: true });
	expect((await harness.delegate(createWorktreeInput("true", { background: true }))).status).toBe("queued");
});

const INTERRUPTIONS = {
	Escape: { input: {}, interrupt: (harness) => harness.pressEscape(), status: "stopped" },
	stop: { input: {}, interrupt: (harness) => harness.runCommand("stop w"), status: "stopped" },
	timeoutMs: { input: { timeoutMs: 2000 }, interrupt: () => {}, status: "paused" },
};

test.each(
	Object.keys(INTERRUPTIONS).flatMap((name) => [
		[name, true],
		[name, false],
	]),
)("%s ends a filter that hangs (worktree: %s)", async (name, worktree) => {
	const { input, interrupt, status } = INTERRUPTIONS[name];
	const harness = await createHarnessWithSlowFilter();
	await harness.prompt(createToolCall("subagent", { name: "w", task: "touch ~/ran", worktree, ...input }));
	await waitUntil(harness.isFiltering);
	await interrupt(harness);
	await harness.pi.waitForIdle();
	await waitUntil(() => !harness.isFiltering());
	expect([(await harness.control("status", "w")).status, harness.home.fileExists("~/ran")]).toEqual([status, false]);
	expect(harness.home.runShell("ls ~/.pi/agent/subagent-worktrees 2>/dev/null; git for-each-ref refs/pi-deputy")).toBe(
		"",
	);
});

test("a stop after the child's answer ends a filter that hangs on its work, which still applies", async () => {
	const harness = await TestHarness.create({ child: runTaskAsCommand });
	harness.home.runShell("echo '*.x filter=slow' >.git/info/attributes; git config filter.slow.clean 'sleep 416'");
	await harness.delegate(createWorktreeInput("echo precious >a.x", { background: true }));
	await waitUntil(() => harness.home.isProcessRunning("sleep 416"));
	expect((await harness.control("stop", "w")).output).toMatch(/could not be put on a branch.*timed out after 5000 ms/);
	await harness.control("apply", "w");
	expect([harness.home.read("a.x"), harness.home.isProcessRunning("sleep 416")]).toEqual(["precious\n", false]);
});
