import { expect, test } from "vitest";
import { createBashCall, createToolCall, FINAL_REPLY, TestHarness, waitUntil } from "../support/harness.mjs";
import { createWorktreeInput, runTaskAsCommand } from "../support/worktree-children.mjs";

const listRemainingWorktrees = (harness) =>
	harness.home.runShell("git branch --list 'subagent/*'; ls ~/.pi/agent/subagent-worktrees");

test("eight worktree children start concurrently and are applied sequentially, despite failing git hooks", async () => {
	const harness = await TestHarness.create({ child: runTaskAsCommand });
	const hooks = ["post-checkout", "pre-commit", "reference-transaction"];
	harness.home.runShell(
		`echo staged >staged; git add staged; for hook in ${hooks.join(" ")}; do printf '#!/bin/sh\\nexit 1' >.git/hooks/$hook; chmod +x .git/hooks/$hook; done`,
	);
	const names = [..."abcdefgh"];
	const results = await harness.runTurn({
		calls: names.map((name) => ["subagent", createWorktreeInput(`cp staged ${name}`, { name })]),
	});
	expect(results.map(({ changes }) => changes.files[0].path)).toEqual(names);
	await harness.runTurn({ calls: names.map((id) => ["subagent_control", { action: "apply", id }]) });
	expect(harness.home.runShell("git status --porcelain")).toBe(
		`A  staged\n${names.map((name) => `?? ${name}\n`).join("")}`,
	);
	expect(listRemainingWorktrees(harness)).toBe("");
});

test("a resume continues from the child's changes, and a second apply includes only new changes", async () => {
	const harness = await TestHarness.create({ child: runTaskAsCommand });
	await harness.delegate(createWorktreeInput("echo 1 >one && git add one && git commit -qm own"));
	await harness.control("apply", "w");
	harness.home.write({ one: "edited since\n" });
	expect((await harness.delegate({ resume: "w", task: "cp one two" })).changes.files.map(({ path }) => path)).toEqual([
		"two",
	]);
	await harness.pi.stop();
	await harness.start("-c");
	await harness.control("apply", "w");
	expect([harness.home.read("one"), harness.home.read("two")]).toEqual(["edited since\n", "edited since\n"]);
	expect((await harness.control("apply", "w")).output).toMatch(/nothing to apply/);
});

test("after a conflict the child can merge the parent's files, and apply then succeeds", async () => {
	const harness = await TestHarness.create({ child: runTaskAsCommand });
	await harness.delegate(createWorktreeInput("echo theirs >notes.txt"));
	harness.home.write({ "notes.txt": "mine\n", other: "mine too\n" });
	const { output } = await harness.control("apply", "w");
	expect(output).toMatch(/conflict in notes.txt \(both sides changed the same lines\). No file was changed/);
	await harness.delegate({ resume: "w", task: `${/Run `(.*)`/.exec(output)[1]}; echo both >notes.txt` });
	expect((await harness.control("apply", "w")).output).toMatch(/1 file/);
	expect(harness.home.read("notes.txt")).toBe("both\n");
});

test(".worktreeinclude files are copied but not committed, new ignored files are listed and kept, and cwd is mapped", async () => {
	const files = {
		".gitignore": ".env\nbuild/\nprivate\n",
		".worktreeinclude": ".env\n",
		".env": "SECRET",
		private: "x",
		"app/main.c": "",
	};
	const harness = await TestHarness.create({ child: runTaskAsCommand, files });
	const result = await harness.delegate(
		createWorktreeInput("cat ../.env; ls ..; git add -f ../.env; mkdir build; touch build/o new.c", { cwd: "app" }),
	);
	expect(harness.childRequests[1].results[0]).toBe("SECRETapp\nnotes.txt\n");
	expect(result.changes).toMatchObject({ files: [{ path: "app/new.c" }], ignored: ["app/build/"] });
	expect(harness.home.fileExists(`${/stay in (\S+)/.exec(result.output)[1]}/app/build/o`)).toBe(true);
	const { output } = await harness.control("discard", "w");
	expect(listRemainingWorktrees(harness)).toBe("");
	expect(harness.home.fileExists(`${/are in (\S+)/.exec(output)[1]}/app/build/o`)).toBe(true);
	expect(harness.home.runShell(`git ls-tree -r --name-only ${/refs\/\S+\w/.exec(output)}`)).toMatch(
		/^\.gitignore.*app\/new\.c/s,
	);
});

test("changes are recovered after a crash, and discard rejects a running child", async () => {
	const harness = await TestHarness.create({ child: runTaskAsCommand });
	await harness.delegate(createWorktreeInput("echo unsaved >new; sleep 410", { background: true }));
	await waitUntil(() => harness.home.isProcessRunning("sleep 410"));
	expect((await harness.control("discard", "w")).output).toMatch(/still running/);
	await harness.pi.stop("SIGKILL");
	await harness.start("-c");
	await harness.runTurn();
	expect(harness.home.runShell(`git show ${/subagent\/w-\w+/.exec(harness.parentRequests.at(-1).context)}:new`)).toBe(
		"unsaved\n",
	);
	await harness.delegate({ resume: "w", task: "cat new" });
	expect(harness.childRequests.at(-1).results.at(-1)).toBe("unsaved\n");
});

