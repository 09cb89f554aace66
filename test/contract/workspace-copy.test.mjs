import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { copyInParallel } from "../../src/workspace/files/parallel-copy.ts";
import { takeSnapshot } from "../../src/workspace/files/snapshot.ts";
import {
	ADD_SUBMODULE,
	COMMIT,
	readTree,
	STRIP_FILTER,
	signal,
	WorktreeHarness,
} from "../support/worktree-harness.mjs";

const CONFLICTING_BRANCHES =
	"git checkout -qb b; echo b >notes.txt; git commit -qam b; git checkout -q main; echo m >notes.txt; git commit -qam m";

test.each([
	["uncommitted, staged and deleted files", "echo a >a; echo b >b; git add a; rm notes.txt"],
	[
		"modes, links and odd names",
		`echo a >a; chmod 600 a; echo b >'-b "*\n'; chmod 777 ./-b*; ln -s nowhere c; echo d >"$(printf 'd\\377')"; echo e >':(glob)e'`,
	],
	["a clean filter", `${STRIP_FILTER}; printf 'cell\\nOUTPUT\\n' >n.ipynb; ${COMMIT}`],
	["CRLF under text=auto", `echo '* text=auto' >.gitattributes; printf 'a\\r\\n' >a.bat; ${COMMIT}`],
	[
		"a sparse checkout",
		`mkdir app lib; echo 1 >app/a; echo 1 >lib/l; ${COMMIT}; git sparse-checkout set --sparse-index app`,
	],
	["a modified submodule", `${ADD_SUBMODULE}; echo edit >>sub/notes.txt; echo new >sub/new`],
	["a submodule that is not initialized", `${ADD_SUBMODULE}; git submodule deinit -q sub`],
	["a nested repository without commits", "git init -q inner; echo a >inner/a"],
	["a .git that is not a repository", "mkdir -p inner/.git; echo a >inner/a"],
	["a file that replaced a directory", `mkdir d; echo a >d/a; ${COMMIT}; rm -r d; echo file >d`],
	["a link that replaced a directory", `mkdir d e; echo a >d/a; echo a >e/a; ${COMMIT}; rm -r d; ln -s e d`],
	["a FIFO", "mkfifo pipe"],
	["no commits", "rm -rf .git; git init -q"],
	["SHA-256 objects", `rm -rf .git; git init -q --object-format=sha256; ${COMMIT}; echo a >a`],
	["a merge in progress", `${CONFLICTING_BRANCHES}; git merge b || true`],
	["a rebase in progress", `${CONFLICTING_BRANCHES}; git rebase b || true`],
	[
		"a shallow clone",
		"git commit -q --allow-empty -m 2; git clone -q --depth 1 file://$PWD ../s; rm -rf .git; mv ../s/.git .",
	],
	["safe.bareRepository=explicit", "git config --global safe.bareRepository explicit"],
	[
		"a failing hook and signer",
		"printf '#!/bin/sh\\nexit 1' >.git/hooks/reference-transaction; chmod +x .git/hooks/*; git config commit.gpgsign true; git config gpg.program false",
	],
])("with %s, the worktree has the parent's bytes and a clean status, and its work applies", async (_, setupCommand) => {
	const harness = WorktreeHarness.create(setupCommand);
	const original = readTree(harness.project);
	const child = await harness.open();
	await child.workspace.waitForFiles(signal);
	expect(readTree(child.path)).toEqual(original);
	expect(
		child.runShell("git status --porcelain; git log --oneline >/dev/null; git reset -q --hard; echo x >added"),
	).toBe("");
	expect(await child.close()).toMatchObject({ changes: { files: [{ path: "added" }], ignored: undefined }, notes: [] });
	expect(harness.runShell("git show subagent/w:added")).toBe("x\n");
	await harness.apply();
	expect(readTree(harness.project)).toEqual({ ...original, added: "644 x\n" });
	expect(harness.listRemains()).toBe("");
});

test("the index, stash, branches and configuration are the worktree's own", async () => {
	const harness = WorktreeHarness.create(
		"echo mine >>notes.txt; git stash -q; git config x.y user; git config core.hooksPath $PWD/hooks; mkdir hooks; printf '#!/bin/sh\\ntouch ~/hook-ran' >hooks/post-commit; chmod +x hooks/*",
	);
	const readRepository = () =>
		harness.runShell(
			"git stash list; git for-each-ref refs/heads/main refs/heads/side refs/tags; git config -l --local; cksum .git/index",
		);
	const original = readRepository();
	const { output } = await harness.runChild(
		"git stash list; git config x.y; git config x.y child; git tag t; git checkout -qb side; git commit -q --allow-empty -m own; git branch -D main >/dev/null; git stash clear",
	);
	expect([output, readRepository(), harness.fileExists("~/hook-ran")]).toEqual(["user\n", original, false]);
});

test("a worktree without changes leaves no ref, directory or object", async () => {
	const harness = WorktreeHarness.create("echo draft >draft");
	const objects = harness.runShell("git count-objects -v");
	expect(await harness.runChild("touch notes.txt; git status")).toMatchObject({
		worktree: { state: "empty" },
		notes: [],
	});
	expect([harness.listRemains(), harness.runShell("git count-objects -v")]).toEqual(["", objects]);
});

