import { describe, expect, test } from "vitest";
import {
	createBashCall,
	createDeferredReply,
	createReplySequence,
	createToolCall,
	delay,
	FINAL_REPLY,
	READ_CALL,
	TestHarness,
	waitUntil,
} from "../support/harness.mjs";
import { HAS_TMUX } from "../support/prerequisites.mjs";
import { startTui, startTuiWithPrompt } from "../support/tui-harness.mjs";

const CHILD_INPUT = { task: "Scan", name: "alpha" };
const ESCAPE = "\u001b";

describe.runIf(HAS_TMUX).each([60, 120])("at %i columns", (columns) => {
	test("one key opens the inspector, three steer, three stop, and the editor's draft is preserved", async () => {
		const secondReply = createDeferredReply(READ_CALL);
		const child = ({ turn }) => [{ ...READ_CALL, text: "FIRST-THOUGHT" }, secondReply()][turn] ?? { silent: true };
		const { harness, terminal } = await startTuiWithPrompt(
			columns,
			createToolCall("subagent", { ...CHILD_INPUT, background: true }),
			{ child },
		);
		await terminal.waitForText(/Agents {2}1 running[\s\S]*alpha.*read notes.txt/);
		terminal.typeText("half a draft");
		terminal.sendKeys("M-a");
		await terminal.waitForText(/\[Agents\][\s\S]*FIRST-THOUGHT[\s\S]*notes.txt/);

		terminal.sendKeys("Enter");
		await terminal.submit("only the tokens");
		await terminal.waitForText("You: only the tokens");
		secondReply.release();
		await waitUntil(() => harness.childRequests[2]?.prompts.includes("only the tokens"));

		terminal.sendKeys("x");
		await terminal.waitForText("x again to stop alpha");
		terminal.sendKeys("x");
		await terminal.waitForText("stopped");
		terminal.sendKeys("M-a");
		await terminal.waitForText(/■ alpha[\s\S]*half a draft/);
		expect(harness.parentRequests).toHaveLength(2);
	});

	test("one key sends a child to the background, and its card shows the answer", async () => {
		const child = createDeferredReply();
		const { harness, terminal } = await startTuiWithPrompt(columns, createToolCall("subagent", CHILD_INPUT), {
			child,
		});
		await terminal.waitForText("alt+s to background");
		terminal.sendKeys("M-s");
		await terminal.waitForText("in the background");
		child.release();
		await terminal.waitForText(/✓ alpha.*\n +THE-ANSWER/);
		await waitUntil(() => harness.parentRequests.at(-1).context.includes(FINAL_REPLY.text));
		expect(harness.childRequests).toHaveLength(1);
	});

	test("four keys change a role's model, and the file keeps its comment", async () => {
		const files = { "~/.pi/agent/subagent.json": '{\n\t// Mine.\n\t"maxDepth": 1,\n}\n' };
		const { harness, terminal } = await startTuiWithPrompt(columns, { text: "Ready" }, { files });
		await terminal.waitForText("Ready");
		terminal.sendKeys("M-a");
		await terminal.waitForText("[Agents]");
		terminal.sendKeys("Tab");
		await terminal.waitForText(/› \w+ /);
		const [, role] = /› (\w+)/.exec(terminal.captureScreen());
		terminal.sendKeys("Enter");
		await terminal.waitForText(`Model for ${role}`);
		await terminal.submit("haiku");
		await terminal.waitForText(new RegExp(`${role} +.*haiku`));
		expect(harness.home.read("~/.pi/agent/subagent.json")).toContain("// Mine.");
		terminal.sendKeys("Escape");
		await terminal.waitForTextRemoved("[Roles]");
		await terminal.submit(`/subagent run ${role} Think`);
		expect((await waitUntil(() => harness.childRequests[0])).model).toBe("claude-haiku-5");
	});

	test("a diff is reviewed and applied", async () => {
		const child = createReplySequence(createBashCall("echo Better notes. >notes.txt"), FINAL_REPLY);
		const { harness, terminal } = await startTuiWithPrompt(
			columns,
			createToolCall("subagent", { ...CHILD_INPUT, worktree: true }),
			{ child },
		);
		await terminal.waitForText("1 to review");
		terminal.sendKeys("M-a");
		await terminal.waitForText("d diff");
		terminal.sendKeys("d");
		await terminal.waitForText(/applies cleanly[\s\S]*-1 Some notes[\s\S]*\+1 Better notes/);
		expect(harness.home.read("notes.txt")).toBe("Some notes.\n");
		terminal.sendKeys("a");
		await terminal.waitForText("Applied alpha");
		expect(harness.home.runShell("git status --porcelain; cat notes.txt")).toBe(" M notes.txt\nBetter notes.\n");
	});

	test("another session's work is listed, and applied by file", async () => {
		const child = createReplySequence(createBashCall("echo 1 >one; echo 2 >two"), FINAL_REPLY);
		const call = createToolCall("subagent", { ...CHILD_INPUT, worktree: true });
		const { harness, terminal } = await startTuiWithPrompt(columns, call, { child });
		await terminal.waitForText(/Noted[\s\S]*1 to review/);
		await terminal.submit("/new");
		await terminal.waitForTextRemoved("to review");
		await terminal.submit("/subagent");
		await terminal.waitForText(/± alpha +other session[\s\S]*d diff/);
		terminal.sendKeys("d");
		await terminal.waitForText("applies cleanly");
		terminal.sendKeys("f");
		await terminal.waitForText(/A two[\s\S]*Still unapplied/);
		expect(harness.home.runShell("git status --porcelain")).toBe("?? one\n");
		terminal.sendKeys("a");
		await terminal.waitForText(/No agents[\s\S]*Applied alpha/);
		expect(harness.home.read("two")).toBe("2\n");
	});
});

