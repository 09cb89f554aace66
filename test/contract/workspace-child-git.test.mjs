// Git commands that change a worktree's files, or hide its commits, without being the child's edits.
import { expect, test } from "vitest";
import { ADD_SUBMODULE, COMMIT, readTree, STRIP_FILTER, WorktreeHarness } from "../support/worktree-harness.mjs";

const FILES = { "a/one": "1\n", "b/two": "2\n", "b/three": "3\n" };
const INIT_SUBMODULE =
	"git config submodule.sub.url ~/lib; git -c protocol.file.allow=always submodule update -q --init";
const listChanges = ({ changes }) => changes.files.map(({ status, path }) => `${status} ${path}`);

test.each([
	["enables", "", "git sparse-checkout set a"],
	["moves", "git sparse-checkout set a", "git sparse-checkout set b"],
	["disables", "git sparse-checkout set a", "git sparse-checkout disable"],
	[
		"moves, with a sparse index,",
		"git sparse-checkout set --sparse-index a",
		"git sparse-checkout set --sparse-index b",
	],
])("a child that %s the sparse patterns neither deletes nor adds files", async (_, setupCommand, command) => {
	const harness = WorktreeHarness.create(setupCommand, FILES);
	const original = readTree(harness.project);
	expect(listChanges(await harness.runChild(`${command}; echo new >new`))).toEqual(["A new"]);
	await harness.apply();
	expect(readTree(harness.project)).toEqual({ ...original, new: expect.stringContaining("new\n") });
});

test("in a sparse checkout, a deletion and an edit outside the parent's patterns are changes", async () => {
	const harness = WorktreeHarness.create("git sparse-checkout set a", FILES);
	const outcome = await harness.runChild("git sparse-checkout add b; echo child >>b/two; rm a/one");
	expect(listChanges(outcome)).toEqual(["D a/one", "A b/two"]);
});

test("initializing a submodule is no change", async () => {
	const harness = WorktreeHarness.create(`${ADD_SUBMODULE}; git submodule --quiet deinit -f sub`);
	expect((await harness.runChild(`${INIT_SUBMODULE}; test -f sub/notes.txt`)).changes).toBeUndefined();
	expect(harness.listRemains()).toBe("");
});

test("work in a submodule that the parent has not initialized is archived", async () => {
	const harness = WorktreeHarness.create(`${ADD_SUBMODULE}; git submodule --quiet deinit -f sub`);
	const outcome = await harness.runChild(
		`${INIT_SUBMODULE}; echo new >new; echo child >sub/notes.txt; git -C sub commit -qam inner`,
	);
	expect([listChanges(outcome), outcome.changes.ignored]).toEqual([["A new"], [".git/", "sub/"]]);
	const { archive } = await harness.apply();
	expect(harness.runShell(`ls -A sub; cd ${archive.directory}/sub; cat notes.txt; git log -1 --format=%s`)).toBe(
		"child\ninner\n",
	);
});

test("commits that a checkout leaves without a ref are kept", async () => {
	const harness = WorktreeHarness.create();
	const { changes } = await harness.runChild(`echo precious >new; ${COMMIT}; git checkout -q main`);
	expect(changes).toMatchObject({ files: [], ignored: [".git/"] });
	const { archive } = await harness.discard();
	expect(harness.runShell(`git -C ${archive.directory} show HEAD@{1}:new`)).toBe("precious\n");
});

test("an archived stash on top of uncommitted work is complete", async () => {
	const harness = WorktreeHarness.create("echo user >>notes.txt");
	await harness.runChild("echo precious >>notes.txt; git stash -q");
	const { archive } = await harness.discard();
	expect(harness.runShell(`git -C ${archive.directory} stash show -p 2>&1`)).toMatch(/^diff.* user\n\+precious\n$/s);
});

test.each([
	["a nested repository", "git init -q sub", "git clean -qffdx"],
	["a submodule", ADD_SUBMODULE, "git submodule --quiet deinit -f sub"],
	["a removed submodule", ADD_SUBMODULE, "git rm -qf sub"],
])("an uncommitted file in %s stays recoverable after the apply deletes it", async (_, setupCommand, command) => {
	const harness = WorktreeHarness.create(`${setupCommand}; echo precious >sub/draft`);
	await harness.runChild(command);
	const { archive } = await harness.apply();
	expect(harness.read(`${archive.directory}/subagent-deleted/sub/draft`)).toBe("precious\n");
});

test.each([
	["a discard", (harness) => harness.discard()],
	[
		"a conflict and a resume",
		async (harness) => {
			harness.runShell("echo user >new");
			await harness.apply();
			await harness.runChild("echo both >new");
			return harness.apply();
		},
	],
])("a large untracked file that a partial apply deleted stays recoverable after %s", async (_, finishWork) => {
	const harness = WorktreeHarness.create("head -c 2000000 /dev/zero >large");
	await harness.runChild("git clean -qfdx; echo child >new");
	await harness.apply({ paths: ["large"] });
	await finishWork(harness);
	expect(harness.runShell("cat ~/.pi/agent/subagent-changes/archive/*/subagent-deleted/large | wc -c").trim()).toBe(
		"2000000",
	);
});

const NOTEBOOK = `${STRIP_FILTER}; printf 'cell\\nOUTPUT\\n' >n.ipynb; ${COMMIT}`;

test.each([
	["a filter", NOTEBOOK],
	["line ending conversion", `echo '* text=auto' >.gitattributes; printf 'cell\\r\\n' >n.ipynb; ${COMMIT} 2>&1`],
	[
		"assume-unchanged",
		`echo cell >n.ipynb; ${COMMIT}; git update-index --assume-unchanged n.ipynb; echo local >>n.ipynb`,
	],
])("an edit that the child undoes with git keeps the bytes that %s hides from git", async (_, setupCommand) => {
	const harness = WorktreeHarness.create(setupCommand);
	const outcome = await harness.runChild("echo child >>n.ipynb; git checkout -q n.ipynb; echo new >new");
	expect(listChanges(outcome)).toEqual(["A new"]);
});

test("files that the child checks out with new attributes are changes", async () => {
	const harness = WorktreeHarness.create(`echo '* text eol=crlf' >.gitattributes; printf 'a\\r\\n' >a; ${COMMIT} 2>&1`);
	const outcome = await harness.runChild("echo '* text eol=lf' >.gitattributes; rm a; git checkout -q a");
	expect(listChanges(outcome)).toEqual(["M .gitattributes", "M a"]);
});

test("a child that removes a notebook's outputs itself has changed it", async () => {
	const harness = WorktreeHarness.create(NOTEBOOK);
	expect(listChanges(await harness.runChild("sed -i /OUTPUT/d n.ipynb; git status -s"))).toEqual(["M n.ipynb"]);
});

test.each([
	["amends the base commit", "git commit -qa --amend -m own"],
	["squashes its commits", "git commit -qam own; git reset -q --soft main; git commit -qm squashed"],
])("a child that edits uncommitted work and %s has no conflict", async (_, command) => {
	const harness = WorktreeHarness.create("echo user | tee -a notes.txt draft");
	await harness.runChild(`echo child | tee -a notes.txt draft; ${command}`);
	expect((await harness.apply()).conflicts).toEqual([]);
	expect(harness.runShell("cat notes.txt draft")).toBe("Some notes.\nuser\nchild\nuser\nchild\n");
});
