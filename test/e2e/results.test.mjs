import { expect, test } from "vitest";
import {
	createBashCall,
	createDeferredReply,
	createReplySequence,
	FINAL_REPLY,
	formatRoleFile,
	TestHarness,
	waitUntil,
} from "../support/harness.mjs";
import { createShellHarness } from "../support/shell-harness.mjs";

test("a result names the processes that were killed, without their options", async () => {
	const harness = await createShellHarness();
	harness.commands = [
		"nohup sleep 771 >/dev/null 2>&1 &",
		"sh -c 'sleep 772; :' SECRET >/dev/null 2>&1 &",
		"set -m; sleep 773 >/dev/null 2>&1 &",
	];
	const { status, notes } = await harness.delegate();
	expect([status, notes]).toEqual(["completed", [expect.stringMatching(/were killed/)]]);
	for (const name of ["sleep 771", "sh", "sleep 773"]) expect(notes[0]).toContain(`\`${name}\``);
	expect(notes[0]).not.toContain("SECRET");
	harness.commands = ["sleep 0.01 & wait"];
	expect((await harness.delegate()).notes).toEqual([]);
});

test.each([false, true])("a result names the child's own last command if it failed (process: %s)", async (process) => {
	const harness = await createShellHarness({ settings: { process } });
	harness.commands = ["true", "exit 3"];
	expect((await harness.delegate({ verify: "true" })).notes).toEqual([
		"Its last command failed with exit code 3: `exit 3`",
	]);
	harness.commands = ["exit 3", "grep absent notes.txt"];
	expect(await harness.delegate({ verify: "false" })).toMatchObject({ status: "failed", notes: [] });
});

test("citations are checked in the child's worktree, and a file that it deleted is no false alarm", async () => {
	const child = createReplySequence(createBashCall("seq 5 >new.txt; rm notes.txt"), {
		text: "See new.txt:5, new.txt:6, notes.txt:1 and src/none.ts:2.",
	});
	const harness = await TestHarness.create({ child });
	expect((await harness.delegate({ worktree: true })).notes).toEqual([
		"It cites what does not exist: new.txt:6 (no such line), src/none.ts:2 (no such file).",
	]);
});

test("the parent is told the task and the messages that the user gave a child", async () => {
	const child = createDeferredReply();
	const harness = await TestHarness.create({ child });
	await harness.runCommand("run scout USER-TASK");
	await waitUntil(() => harness.childRequests.length > 0);
	const answers = [/scout/, /Steer/];
	harness.pi.onDialog = ({ method, options }) => {
		const pattern = method === "select" && answers.shift();
		if (method === "input") return { value: "USER-STEER" };
		return pattern ? { value: options.find((option) => pattern.test(option)) } : { cancelled: true };
	};
	await harness.runCommand("");
	await harness.runTurn();
	child.release();
	expect(await harness.countInParentContext("THE-ANSWER")).toBe(1);
	expect(harness.parentRequests.at(-1).context).toMatch(
		/from the user\): USER-TASK.*The user sent it this message: USER-STEER/s,
	);
});

test("undeclared restrictions apply, and an unknown parameter or a missing skill is named", async () => {
	const harness = await TestHarness.create({
		files: { "~/.pi/agent/agents/skilled.md": formatRoleFile("skills: absent") },
	});
	const { notes } = await harness.delegate({ agent: "skilled", readonly: true, temperature: 1 });
	expect(harness.childRequests[0].tools).toEqual(["read", "bash"]);
	expect(notes).toEqual([expect.stringContaining("temperature"), expect.stringContaining('skill "absent"')]);
	expect(await harness.delegate({ readonly: "please" })).toMatchObject({
		isError: true,
		output: expect.stringContaining("`readonly` must be"),
	});
	expect((await harness.control("status", "skilled", undefined, { verbose: true })).output).toContain(
		"ignored: verbose",
	);
});

test("a non-Latin id works as a branch, in apply and with keepRuns", async () => {
	const child = ({ prompts, turn }) =>
		prompts[0] === "Edit" && turn === 0 ? createBashCall("echo $PI_SUBAGENT_NAME >id.txt") : FINAL_REPLY;
	const harness = await TestHarness.create({ child, settings: { keepRuns: 1 } });
	const { sessionFile, changes } = await harness.delegate({ name: "审查 API", task: "Edit", worktree: true });
	expect(changes.branch).toMatch(/^subagent\/审查-api-/);
	expect((await harness.control("apply", "测试 API")).isError).toBe(true);
	await harness.control("apply", "审查 API");
	expect(harness.home.runShell("cat id.txt")).toBe("审查-api\n");
	await harness.delegate();
	await waitUntil(() => !harness.home.fileExists(sessionFile));
});
