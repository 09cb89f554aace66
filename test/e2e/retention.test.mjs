import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createBashCall, createReplySequence, FINAL_REPLY, TestHarness } from "../support/harness.mjs";

test("keepRuns retains running children, children with unapplied changes and unrelated files", async () => {
	const responders = {
		Hold: createReplySequence({ silent: true }),
		Write: createReplySequence(createBashCall("touch new"), FINAL_REPLY),
	};
	const files = { "~/.pi/agent/subagent-sessions/mine.jsonl": "{}" };
	const harness = await TestHarness.create({
		files,
		settings: { keepRuns: 1 },
		child: (request) => responders[request.prompts[0]]?.(request) ?? FINAL_REPLY,
	});
	await harness.delegate({ task: "Hold", background: true });
	await harness.delegate({ task: "Write", worktree: true });
	for (const task of ["Old", "New"]) await harness.delegate({ task });
	const names = readdirSync(join(harness.home.agentDir, "subagent-sessions")).flatMap(
		(name) => /([a-z]+)\.jsonl$/.exec(name)?.[1] ?? [],
	);
	expect(names.toSorted()).toEqual(["hold", "mine", "new", "write"]);
});

test("keepRuns applies to children whose result a print-mode command has printed", async () => {
	const harness = await TestHarness.create({ start: false, settings: { keepRuns: 1 } });
	for (const _ of [1, 2]) await harness.runPrintMode("/subagent run scout Look").output;
	expect(readdirSync(harness.home.resolvePath("~/.pi/agent/subagent-sessions")).join()).toMatch(/^\.holds,[^,]+$/);
});
