import { expect, test } from "vitest";
import { SharedTree } from "../../src/workspace/shared-tree.ts";
import { WriteTracker } from "../../src/workspace/write-tracker.ts";
import { ADD_SUBMODULE, COMMIT, signal, WorktreeHarness } from "../support/worktree-harness.mjs";

test.each([
	["an edit to a clean file", "", "echo x >>notes.txt", ["M notes.txt +1 -0"]],
	["an edit to a modified file", "seq 3 >>notes.txt", "sed -i 1d notes.txt", ["M notes.txt +0 -1"]],
	[
		"an edit to a filtered file",
		`echo '* text eol=crlf' >.gitattributes; printf 'a\\r\\n' >a; ${COMMIT}`,
		"printf 'b\\r\\n' >>a",
		["M a +1 -0"],
	],
	["an edit in a submodule", ADD_SUBMODULE, "echo x >>sub/notes.txt", ["M sub/notes.txt +1 -0"]],
	["an edit to a large file", "head -c 3000000 /dev/zero >large", "echo x >>large", ["M large +0 -0"]],
	["a new repository", "", "git init -q app; echo x >app/main", ["A app/main +1 -0"]],
	["a rewrite with the same content", "echo a >a", "echo a >a; touch notes.txt", []],
	["a commit", "echo a >a", COMMIT, []],
	["a new ignore rule", "echo a >a", "echo a >.gitignore", ["A .gitignore +1 -0"]],
	["a removed ignore rule", "echo a >.gitignore; echo a >a", "rm .gitignore", ["D .gitignore +0 -1"]],
])("in the shared tree, %s is reported by its effect on the files", async (_, setupCommand, command, expected) => {
	const harness = WorktreeHarness.create(setupCommand);
	const workspace = new SharedTree(harness.project, "w", new WriteTracker(), signal);
	await workspace.prepareToolCall("command", signal);
	harness.runShell(command);
	const { changes, notes } = await workspace.close(signal);
	const lines = changes?.files.map(({ status, path, added, removed }) => `${status} ${path} +${added} -${removed}`);
	expect([lines ?? [], notes]).toEqual([expected, []]);
});
