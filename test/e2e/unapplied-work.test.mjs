import { expect, test } from "vitest";
import { createToolCall, TestHarness, waitUntil } from "../support/harness.mjs";
import { createWorktreeInput, runTaskAsCommand } from "../support/worktree-children.mjs";

async function createHarnessWithWork(command, options) {
	const harness = await TestHarness.create({ child: runTaskAsCommand, ...options });
	const { changes } = await harness.delegate(createWorktreeInput(command));
	return Object.assign(harness, { branch: changes.branch });
}

async function restartPi(harness, ...args) {
	await harness.pi.stop();
	await harness.start(...args);
}

test("a later session lists, reviews and applies the work, and the first session then reports it as applied", async () => {
	const harness = await createHarnessWithWork("echo one >one; echo two >two");
	const { sessionFile } = await harness.pi.send("get_state");
	await harness.pi.send("new_session");
	expect(await harness.runCommand("changes")).toMatch(new RegExp(`w .*2 files.*${harness.branch}`));
	for (const id of [undefined, "w"]) expect((await harness.control("status", id)).output).toContain(harness.branch);
	expect((await harness.delegate({ name: "w", task: "true" })).id).toBe("w-2");
	expect((await harness.control("diff", "w", undefined, { paths: "two" })).output).toMatch(/^(?!.*\+one).*\+two/s);
	expect((await harness.control("apply", "w", undefined, { paths: ["one"] })).output).toMatch(
		/Still unapplied.*A two/s,
	);
	await harness.control("apply", harness.branch);
	expect(harness.home.runShell("cat one two")).toBe("one\ntwo\n");
	expect(await harness.runCommand("changes")).toMatch(/no unapplied work/);
	await restartPi(harness, "--session", sessionFile);
	expect((await harness.control("apply", "w")).output).toMatch(/nothing to apply: its worktree is applied/);
});

test("an id that two sessions used is refused with both branches", async () => {
	const harness = await createHarnessWithWork("touch first");
	// Two Pi processes can choose one id at the same time.
	harness.home.runShell(`mv ~/.pi/agent/subagent-changes ~/hidden; git branch -m ${harness.branch} hidden`);
	await restartPi(harness);
	const { changes } = await harness.delegate(createWorktreeInput("touch second"));
	harness.home.runShell(
		`mv ~/hidden/state/* ~/.pi/agent/subagent-changes/state; git branch -m hidden ${harness.branch}`,
	);
	const refusal = await harness.control("apply", "w");
	expect(refusal).toMatchObject({
		isError: true,
		output: expect.stringContaining(`${changes.branch}, ${harness.branch}`),
	});
	await harness.control("apply", harness.branch);
	expect(harness.home.runShell("git status --porcelain")).toBe("?? first\n");
});

test("another checkout of the repository lists the work, and refuses to apply it", async () => {
	const harness = await createHarnessWithWork("touch new");
	const origin = harness.home.project;
	harness.home.runShell("git worktree add -q ../linked");
	harness.home.project = harness.home.resolvePath("~/linked");
	await restartPi(harness);
	expect(await harness.runCommand("changes")).toContain(harness.branch);
	expect(await harness.control("apply", "w")).toMatchObject({ isError: true, output: expect.stringContaining(origin) });
	expect([harness.home.fileExists("new"), harness.home.fileExists(`${origin}/new`)]).toEqual([false, false]);
});

test("another process neither lists nor takes a worktree while its child runs", async () => {
	const harness = await createHarnessWithWork("touch new");
	await harness.delegate({ resume: "w", task: "sleep 417", background: true });
	await waitUntil(() => harness.home.isProcessRunning("sleep 417"));
	const listElsewhere = async () => JSON.stringify(await harness.runPrintMode("/subagent changes").output);
	expect(await listElsewhere()).toMatch(/no unapplied work/);
	await harness.control("stop", "w");
	expect(await listElsewhere()).toContain(harness.branch);
});

test("the RPC menu applies one file of another session's work", async () => {
	const harness = await createHarnessWithWork("touch one two");
	const choices = ["w ", "Apply one file", "two"];
	const onDialog = ({ options }) => {
		const choice = choices.shift();
		return { value: options.find((label) => label.startsWith(choice)) };
	};
	await restartPi(harness, { onDialog });
	expect(await harness.runCommand("")).toMatch(/Applied w.*Still unapplied/s);
	expect(harness.home.runShell("git status --porcelain")).toBe("?? two\n");
});

