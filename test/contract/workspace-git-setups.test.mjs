// Git settings, formats and environment variables that must not change what a worktree saves and applies.
import { execFileSync } from "node:child_process";
import { afterEach, expect, test, vi } from "vitest";
import { COMMIT, NINE_LINES, STRIP_FILTER, WorktreeHarness } from "../support/worktree-harness.mjs";

const GIT_VERSION = execFileSync("git", ["version"], { encoding: "utf8" });
const hasGit = (version) => GIT_VERSION.localeCompare(`git version ${version}`, "en", { numeric: true }) >= 0;
const FILES = { ".gitignore": "*.log\n", "lines.txt": NINE_LINES, "lib/other.txt": "other\n" };
const replaceWithClone = (options) =>
	`git config uploadpack.allowFilter true; cd ..; mv project origin; git clone -q ${options} file://$PWD/origin project; cd project`;

afterEach(() => vi.unstubAllEnvs());

/** The child commits, edits, force-adds an ignored file and restores a notebook, while the user edits the same file. */
async function expectExactResult(harness) {
	const { changes, notes } = await harness.runChild(
		"sed -i 9s/9/child/ lines.txt; git commit -qam own; echo log >kept.log; git add -f kept.log; echo x >>n.ipynb; git checkout -q n.ipynb",
	);
	expect([changes.files, changes.branch, changes.ignored, notes]).toEqual([
		[
			{ path: "kept.log", status: "A", added: 1, removed: 0 },
			{ path: "lines.txt", status: "M", added: 1, removed: 1 },
		],
		"subagent/w",
		undefined,
		[],
	]);
	expect(await harness.diff(["lines.txt"])).toContain("@@ -6,4 +6,4 @@\n 6\n 7\n 8\n-9\n+child\n");
	harness.runShell("sed -i 1s/1/user/ lines.txt");
	await harness.apply();
	expect(harness.runShell("grep '[a-z]' lines.txt; cat kept.log n.ipynb")).toBe("user\nchild\nlog\ncell\nOUTPUT\n");
	expect(harness.listRemains()).toBe("");
}

function createHarness(setupCommand = "true") {
	const addNotebook = `${STRIP_FILTER}; printf 'cell\\nOUTPUT\\n' >n.ipynb; ${COMMIT}; echo draft >draft`;
	return WorktreeHarness.create(`${setupCommand}; ${addNotebook}`, FILES);
}

test.for([
	["a split index", "git config --global core.splitIndex true"],
	["feature.manyFiles", "git config --global feature.manyFiles true"],
	["core.ignoreStat", "git config --global core.ignoreStat true"],
	["a file system monitor", "git config --global core.fsmonitor true", "2.36"],
	["global attributes", "mkdir -p ~/.config/git; echo '*.txt -diff' >~/.config/git/attributes"],
	["settings for git diff", "git config --global color.ui always; git config --global diff.external false"],
	["submodule.recurse", "git config --global submodule.recurse true"],
	["SHA-256 objects", "rm -rf .git; git init -q --object-format=sha256"],
	["reftable", "rm -rf .git; git init -q --ref-format=reftable", "2.45"],
	["a sparse partial clone", replaceWithClone("--filter=blob:none --sparse")],
	["a treeless clone", replaceWithClone("--filter=tree:0")],
	["a linked worktree", "cd ..; mv project main; git -C main worktree add -q ../project; cd project"],
])("with %s, the work is listed, shown and merged exactly", async ([, setupCommand, minVersion], { skip }) => {
	skip(minVersion !== undefined && !hasGit(minVersion));
	await expectExactResult(createHarness(setupCommand));
});

test.each([
	{ GIT_LITERAL_PATHSPECS: "1" },
	{ GIT_ICASE_PATHSPECS: "1" },
	{ GIT_GLOB_PATHSPECS: "1" },
	{ GIT_EXTERNAL_DIFF: "true" },
	{ GIT_DIFF_OPTS: "-u0" },
	{ GIT_CONFIG: "/dev/null" },
	{ GIT_CONFIG_PARAMETERS: "'color.ui=always'" },
	{ GIT_CONFIG_COUNT: "1", GIT_CONFIG_KEY_0: "diff.context", GIT_CONFIG_VALUE_0: "0" },
	{ GIT_DIR: "/nonexistent", GIT_INDEX_FILE: "/nonexistent/index", GIT_QUARANTINE_PATH: "/nonexistent" },
])("with %j in Pi's environment, the work is listed, shown and merged exactly", async (env) => {
	const harness = createHarness();
	for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
	await expectExactResult(harness);
});

test.runIf(hasGit("2.37"))("another user's repository is refused until safe.directory names it", async () => {
	const harness = createHarness();
	vi.stubEnv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1");
	await expect(harness.open()).rejects.toThrow(/safe\.directory/);
	harness.runShell('git config --global safe.directory "$PWD"');
	await expectExactResult(harness);
});

test.runIf(hasGit("2.55"))("hooks that the configuration defines do not run", async () => {
	const harness = createHarness();
	harness.runShell("git config --global hook.audit.command 'touch ~/hook-ran; false'");
	for (const event of ["reference-transaction", "post-index-change", "pre-commit", "post-checkout"])
		harness.runShell(`git config --global --add hook.audit.event ${event}`);
	const { changes, notes } = await harness.runChild(
		"touch new; git add new; git commit -qm own; git checkout -qb side",
	);
	await harness.apply();
	expect([changes.branch, notes, harness.fileExists("~/hook-ran")]).toEqual(["subagent/w", [], false]);
});

test("settings that includeIf selects by the repository's location apply in the worktree", async () => {
	const harness = WorktreeHarness.create(
		`git config -f ~/work.inc user.email work@example.com; git config -f ~/work.inc url.ssh://work/.insteadOf https://work/; git config --global "includeIf.gitdir:$PWD/.path" ~/work.inc`,
	);
	const { output } = await harness.runChild("git config user.email; git ls-remote --get-url https://work/lib");
	expect(output).toBe("work@example.com\nssh://work/lib\n");
});
