// A dialog must be visible whenever it has keyboard focus.
import { describe, expect, test } from "vitest";
import {
	createBashCall,
	createDeferredReply,
	createToolCall,
	FINAL_REPLY,
	formatRoleFile,
	waitUntil,
} from "../support/harness.mjs";
import { HAS_TMUX } from "../support/prerequisites.mjs";
import { createProviderConfig } from "../support/temp-home.mjs";
import { startTuiWithPrompt } from "../support/tui-harness.mjs";

const START_CALL = createToolCall("subagent", { task: "Scan", name: "alpha", background: true });
const PERMISSION_EXTENSION = {
	"~/.pi/agent/extensions/permission.ts": `import { existsSync, renameSync } from "node:fs";
	export default async (pi) => {
		pi.on("tool_call", async ({ toolName }, ctx) => ({ block: toolName === "bash" && !(await ctx.ui.confirm("CONFIRM-BASH", "")) }));
		if (!existsSync("slow")) return;
		renameSync("slow", "loading");
		await new Promise((resolve) => setTimeout(resolve, 1000));
	};`,
};

async function startTuiWithInspector(...args) {
	const tui = await startTuiWithPrompt(120, ...args);
	await waitUntil(() => tui.harness.parentReplies.length === 0);
	tui.terminal.sendKeys("M-a");
	await tui.terminal.waitForText("[Agents]");
	return tui;
}

describe.runIf(HAS_TMUX)("dialogs in the terminal", () => {
	test("a permission dialog of the parent closes the inspector", async () => {
		const guardedCall = createDeferredReply(createBashCall("touch made"));
		const { terminal } = await startTuiWithInspector(guardedCall, { files: PERMISSION_EXTENSION });
		guardedCall.release();
		await terminal.waitForText("CONFIRM-BASH");
		expect(terminal.captureScreen()).not.toContain("[Agents]");
	});

	test("a permission dialog of a child is deferred until the inspector closes", async () => {
		const guardedCall = createDeferredReply(createBashCall("touch made"));
		const { harness, terminal } = await startTuiWithInspector(START_CALL, {
			files: PERMISSION_EXTENSION,
			child: guardedCall,
		});
		guardedCall.release();
		await terminal.waitForText("enter answer");
		terminal.sendKeys("Enter");
		await terminal.waitForText("[alpha] CONFIRM-BASH");
		expect(harness.home.fileExists("made")).toBe(false);
	});

	test("a child's custom screens are shown and labelled", async () => {
		const gate = `export default (pi) => pi.on("tool_call", async ({ toolName, input }, ctx) => {
			if (toolName !== "bash") return;
			const key = await ctx.ui.custom((_tui, _theme, _keys, done) =>
				({ render: () => ["GATE " + ctx.mode + " " + input.command], invalidate() {}, handleInput: done }));
			if (key === "q") ctx.abort();
			return { block: key !== "y" };
		});`;
		const { harness, terminal } = await startTuiWithPrompt(
			120,
			createToolCall("subagent", { task: "Scan", name: "alpha" }),
			{
				files: { "~/.pi/agent/extensions/gate.ts": gate },
				child: ({ turn }) => createBashCall(`touch file-${turn}`),
			},
		);
		await terminal.waitForText(/\[alpha\][\s\S]*GATE tui touch file-0/);
		terminal.sendKeys("y");
		await terminal.waitForText("GATE tui touch file-1");
		terminal.sendKeys("q");
		await terminal.waitForText("Noted");
		expect(["file-0", "file-1"].map((path) => harness.home.fileExists(path))).toEqual([true, false]);
		expect(terminal.captureScreen()).not.toContain("GATE");
	});

	test("the inspector indicates a pending provider confirmation", async () => {
		const deferredCall = createDeferredReply(createToolCall("subagent", { task: "Scan", model: "other/far" }));
		const providers = (url) => ({ other: createProviderConfig(`${url}/v1`, undefined, ["far"]) });
		const { harness, terminal } = await startTuiWithInspector(deferredCall, { providers });
		deferredCall.release();
		await terminal.waitForText("A question waits");
		terminal.sendKeys("Escape");
		await terminal.waitForText("Use another provider?");
		expect(harness.childRequests).toEqual([]);
	});

	test("dialogs requested during a reload are shown after it", async () => {
		const guardedCall = createDeferredReply(createBashCall("touch made"));
		const { harness, terminal } = await startTuiWithPrompt(120, START_CALL, {
			files: PERMISSION_EXTENSION,
			child: ({ turn }) => (turn ? FINAL_REPLY : guardedCall()),
		});
		await terminal.waitForText("Noted");
		await waitUntil(() => harness.childRequests.length === 1);
		harness.home.write({ slow: "" });
		await terminal.submit("/reload");
		await waitUntil(() => harness.home.fileExists("loading"));
		guardedCall.release();
		await terminal.waitForText(/Reloaded[\s\S]*\[alpha\] CONFIRM-BASH/);
		terminal.sendKeys("Enter");
		await terminal.waitForText(/THE-ANSWER[\s\S]*Noted/);
		expect(harness.home.fileExists("made")).toBe(true);

		harness.home.write({ ".pi/agents/mine.md": formatRoleFile("tools: read") });
		await terminal.submit("/reload");
		await terminal.waitForText("Trust this project?");
	});
});
