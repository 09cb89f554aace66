// Builds what release 0.1.0 left: a linked git worktree, a branch, and the base commit in the journal's record.
import { expect, test } from "vitest";
import { COMMIT, STRIP_FILTER, WorktreeHarness } from "../support/worktree-harness.mjs";

const ADMIN_DIRECTORY = "~/project/.git/worktrees/w";
const SAVE =
	"git add -A; git commit -qm work; git branch subagent/w; cd ~/project; git worktree remove --force ~/.pi/agent/subagent-worktrees/w";

function createLegacyWorktree(setupCommand, childCommand, { isReady = true } = {}) {
	const harness = WorktreeHarness.create(setupCommand);
	const path = harness.resolvePath("~/.pi/agent/subagent-worktrees/w");
	const base = harness.runShell("git rev-parse HEAD").trim();
	harness.runShell(
		`git worktree add -q --detach ${path}; ${isReady ? `touch ${ADMIN_DIRECTORY}/pi-deputy-ready;` : ""} cd ${path}; ${childCommand}`,
	);
	const record = {
		repository: harness.project,
		commonDir: harness.resolvePath(".git"),
		path,
		cwd: path,
		branch: "subagent/w",
		base,
		state: "unapplied",
	};
	harness.references.set("w", { agentDirectory: harness.agentDir, record, id: "w", agent: "worker", task: "Task" });
	return harness;
}

test.each([
	["a saved branch", SAVE],
	["a directory that a crash left unsaved", "true"],
])("%s applies, and keeps the user's filtered content, line endings and modes", async (_, ending) => {
	const harness = createLegacyWorktree(
		`echo '* text=auto' >.gitattributes; ${STRIP_FILTER}; printf 'a\\nOUTPUT\\nb\\nc\\n' >n.ipynb; printf 'a\\r\\n' >run.bat; touch old; chmod 600 notes.txt; ${COMMIT}`,
		`for file in n.ipynb run.bat notes.txt new; do echo child >>$file; done; rm old; ${ending}`,
	);
	await harness.apply();
	expect(
		harness.runShell(
			"cat n.ipynb run.bat new; find . -name notes.txt -perm 600; git worktree list | wc -l | tr -d ' '",
		),
	).toBe("a\nOUTPUT\nb\nc\nchild\na\r\nchild\r\nchild\n./notes.txt\n1\n");
	expect([harness.fileExists("old"), harness.listRemains()]).toEqual([false, ""]);
});

test("a nested repository's files apply, and ignored files are archived", async () => {
	const harness = createLegacyWorktree(
		`echo '*.log' >.gitignore; ${COMMIT}`,
		"git init -q app; echo code >app/main; echo log >a.log",
	);
	const { archive } = await harness.apply();
	expect([harness.getStatus(), harness.read(`${archive.directory}/a.log`)]).toEqual(["?? app/main\n", "log\n"]);
});

test("the missing files of an incomplete checkout are not deletions", async () => {
	const harness = createLegacyWorktree("", "rm notes.txt", { isReady: false });
	expect((await harness.apply()).worktree.state).toBe("empty");
	expect([harness.getStatus(), harness.listRemains()]).toEqual(["", ""]);
});

test("a resume continues from the migrated work", async () => {
	const harness = createLegacyWorktree("", `echo one >one; ${SAVE}`);
	const { record } = harness.references.get("w");
	await harness.runChild("cp one two", { record });
	await harness.apply();
	expect([harness.getStatus(), harness.listRemains()]).toEqual(["?? one\n?? two\n", ""]);
});

test("a branch that outlives its apply is not migrated again", async () => {
	const harness = createLegacyWorktree("", `echo one >one; ${SAVE}; git worktree add -q ../review subagent/w`);
	await harness.apply();
	harness.runShell("rm one");
	expect([(await harness.apply()).worktree.state, harness.fileExists("one")]).toEqual(["applied", false]);
});
