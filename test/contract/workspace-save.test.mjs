import { expect, test } from "vitest";
import { HAS_GIT_CRYPT, HAS_GIT_LFS } from "../support/prerequisites.mjs";
import { ADD_SUBMODULE, COMMIT, STRIP_FILTER, signal, WorktreeHarness } from "../support/worktree-harness.mjs";

const GIT_CRYPT = `git-crypt init; echo '*.secret filter=git-crypt' >.gitattributes; echo PLAINTEXT >a.secret; ${COMMIT}; echo PLAINTEXT-DRAFT >draft.secret`;
const countPlaintext = (harness) =>
	harness.runShell("git cat-file --batch-all-objects --batch | grep -ac PLAINTEXT || true");

test("the branch has the parent's uncommitted work, the child's commits and then the rest", async () => {
	const harness = WorktreeHarness.create("echo draft >draft");
	await harness.runChild("echo 1 >one; git add one; git commit -qm own; echo 2 >two");
	expect(
		harness.runShell("git fsck 2>&1 | grep -v dangling; git log --format=%s --name-only main..subagent/w | grep ."),
	).toBe("Work of subagent w\ntwo\nown\none\nUncommitted work, as the subagent found it\ndraft\n");
});

test.skipIf(!HAS_GIT_CRYPT).for([
	["edits it", "git stash -q; git stash pop -q; echo PLAINTEXT-2 >>a.secret"],
	[
		"commits it without the filter",
		"git config --remove-section filter.git-crypt; echo PLAINTEXT-2 >>a.secret; git commit -qam own",
	],
	["removes the attribute", ": >.gitattributes; echo PLAINTEXT-2 >>a.secret; git commit -qam own"],
])("no decrypted secret enters the user's repository when the child %s", async ([, command]) => {
	const harness = WorktreeHarness.create(GIT_CRYPT);
	expect((await harness.runChild(`echo x >>notes.txt; ${command}`)).notes).toEqual([]);
	const { archive } = await harness.discard();
	expect([countPlaintext(harness), harness.read(`${archive.directory}/a.secret`)]).toEqual([
		"0\n",
		"PLAINTEXT\nPLAINTEXT-2\n",
	]);
	expect(harness.runShell(`git cat-file --filters ${archive.ref}:a.secret`)).toBe("PLAINTEXT\nPLAINTEXT-2\n");
});

test.skipIf(!HAS_GIT_LFS)(
	"Git LFS works in the worktree, and the branch's objects are in the user's store",
	async () => {
		const harness = WorktreeHarness.create(
			`git lfs install --local; git lfs track '*.bin'; echo old >a.bin; ${COMMIT}`,
		);
		const { output } = await harness.runChild("rm a.bin; git checkout -q a.bin; cat a.bin; echo new >a.bin");
		expect([output, harness.runShell("git show subagent/w:a.bin")]).toEqual([
			"old\n",
			expect.stringMatching(/^version https/),
		]);
		expect(harness.runShell("git cat-file --filters subagent/w:a.bin")).toBe("new\n");
	},
);

test("a change that the filter strips is still work", async () => {
	const harness = WorktreeHarness.create(`${STRIP_FILTER}; echo cell >n.ipynb; ${COMMIT}`);
	await harness.runChild("echo OUTPUT >>n.ipynb");
	await harness.apply();
	expect(harness.read("n.ipynb")).toBe("cell\nOUTPUT\n");
});

test("work in a submodule is on a branch there, which the outer branch points to", async () => {
	const harness = WorktreeHarness.create(ADD_SUBMODULE);
	await harness.runChild("echo child >>sub/notes.txt");
	expect(harness.runShell("git -C sub show $(git rev-parse subagent/w:sub):notes.txt")).toBe("Some notes.\nchild\n");
	await harness.apply();
	expect([harness.read("sub/notes.txt"), harness.runShell("git -C sub branch --list 'subagent/*'")]).toEqual([
		"Some notes.\nchild\n",
		"",
	]);
});

