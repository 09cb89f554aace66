import { expect, test } from "vitest";
import { HAS_PYTHON } from "../support/prerequisites.mjs";
import { ADD_SUBMODULE, readTree, signal, WorktreeHarness } from "../support/worktree-harness.mjs";

const FILES = {
	".gitignore": "node_modules/\ngenerated\n",
	"package.json": { name: "root", workspaces: ["packages/*"] },
	"packages/lib/package.json": { name: "lib", version: "1.0.0", bin: { lib: "cli.js" } },
	"packages/lib/cli.js": '#!/usr/bin/env node\nconsole.log(require("."));',
	"packages/lib/index.js": 'module.exports = "parent";',
	"packages/lib/node_modules/nested/index.js": "",
};
const EDIT_LIBRARY = "sed -i s/parent/child/ packages/lib/index.js";

test("an npm workspace resolves to the worktree, and its dependencies never count as changes", async () => {
	const harness = WorktreeHarness.create(
		"npm install --offline --no-audit --no-fund; mkdir -p packages/lib/node_modules; touch packages/lib/node_modules/nested.js",
		FILES,
	);
	const original = readTree(harness.project);
	const { output, changes } = await harness.runChild(
		`${EDIT_LIBRARY}; node_modules/.bin/lib; rm packages/lib/node_modules/nested.js; touch node_modules/cache; mkdir -p app/node_modules/new`,
	);
	expect([output, changes.files.length, changes.ignored]).toEqual(["child\n", 1, undefined]);
	expect(readTree(harness.project)).toEqual(original);
	expect((await harness.apply()).archive.directory).toBeUndefined();
});

test.each([
	["an absolute link", "mkdir node_modules; ln -s $PWD/packages/lib node_modules/lib"],
	["a linked node_modules", "mkdir ~/shared; ln -s ../project/packages/lib ~/shared/lib; ln -s ~/shared node_modules"],
	[
		"pnpm's launcher",
		"mkdir -p node_modules/.bin; echo \"NODE_PATH='$PWD/packages' node -p 'require(\\\"lib\\\")'\" >node_modules/.bin/run",
	],
])("%s resolves to the worktree", async (_, setupCommand) => {
	const harness = WorktreeHarness.create(setupCommand, FILES);
	const { output, changes } = await harness.runChild(
		`${EDIT_LIBRARY}; sh node_modules/.bin/run 2>/dev/null || node -p 'require("lib")'; rm -r node_modules/* node_modules/.bin || true`,
	);
	expect([output, changes.files.length]).toEqual(["child\n", 1]);
	expect(harness.runShell("ls -A node_modules/")).not.toBe("");
});

test("a relative link that leaves the repository keeps its target", async () => {
	const harness = WorktreeHarness.create(
		"mkdir node_modules ~/outside; echo linked >~/outside/file; ln -s ../../outside node_modules/outside",
		FILES,
	);
	expect((await harness.runChild("cat node_modules/outside/file")).output).toBe("linked\n");
});

test.runIf(HAS_PYTHON)("a virtual environment with an editable install imports the worktree's sources", async () => {
	const harness = WorktreeHarness.create(
		`python3 -m venv --without-pip .venv; echo '*' >.venv/.gitignore; echo $PWD/src >$(echo .venv/lib/*/site-packages)/__editable__.app.pth; printf '#!%s/.venv/bin/python\\nimport app, sys; print(sys.prefix)' $PWD >.venv/bin/app; chmod +x .venv/bin/app`,
		{ "src/app.py": 'print("parent")', "src/app.egg-info/PKG-INFO": "", ".gitignore": "*.egg-info/\n" },
	);
	const { output, path, changes } = await harness.runChild(
		"export PYTHONDONTWRITEBYTECODE=1; sed -i s/parent/child/ src/app.py; . .venv/bin/activate; cat src/app.egg-info/PKG-INFO && app",
	);
	expect([output, changes.files.length, changes.ignored]).toEqual([`child\n${path}/.venv\n`, 1, undefined]);
});

test(".worktreeinclude and dependencies do not overlap", async () => {
	const files = {
		...FILES,
		".worktreeinclude": "index.js\ngenerated\n",
		generated: "",
		"packages/lib/node_modules/other": "",
	};
	const { output, worktree, missingPaths } = await WorktreeHarness.create("", files).runChild(
		"ls generated packages/lib/node_modules/*/index.js packages/lib/node_modules/other",
	);
	expect([output.split("\n").length, worktree.state, missingPaths]).toEqual([4, "empty", []]);
});

