// Where worktrees and their saved changes go when the agent directory is inside a repository.
import { existsSync } from "node:fs";
import { basename, join } from "node:path";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { listUnappliedWork } from "../../src/workspace/worktree/catalog.ts";
import { WorktreeHarness } from "../support/worktree-harness.mjs";

afterEach(() => vi.unstubAllEnvs());

function createHarness({ isHomeRepository = false } = {}) {
	const harness = WorktreeHarness.create();
	harness.agentDir = harness.resolvePath(".pi/agent");
	vi.stubEnv("TMPDIR", harness.env.TMPDIR);
	vi.stubEnv("XDG_STATE_HOME", undefined);
	if (isHomeRepository) vi.stubEnv("HOME", harness.project);
	return harness;
}

test("the worktree is outside the repository, and survives the clearing of TMPDIR", async () => {
	const harness = createHarness();
	const { path } = await harness.runChild("echo work >new");
	harness.runShell('rm -rf "$TMPDIR"/*');
	expect([path, existsSync(path), harness.getStatus()]).toEqual([
		harness.resolvePath("~/.local/state/pi-deputy/worktrees/w"),
		true,
		"",
	]);
	await harness.apply();
	expect(harness.getStatus()).toBe("?? new\n");
});

test("in a repository at HOME, files that the system ages out of the worktree are not the child's deletions", async () => {
	const harness = createHarness({ isHomeRepository: true });
	const id = basename(harness.root);
	const { path } = await harness.runChild("echo work >new", { id });
	onTestFinished(() => harness.runShell(`rm -rf '${path}'*`));
	// Like systemd-tmpfiles, this deletes the files that are older than some time.
	harness.runShell(`find '${path}'* -type f ! -cnewer '${path}/.git/HEAD' -delete`);
	expect(existsSync(join(path, "notes.txt"))).toBe(false);
	await harness.apply({ id });
	expect([harness.getStatus(), harness.runShell(`ls -d '${path}'* 2>/dev/null || true`)]).toEqual(["?? new\n", ""]);
});

test("a repository that holds the agent directory ignores the saved bytes of other projects", async () => {
	const harness = WorktreeHarness.create("git init -q ~/.pi");
	await harness.runChild("echo secret >new");
	expect(harness.runShell("git -C ~/.pi status --porcelain -uall agent/subagent-changes")).toBe("");
});

test("work that is stored under TMPDIR is listed, resumed and applied", async () => {
	const harness = createHarness();
	const { agentDir } = harness;
	harness.agentDir = join(harness.env.TMPDIR, `pi-deputy-worktrees-${process.getuid()}`);
	const { path } = await harness.runChild("echo first >new");
	harness.agentDir = agentDir;
	expect(listUnappliedWork(agentDir, harness.project)).toMatchObject([{ id: "w", worktree: { path } }]);
	const child = await harness.open();
	harness.runShell(`echo second >>'${path}/new'`);
	await child.close();
	await harness.apply();
	expect([harness.runShell("cat new"), harness.runShell('find "$TMPDIR" -name w')]).toEqual(["first\nsecond\n", ""]);
});
