// Pi's standalone binary is Bun.
import { join } from "node:path";
import { expect, test } from "vitest";
import { createExtensionFile } from "../support/extension-fixtures.mjs";
import { createBashCall, createReplySequence, createToolCall, FINAL_REPLY, TestHarness } from "../support/harness.mjs";
import { PACKAGE_DIRECTORY } from "../support/temp-home.mjs";

test("under Bun, runs report their changes in the shared tree, a worktree and a subprocess", async () => {
	const harness = await TestHarness.create({
		start: false,
		files: { "~/.pi/agent/agents/isolated.md": "---\nprocess: true\n---\n" },
		child: (request) =>
			createReplySequence(createBashCall(`echo x > ${request.prompts[0]}; cat notes.txt`), FINAL_REPLY)(request),
	});
	harness.home.runtime = join(PACKAGE_DIRECTORY, "node_modules/.bin/bun");
	await harness.start();
	for (const call of [{ task: "shared" }, { task: "private", worktree: true }, { task: "other", agent: "isolated" }]) {
		const result = await harness.delegate({ ...call, name: call.task });
		expect(result).toMatchObject({ status: "completed", notes: [], changes: { files: [{ path: call.task }] } });
	}
	await harness.control("apply", "private");
	expect((await harness.delegate({ task: "denied", agent: "scout" })).notes).toEqual([]);
	expect(harness.home.runShell("git status --porcelain")).toBe("?? other\n?? private\n?? shared\n");
});

test("under Bun, pi.exec in an extension's tool runs in the child's worktree", async () => {
	const harness = await TestHarness.create({
		start: false,
		files:
			createExtensionFile(`pi.registerTool({ name: "probe", label: "x", description: "A tool.", parameters: { type: "object" },
			execute: async () => (await pi.exec("touch", ["made"]), { content: [] }) });`),
		child: createReplySequence(createToolCall("probe"), FINAL_REPLY),
	});
	harness.home.runtime = join(PACKAGE_DIRECTORY, "node_modules/.bin/bun");
	await harness.start();
	const { changes } = await harness.delegate({ worktree: true });
	expect([changes?.files[0].path, harness.home.fileExists("made")]).toEqual(["made", false]);
});