test("a large untracked file is in the worktree, and never in the user's repository", async () => {
	const harness = WorktreeHarness.create("head -c 5000000 /dev/urandom >data");
	const { output, changes } = await harness.runChild(
		"git clean -qfd; wc -c <data; echo x >new; git add -A; git commit -qm own",
	);
	expect([output.trim(), changes.files.length]).toEqual(["5000000", 1]);
	expect(Number.parseInt(harness.runShell("du -sk .git"), 10)).toBeLessThan(1000);
});

test("the original bytes survive a rewrite of the user's history and git gc", async () => {
	const harness = WorktreeHarness.create(`seq 9 >committed; ${COMMIT}; seq 10 >staged; git add staged`);
	const child = await harness.open();
	await child.workspace.waitForFiles(signal);
	harness.runShell(
		"sed -i 1s/1/user/ committed staged; git commit -qa --amend -m x; git reflog expire --expire=now --all; git gc -q --prune=now",
	);
	child.runShell("sed -i 9s/9/child/ committed staged; git diff >/dev/null");
	expect((await child.close()).notes).toEqual([]);
	await harness.apply();
	expect(harness.runShell("cat committed staged | grep -c '[a-z]'")).toBe("4\n");
});

test("included paths are copied, also in submodules, and the other ignored paths are named", async () => {
	const files = {
		".gitignore": ".env\nbuild/\ncache/\nprivate\n",
		".worktreeinclude": "# comment\r\n/.env\ncache/\nbuild/keep\nsub/private\n",
	};
	const harness = WorktreeHarness.create(
		`${ADD_SUBMODULE}; mkdir -p build cache/deep; touch .env private build/keep build/o cache/deep/c sub/private sub/.env`,
		files,
	);
	const { output, missingPaths, worktree } = await harness.runChild(
		"ls -d .env private build/* cache/*/* sub/private sub/.env 2>/dev/null || true",
	);
	expect(output.split("\n").sort()).toEqual(["", ".env", "build/keep", "cache/deep/c", "sub/private"]);
	expect([missingPaths, worktree.state]).toEqual([["build/", "private"], "empty"]);
});

test.each([
	["no repository", "rm -rf .git", {}, /needs a git repository/],
	["an ignored cwd", "mkdir out; echo out/ >.gitignore", { cwd: "out" }, /git ignores out/],
	["a branch named subagent", "git branch subagent", {}, /branch named "subagent"/],
	[
		"a required filter that fails",
		"echo '*.x filter=f' >.gitattributes; git config filter.f.clean false; git config filter.f.required true; touch a.x; echo a >b.x",
		{},
		/could not be made.*filter/s,
	],
])("%s is refused before the first tool call", async (_, setupCommand, options, expectedError) => {
	const harness = WorktreeHarness.create(setupCommand);
	const prepare = async () => {
		const child = await harness.open(options);
		await child.workspace.prepareToolCall("read", signal).finally(child.close);
	};
	await expect(prepare()).rejects.toThrow(expectedError);
	expect(harness.fileExists("~/.pi/agent/subagent-worktrees/w")).toBe(false);
});

test("an abort ends a filter that hangs, and leaves nothing behind", async () => {
	const harness = WorktreeHarness.create(
		"echo '*.x filter=f' >.gitattributes; git config filter.f.clean 'touch ~/started; sleep 411'; echo a >a.x",
	);
	const controller = new AbortController();
	const child = await harness.open({ runSignal: controller.signal });
	while (!harness.fileExists("~/started")) await sleep(10);
	controller.abort();
	expect((await child.close()).worktree.state).toBe("empty");
	await expect.poll(() => harness.isProcessRunning("sleep 411")).toBe(false);
	expect(harness.listRemains()).toBe("");
});

test("worker threads copy many files with their modes and names, and leave failures to the caller", async () => {
	const files = Object.fromEntries(Array.from({ length: 2000 }, (_, index) => [`many/${index}`, `${index}`]));
	const harness = WorktreeHarness.create(
		`chmod 777 many/1; echo x >"$(printf 'many/\\377')"; mkdir -p ~/copy/many ~/copy/notes.txt`,
		files,
	);
	const snapshot = await takeSnapshot(harness.project, signal);
	const copies = await copyInParallel(harness.project, harness.resolvePath("~/copy"), snapshot.files, signal);
	expect([...snapshot.files.keys()].filter((path) => !copies.has(path))).toEqual(["notes.txt"]);
	expect(readTree(harness.resolvePath("~/copy/many"))).toEqual(readTree(harness.resolvePath("many")));
	expect(`${copies.get("many/7").version.hash}\n`).toBe(harness.runShell("git rev-parse HEAD:many/7"));
});

test("a cwd behind a symbolic link maps into the worktree", async () => {
	const harness = WorktreeHarness.create("mkdir app; ln -s project/app ~/link");
	await harness.runChild("touch new other", { cwd: "~/link" });
	await harness.apply({ paths: ["new"] });
	expect(harness.getStatus()).toBe("?? app/new\n");
});