test("a new session saves and applies what a crashed run left", async () => {
	const harness = await TestHarness.create({ child: runTaskAsCommand });
	await harness.delegate(createWorktreeInput("echo unsaved >new; sleep 413", { background: true }));
	await waitUntil(() => harness.home.isProcessRunning("sleep 413"));
	await harness.pi.stop("SIGKILL");
	await harness.start();
	await harness.control("apply", "w");
	expect(harness.home.read("new")).toBe("unsaved\n");
});

test.each([
	["its own session", ["-c"]],
	["a new session", []],
])("a branch and a journal record, which is all that release 0.1.0 leaves, apply from %s", async (_, args) => {
	const harness = await createHarnessWithWork("echo child >>notes.txt");
	harness.home.runShell("rm -r ~/.pi/agent/subagent-changes ~/.pi/agent/subagent-worktrees");
	await restartPi(harness, ...args);
	expect(await harness.runCommand("changes")).toContain(harness.branch);
	await harness.control("apply", "w");
	expect([harness.home.read("notes.txt"), await harness.runCommand("changes")]).toEqual([
		"Some notes.\nchild\n",
		expect.stringMatching(/no unapplied/),
	]);
});

test("a new id differs from that of a branch that is not migrated yet", async () => {
	const harness = await TestHarness.create({ child: runTaskAsCommand });
	harness.home.runShell("git branch subagent/w-9f07ac");
	expect((await harness.delegate(createWorktreeInput("true"))).id).toBe("w-2");
});

test("the next start completes an apply that kill -9 interrupted", async () => {
	const fileCount = 1500;
	const files = Object.fromEntries(
		Array.from({ length: fileCount }, (_, index) => [`many/${1000 + index}`, "1\n2\n3\n"]),
	);
	const harness = await createHarnessWithWork("for file in many/*; do echo child >>$file; done", { files });
	harness.home.runShell("sed -i 1s/1/user/ many/2400");
	await harness.prompt(createToolCall("subagent_control", { action: "apply", id: "w" }));
	await waitUntil(() => harness.home.read("many/1000").includes("child"));
	await harness.pi.stop("SIGKILL");
	await harness.start();
	await waitUntil(() => harness.home.runShell("git branch --list 'subagent/*'") === "");
	expect(harness.home.runShell("cat many/* | grep -c child; cat many/2400; ls -A many | wc -l | tr -d ' '")).toBe(
		`${fileCount}\nuser\n2\n3\nchild\n${fileCount}\n`,
	);
});

test("a long diff is truncated and names a file with all of it", async () => {
	const harness = await createHarnessWithWork("seq 20000 >numbers");
	const { output, patchFile } = await harness.control("diff", "w");
	expect([output.length < 17_000, output.includes(patchFile)]).toEqual([true, true]);
	expect(harness.home.read(patchFile)).toContain("\n+10000\n");
});

test("keepRuns prunes the archives of removed worktrees", async () => {
	const harness = await createHarnessWithWork("touch first", { settings: { keepRuns: 1 } });
	await harness.delegate(createWorktreeInput("touch second", { name: "v" }));
	for (const id of ["w", "v"]) await harness.control("discard", id);
	await expect.poll(() => harness.home.runShell("ls ~/.pi/agent/subagent-changes/archive/*")).toBe("second\n");
});

test("a base that is unknown, running, empty or applied is refused, and so is work whose base is unapplied", async () => {
	const harness = await createHarnessWithWork("echo first >first");
	await harness.delegate(createWorktreeInput("sleep 414", { name: "busy", background: true }));
	await harness.delegate(createWorktreeInput("true", { name: "idle" }));
	const startOn = async (base) => (await harness.delegate({ base, task: "true" })).output;
	expect([await startOn("nobody"), await startOn("busy"), await startOn("idle")]).toEqual(
		[/no child "nobody"/, /still running/, /changed no file/].map((pattern) => expect.stringMatching(pattern)),
	);
	await harness.delegate({ name: "second", base: "w", task: "cp first second" });
	expect(await harness.control("apply", "second")).toMatchObject({
		isError: true,
		output: expect.stringContaining("Apply w first"),
	});
	await harness.runTurn({ calls: ["w", "second"].map((id) => ["subagent_control", { action: "apply", id }]) });
	expect([harness.home.read("second"), await startOn("w")]).toEqual([
		"first\n",
		expect.stringMatching(/already applied/),
	]);
});