test("a submodule that the child removed loses its files and keeps its git directory", async () => {
	const harness = WorktreeHarness.create(ADD_SUBMODULE);
	expect((await harness.runChild("rm -rf sub")).notes).toEqual([]);
	await harness.apply();
	expect(harness.runShell("ls -A sub")).toBe(".git\n");
});

test("included files are never committed, and the ones that the child edited are archived", async () => {
	const harness = WorktreeHarness.create("echo SECRET >.env; echo x >.other", {
		".gitignore": ".env\n.other\nbuild/\n",
		".worktreeinclude": ".env\n.other\n",
	});
	const { changes } = await harness.runChild(
		"echo EDIT >>.env; git add -f .env; git commit -qm own; : >.gitignore; echo build/ >.gitignore; mkdir build; echo o >build/o; mkfifo pipe",
	);
	expect(changes).toMatchObject({ files: [{ path: ".gitignore" }], ignored: [".env", ".git/", "build/", "pipe"] });
	expect(harness.runShell("git log --format= --name-only subagent/w")).not.toMatch(/\.env/);
	const { archive } = await harness.apply();
	expect([
		harness.read(".env"),
		harness.read(`${archive.directory}/.env`),
		harness.read(`${archive.directory}/build/o`),
	]).toEqual(["SECRET\n", "SECRET\nEDIT\n", "o\n"]);
	expect(harness.listRemains()).toBe("");
});

test("an ignored file that the child added by force is applied", async () => {
	const harness = WorktreeHarness.create("", { ".gitignore": "dist/\n" });
	const { changes } = await harness.runChild("mkdir dist; touch dist/a dist/b; git add -f dist/a");
	expect(changes).toMatchObject({ files: [{ path: "dist/a" }], ignored: ["dist/b"] });
});

test.each([
	["a stash", "echo precious >>notes.txt; git stash -q", "stash:notes.txt"],
	[
		"a side branch",
		"git checkout -qb side; echo precious >>notes.txt; git commit -qam x; git checkout -q main",
		"side:notes.txt",
	],
])("work that is only in %s is kept", async (_, command, revision) => {
	const harness = WorktreeHarness.create();
	expect((await harness.runChild(command)).changes).toMatchObject({ files: [], ignored: [".git/"] });
	const { archive } = await harness.discard();
	expect(harness.runShell(`git -C ${archive.directory} show ${revision}`)).toMatch(/precious/);
});

test("a new nested repository's files are applied, and its .git is archived", async () => {
	const harness = WorktreeHarness.create();
	await harness.runChild(
		"git init -q app; echo code >app/main; git -C app add main; git -C app commit -qm inner; git init -q bare",
	);
	expect(harness.runShell("git show subagent/w:app/main")).toBe("code\n");
	const { archive } = await harness.apply();
	expect([harness.getStatus(), harness.runShell(`git -C ${archive.directory}/app log --format=%s`)]).toEqual([
		"?? app/main\n",
		"inner\n",
	]);
});

test.each([
	["removes its git directory", "rm -rf .git"],
	["replaces its git directory", `rm -rf .git; git init -q; ${COMMIT}`],
	["checks out another commit", "git checkout -qb fix main~"],
	["resets to the parent's HEAD", "git reset -q --hard main"],
	["amends the base commit", "git commit -q --amend -m mine"],
	["stops tracking a file", "git rm -q --cached notes.txt; echo notes.txt >>.git/info/exclude"],
])("a child that %s does not undo the parent's work", async (_, command) => {
	const harness = WorktreeHarness.create(`echo 2 >second; ${COMMIT}; echo draft >draft; echo edit >>notes.txt`);
	await harness.runChild(`${command}; echo new >new`);
	await harness.apply();
	expect(harness.getStatus()).toBe(" M notes.txt\n?? draft\n?? new\n");
});