test("a read of a dependency waits for its copy, and an empty setting copies none", async () => {
	const harness = WorktreeHarness.create("", FILES);
	const child = await harness.open();
	await child.workspace.prepareToolCall("read", signal, "packages/lib/node_modules/nested/index.js");
	expect(child.runShell("ls packages/lib/node_modules")).toBe("nested\n");
	await child.close();
	expect((await harness.runChild("ls packages/lib", { id: "v", dependencyNames: [] })).output).not.toMatch(
		/node_modules/,
	);
});

test("the setup command's ignored output is not the child's work", async () => {
	const harness = WorktreeHarness.create("", FILES);
	const child = await harness.open();
	await child.workspace.waitForDependencies(signal);
	await child.workspace.runSetup(async () => child.runShell("touch generated"), signal);
	expect((await child.close()).worktree.state).toBe("empty");
});

test("on a base, git shows exactly that work, and the second child's changes go on top of it", async () => {
	const harness = WorktreeHarness.create(
		`${ADD_SUBMODULE}; echo user >>notes.txt; echo draft >draft; touch old`,
		FILES,
	);
	await harness.runChild(
		"echo first >>notes.txt; echo first >new; git add -A; git commit -qm own; rm old; echo first >sub/new",
	);
	const { output, changes } = await harness.runChild(
		"git status --porcelain; git diff | grep '^[+-][a-z]'; git -C sub diff --stat; ls packages/lib/node_modules; echo second >>new",
		{ id: "v", base: "w" },
	);
	expect(output).toMatch(/^ A new\n M notes.txt\n D old\n M sub\n\+first\n\+first\n new .*nested\n$/s);
	expect([
		changes.files.map(({ path }) => path),
		harness.runShell("git diff --name-only subagent/w subagent/v"),
	]).toEqual([["new"], "new\n"]);
	await expect(harness.apply({ id: "v" })).rejects.toThrow(/Apply w first/);
	await harness.apply();
	await harness.apply({ id: "v" });
	expect([harness.read("new"), harness.listRemains()]).toEqual(["first\nsecond\n", ""]);
});

test("work whose base was discarded applies only with force", async () => {
	const harness = WorktreeHarness.create();
	await harness.runChild("touch first");
	await harness.runChild("touch second", { id: "v", base: "w" });
	await harness.discard();
	await expect(harness.apply({ id: "v" })).rejects.toThrow(/base w, which was discarded/);
	await harness.apply({ id: "v", force: true });
	expect(harness.getStatus()).toBe("?? second\n");
});

test("the merged tree is verified outside the parent's when that has changed, or with paths, unless forced", async () => {
	const harness = WorktreeHarness.create("", FILES);
	const listings = [];
	const verify = async ({ command, record }) => {
		listings.push(harness.runShell(`cd ${record.cwd}; ${command}`));
		return "FAILED";
	};
	const verifyCommand = "ls -d ? packages/lib/node_modules | xargs";
	await harness.runChild("touch a", { verifyCommand });
	await harness.runChild("touch b c", { id: "v", verifyCommand });
	expect((await harness.apply({ id: "v", verify, paths: ["b"] })).verificationFailure).toBe("FAILED");
	await harness.apply({ verify });
	const { worktree } = await harness.apply({ id: "v", verify });
	expect([harness.getStatus(), worktree.updateTask]).toEqual(["?? a\n", expect.stringContaining(verifyCommand)]);
	await harness.apply({ id: "v", verify, force: true });
	expect(listings).toEqual(["b packages/lib/node_modules\n", "a b c packages/lib/node_modules\n"]);
	expect([harness.getStatus(), harness.listRemains()]).toEqual(["?? a\n?? b\n?? c\n", ""]);
});

test("in a tracked vendor directory, a new link is a change and a new ignored file is kept", async () => {
	const harness = WorktreeHarness.create("", { "vendor/lib.go": "", ".gitignore": "*.log\nbundle/\n" });
	const { changes } = await harness.runChild("cd vendor; ln -s lib.go link; mkdir bundle; touch a.log bundle/gem");
	expect(changes).toMatchObject({ files: [{ path: "vendor/link" }], ignored: ["vendor/a.log"] });
});

test("in a new vendor directory with sources, an ignored file is kept", async () => {
	const harness = WorktreeHarness.create("", { ".gitignore": "*.log\n" });
	const { changes } = await harness.runChild(
		"mkdir -p src/vendor; echo precious | tee src/vendor/a.js src/vendor/a.log",
	);
	expect(changes.ignored).toEqual(["src/vendor/a.log"]);
});