describe.runIf(HAS_TMUX)("in the terminal", () => {
	test("a child's text cannot set the title or clear the screen, at any size", async () => {
		const controlSequences = `${ESCAPE}]2;TAKEN\u0007${ESCAPE}[2J${ESCAPE}[H日本語🙂\tSAFE`;
		const child = createReplySequence(
			{ ...createBashCall(`printf '%s' '${controlSequences}'`), text: controlSequences },
			{ text: controlSequences },
		);
		const { terminal } = await startTuiWithPrompt(
			120,
			createToolCall("subagent", { task: controlSequences, name: "alpha" }),
			{ child },
		);
		await terminal.waitForText(/USER-PROMPT[\s\S]*✓ alpha[\s\S]*SAFE[\s\S]*Noted/);
		terminal.sendKeys("M-a");
		for (const columns of [20, 250, 60]) {
			terminal.resize(columns, 24);
			await terminal.waitForText(new RegExp(`^ \\[Agents\\].*\\n─{${columns}}\\n[\\s\\S]*SAFE[\\s\\S]*esc`));
		}
		expect(terminal.runTmux("display-message", "-p", "#{pane_title}")).not.toContain("TAKEN");
	});

	test("a call inside a script renders a card", async () => {
		const script = createToolCall("codemode", {
			code: 'await tools.subagent({ task: "Scan" }); return "SCRIPT-DONE";',
		});
		const { terminal } = await startTuiWithPrompt(120, script, { piSettings: { defaultTools: ["+codemode"] } });
		await terminal.waitForText("Noted");
		expect(terminal.captureScreen().match(/✓ scan · done.*\n +THE-ANSWER/g)).toHaveLength(1);
	});

	test("after a crash one card reports the interruption, and the child resumes from the inspector with its context files", async () => {
		const child = ({ prompts }) => (prompts.length > 1 ? FINAL_REPLY : { silent: true });
		const harness = await TestHarness.create({ child, files: { "AGENTS.md": "PROJECT-RULE" } });
		await harness.delegate({ ...CHILD_INPUT, background: true });
		await waitUntil(() => harness.childRequests.length === 1);
		await harness.pi.stop("SIGKILL");
		const terminal = await startTui(harness, 120, "-c");
		await terminal.waitForText("1 agent was interrupted: alpha");
		await delay(300);
		expect(terminal.captureScreen().match(/1 agent was/g)).toHaveLength(1);
		terminal.sendKeys("M-a");
		await terminal.waitForText("enter message");
		terminal.sendKeys("Enter");
		await terminal.submit("Please go on");
		await terminal.waitForText(FINAL_REPLY.text);
		expect(harness.childRequests[1].system).toBe(harness.childRequests[0].system);
		expect(harness.childRequests[1].system).toContain("PROJECT-RULE");
	});

	test("cards are rendered again after a reload and after resuming the session", async () => {
		const calls = [
			["subagent", CHILD_INPUT],
			["subagent", { task: "Far", background: true }],
			["codemode", { code: 'await tools.subagent({ task: "Scripted" });' }],
		];
		const { harness, terminal } = await startTuiWithPrompt(
			120,
			{ calls },
			{ piSettings: { defaultTools: ["+codemode"] } },
		);
		const waitForCards = async () => {
			for (const id of ["alpha", "far", "scripted"]) await terminal.waitForText(`✓ ${id} · done`);
		};
		terminal.resize(120, 70);
		await waitForCards();
		await waitUntil(() =>
			harness.parentRequests
				.at(-1)
				.context.includes("id: far | agent: general-purpose | model: scripted/gpt-main | status: completed"),
		);
		await terminal.waitForTextRemoved("Working");
		await terminal.submit("/reload");
		await terminal.waitForText("Reloaded");
		await waitForCards();
		await terminal.submit("/new");
		await terminal.waitForTextRemoved("alpha");
		await terminal.submit("/resume");
		await terminal.waitForText("USER-PROMPT");
		terminal.sendKeys("Enter");
		await waitForCards();
	});

	test("the inspector opens on the child that has just failed", async () => {
		const child = ({ prompts }) => (prompts[0] === "Break" ? { http: 400, error: "bad" } : { silent: true });
		const { terminal } = await startTuiWithPrompt(
			120,
			[createToolCall("subagent", { ...CHILD_INPUT, background: true }), createToolCall("subagent", { task: "Break" })],
			{ child },
		);
		await terminal.waitForText("to continue it");
		terminal.sendKeys("M-a");
		await terminal.waitForText("› ✗ break");
	});

	test("conflicting changes can be kept as a branch, which dismisses the review", async () => {
		const child = createReplySequence(createBashCall("echo Theirs >notes.txt"), FINAL_REPLY);
		const { harness, terminal } = await startTuiWithPrompt(
			120,
			createToolCall("subagent", { ...CHILD_INPUT, worktree: true }),
			{ child },
		);
		await terminal.waitForText("1 to review");
		harness.home.write({ "notes.txt": "Mine\n" });
		for (const [key, text] of [
			["M-a", "d diff"],
			["d", "conflicts"],
			["a", "Your files are untouched"],
			["k", "Kept on subagent/alpha"],
		]) {
			terminal.sendKeys(key);
			await terminal.waitForText(text);
		}
		expect(terminal.captureScreen()).not.toContain("to review");
		expect(harness.home.runShell("git branch; cat notes.txt")).toMatch(/subagent\/alpha.*\nMine/);
	});

	test("with the widget disabled the footer shows the run count, and switching sessions requires confirmation", async () => {
		const options = { child: createDeferredReply(), settings: { widget: false } };
		const { terminal } = await startTuiWithPrompt(
			120,
			createToolCall("subagent", { ...CHILD_INPUT, background: true }),
			options,
		);
		await terminal.waitForText(/Noted[\s\S]*agents: 1 running/);
		await terminal.submit("/new");
		await terminal.waitForText("alpha will be interrupted");
		terminal.sendKeys("Escape");
		await terminal.waitForTextRemoved("will be interrupted");
		expect(terminal.captureScreen()).toContain("agents: 1 running");
	});
});