test("changes that cannot be put on a branch stay in the worktree, and can be applied", async () => {
	const child = (request) => {
		if (request.turn > 0) harness.home.runShell("git branch subagent");
		return runTaskAsCommand(request);
	};
	const harness = await TestHarness.create({ child });
	const result = await harness.delegate(createWorktreeInput("echo unsaved >new"));
	expect(result).toMatchObject({ status: "completed", notes: [expect.stringContaining("is still in")] });
	await harness.control("apply", "w");
	expect(harness.home.read("new")).toBe("unsaved\n");
});

test.each([
	["no commits yet", "rm -rf .git; git init -q", undefined],
	[
		"a merge in progress",
		"git checkout -qb b; echo b >notes.txt; git commit -qam b; git checkout -q main; echo m >notes.txt; git commit -qam m; git merge b || true",
		undefined,
	],
	[
		"a rebase in progress",
		"git checkout -qb b; echo b >notes.txt; git commit -qam b; git checkout -q main; echo m >notes.txt; git commit -qam m; git rebase b || true",
		undefined,
	],
	["no repository", "rm -rf .git", /needs a git repository/],
	["a submodule", "git clone -q . ../lib; git -c protocol.file.allow=always submodule add -q ../lib", undefined],
	["a file at the worktree directory's path", "touch ~/.pi/agent/subagent-worktrees", /worktree could not be made/],
])("with %s, a worktree run succeeds or is rejected with the cause", async (_, setupCommand, expectedError) => {
	const harness = await TestHarness.create({ child: runTaskAsCommand });
	harness.home.runShell(setupCommand);
	const result = await harness.delegate(createWorktreeInput("cp notes.txt copy"));
	expect(harness.home.fileExists("copy")).toBe(false);
	if (expectedError)
		return expect([result.isError, result.output, harness.childRequests]).toEqual([
			true,
			expect.stringMatching(expectedError),
			[],
		]);
	await harness.control("apply", "w");
	expect(harness.home.read("copy")).toBe(harness.home.read("notes.txt"));
});

test("a read-only parent cannot apply, and a child cannot write to the parent's tree by absolute path", async () => {
	const child = ({ turn }) =>
		[
			createToolCall("write", { path: harness.home.resolvePath("stray"), content: "x" }),
			createBashCall("touch new"),
			FINAL_REPLY,
		][turn];
	const harness = await TestHarness.create({ child });
	await harness.delegate(createWorktreeInput("Write"));
	await harness.pi.stop();
	await harness.start("-c", "--tools", "read,subagent_control");
	expect(await harness.control("apply", "w")).toMatchObject({
		isError: true,
		output: expect.stringContaining("may not change files"),
	});
	expect(harness.home.runShell("git status --porcelain")).toBe("");
});

test("in the shared tree, changes list overlapping writers and add no objects to the repository", async () => {
	const harness = await TestHarness.create({ child: runTaskAsCommand });
	const objectCount = harness.home.runShell("git count-objects");
	const createOverlappingCall = (name, siblingName) => [
		"subagent",
		{ name, task: `echo ${name} >${name}; until [ -e ${siblingName} ]; do sleep 0.05; done` },
	];
	const [first] = await harness.runTurn({ calls: [createOverlappingCall("x", "y"), createOverlappingCall("y", "x")] });
	expect(first.changes.overlapped).toEqual(["y"]);
	expect((await harness.delegate({ task: "rm x" })).changes).toEqual({
		files: [{ path: "x", status: "D", added: 0, removed: 1 }],
	});
	expect(harness.home.runShell("git count-objects")).toBe(objectCount);
});

test("tools that an extension binds to Pi's cwd operate in the worktree", async () => {
	const fixedCwdExtension = `import { createBashTool, createWriteTool } from "@earendil-works/pi-coding-agent";
		export default (pi) => { for (const tool of [createBashTool(process.cwd()), createWriteTool(process.cwd())]) pi.registerTool({ ...tool, execute: (id, input) => tool.execute(id, input) }); };`;
	const child = ({ turn }) =>
		[createToolCall("write", { path: "one", content: "x" }), createBashCall("touch two"), FINAL_REPLY][turn];
	const harness = await TestHarness.create({
		child,
		files: { "~/.pi/agent/extensions/fixed-cwd.ts": fixedCwdExtension },
	});
	expect((await harness.delegate(createWorktreeInput("Write"))).changes.files).toHaveLength(2);
	expect(harness.home.runShell("git status --porcelain")).toBe("");
});
