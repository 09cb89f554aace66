// Pi runs without capabilities, so that file permissions bind it even when the tests run as root.
import { describe, expect, onTestFinished, test } from "vitest";
import { TestHarness } from "../support/harness.mjs";
import { HAS_BUBBLEWRAP } from "../support/prerequisites.mjs";
import { createWorktreeInput, runTaskAsCommand } from "../support/worktree-children.mjs";

async function createUnprivilegedHarness(setupCommand, files) {
	const harness = await TestHarness.create({ child: runTaskAsCommand, files, start: false });
	onTestFinished(() => harness.home.runShell("chmod -R u+rwX ~"));
	harness.home.runShell(setupCommand);
	harness.home.launcher = ["bwrap", "--dev-bind", "/", "/", "--die-with-parent", "--cap-drop", "ALL"];
	await harness.start();
	return harness;
}

describe.runIf(HAS_BUBBLEWRAP)("without privileges", () => {
	test("the parent's unreadable paths are named and never deleted, and its read-only ones are copied", async () => {
		const files = {
			"locked/a": "a",
			secret: "s",
			"frozen/b": "b",
			".gitignore": "node_modules/\n",
			"node_modules/m/c": "c",
		};
		const harness = await createUnprivilegedHarness("chmod 0 locked secret; chmod -R a-w frozen node_modules", files);
		const { notes, changes } = await harness.delegate(createWorktreeInput("cat frozen/b node_modules/m/c >copy"));
		expect([notes, changes.files.length]).toEqual([[expect.stringMatching(/unreadable paths: locked, secret/)], 1]);
		await harness.control("apply", "w");
		expect(harness.home.runShell("chmod -R u+rX .; cat copy locked/a secret")).toBe("bcas");
		await expect
			.poll(() =>
				harness.home.runShell("find ~/.pi/agent/subagent-worktrees ~/.pi/agent/subagent-changes/trash -mindepth 1"),
			)
			.toBe("");
	});

	test("what the child made read-only or unreadable is applied or archived", async () => {
		const harness = await createUnprivilegedHarness("", { ".gitignore": "cache/\n", "src/a": "a" });
		await harness.delegate(
			createWorktreeInput(
				"mkdir -p cache/mod new; echo x | tee cache/mod/m new/n hidden; chmod -R a-w cache new; chmod 0 src hidden",
			),
		);
		const { output, files, archive } = await harness.control("apply", "w");
		expect(
			files?.map(({ path }) => path),
			output,
		).toEqual(["hidden", "new/n"]);
		expect(harness.home.runShell(`chmod u+r hidden; cat hidden new/n ${archive.directory}/cache/mod/m src/a`)).toBe(
			"x\nx\nx\na",
		);
		expect(harness.home.runShell("ls ~/.pi/agent/subagent-worktrees")).toBe("");
	});

	test("an apply into a read-only directory works, and keeps its mode", async () => {
		const harness = await createUnprivilegedHarness("", { a: "a\n", "z/b": "b\n" });
		await harness.delegate(createWorktreeInput("echo child | tee a z/b; rm notes.txt"));
		harness.home.runShell("chmod a-w z");
		await harness.control("apply", "w");
		expect(harness.home.runShell("cat a z/b; find z -type d ! -perm -u+w")).toBe("child\nchild\nz\n");
	});
});