test("an edit that keeps the size and modification time is found", async () => {
	const harness = WorktreeHarness.create("echo aaa >a");
	const { changes } = await harness.runChild("cp -p a ../times; echo bbb >a; touch -r ../times a");
	expect(changes.files).toEqual([{ path: "a", status: "M", added: 1, removed: 1 }]);
});

test("work that cannot be put on a branch applies anyway", async () => {
	const harness = WorktreeHarness.create();
	const { notes, changes, path } = await harness.runChild("echo precious >new; git -C ~/project branch subagent");
	expect([notes, changes.branch]).toEqual([[expect.stringContaining(`is still in ${path}`)], undefined]);
	await harness.apply();
	expect(harness.read("new")).toBe("precious\n");
});

test("after a stop, a filter that hangs does not keep the exact bytes from being saved", async () => {
	const harness = WorktreeHarness.create("echo '*.x filter=f' >.gitattributes; git config filter.f.clean 'sleep 412'");
	const controller = new AbortController();
	const child = await harness.open({ runSignal: controller.signal });
	await child.workspace.waitForFiles(signal);
	child.runShell("echo precious >a.x");
	controller.abort();
	expect((await child.close()).changes.files).toMatchObject([{ path: "a.x" }]);
	await expect.poll(() => harness.isProcessRunning("sleep 412")).toBe(false);
});

test.each([
	["checked out", "git checkout -q subagent/w"],
	["committed to", "git update-ref refs/heads/subagent/w $(git commit-tree -p subagent/w -m user subagent/w^{tree})"],
])("a branch that the user has %s is neither moved nor deleted", async (_, command) => {
	const harness = WorktreeHarness.create();
	await harness.runChild("touch one");
	const tip = harness.runShell(`${command}; git rev-parse subagent/w`);
	const { changes } = await harness.runChild("touch two");
	expect(harness.runShell(`git diff --name-only subagent/w ${changes.branch}`)).toBe("two\n");
	await harness.discard();
	expect(harness.runShell("git rev-parse subagent/w")).toBe(tip);
});

test("diff shows the child's own changes as a patch that git accepts", async () => {
	const harness = WorktreeHarness.create("echo user >>notes.txt; echo old >old; echo x >x");
	await harness.runChild("echo child >>notes.txt; rm old; mkdir d; echo new >d/new; chmod +x x");
	const patch = await harness.diff();
	expect(patch).toMatch(/^ user\n\+child$/m);
	expect(await harness.diff(["d"])).toMatch(/^diff --git a\/d\/new b\/d\/new\n(?!.*diff)/s);
	harness.write({ "~/patch": patch });
	expect(harness.runShell("git apply ~/patch; cat d/new; ls; test -x x")).toBe("new\nd\nnotes.txt\nx\n");
});

test("a save that is aborted names the directory that has the work, and apply saves it", async () => {
	const harness = WorktreeHarness.create();
	const child = await harness.open();
	await child.workspace.waitForFiles(signal);
	child.runShell("echo precious >new");
	const { worktree, notes } = await child.workspace.close(AbortSignal.abort());
	expect([worktree.state, notes]).toEqual(["unapplied", [expect.stringContaining(`still in ${child.path}`)]]);
	expect(harness.read(`${child.path}/new`)).toBe("precious\n");
	await harness.apply();
	expect(harness.read("new")).toBe("precious\n");
});

test("a write to the parent's tree after an unconfined tool call is reported", async () => {
	const harness = WorktreeHarness.create("touch .env", { ".gitignore": ".env\n" });
	const child = await harness.open();
	await child.workspace.waitForFiles(signal);
	harness.runShell("touch earlier");
	await child.workspace.prepareToolCall("external", signal);
	harness.runShell("echo x >>.env; rm notes.txt");
	expect((await child.close()).notes).toEqual([expect.stringMatching(/: \.env, notes\.txt$/)]);
});
