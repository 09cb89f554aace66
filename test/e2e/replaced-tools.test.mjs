// Pi's ssh.ts example replaces bash and the file tools. The `ssh` here runs its command with a private TMPDIR.
import { describe, expect, test } from "vitest";
import { createNamedExtensionFile, getExampleExtensionArgs } from "../support/extension-fixtures.mjs";
import { createReplySequence, FINAL_REPLY, TestHarness } from "../support/harness.mjs";
import { HAS_BUBBLEWRAP } from "../support/prerequisites.mjs";
import { createShellHarness, runChildCommands } from "../support/shell-harness.mjs";

async function startWithRemote(harness) {
	harness.home.write({
		"~/bin/ssh": '#!/bin/sh\nexec bwrap --dev-bind / / --tmpfs "$TMPDIR" sh -c "$2"\n',
		"~/remote/notes.txt": "Remote notes.\n",
		"~/remote/src/index.js": "Remote source.\n",
		"src/index.js": "",
	});
	harness.home.runShell("chmod +x ~/bin/ssh");
	harness.home.env.PATH = `${harness.home.resolvePath("~/bin")}:${harness.home.env.PATH}`;
	await harness.start(...getExampleExtensionArgs("ssh.ts"), "--ssh", `host:${harness.home.resolvePath("~/remote")}`);
	return harness;
}

describe.runIf(HAS_BUBBLEWRAP)("with tools that run on another machine", () => {
	test("commands run there, and a read-only shell falls back to the allowlist", async () => {
		const harness = await startWithRemote(await createShellHarness({ start: false }));
		expect(await runChildCommands(harness, "worker", ["cat notes.txt; echo $PI_SUBAGENT"])).toEqual([
			"Remote notes.\n1\n",
		]);
		expect(await runChildCommands(harness, "scout", ["cat notes.txt", "touch made"])).toEqual([
			"Remote notes.\n",
			expect.stringContaining("This shell is read-only"),
		]);
		expect(harness.home.fileExists("~/remote/made")).toBe(false);
	});

	test("a child's cwd maps to the same directory there, and the local search tools are withheld", async () => {
		const calls = [
			["bash", { command: "cat index.js" }],
			["read", { path: "index.js" }],
		];
		const harness = await startWithRemote(
			await TestHarness.create({ start: false, child: createReplySequence({ calls }, FINAL_REPLY) }),
		);
		await harness.delegate({ agent: "scout", cwd: "src" });
		expect(harness.childRequests.at(-1).results.map((text) => text.trim())).toEqual([
			"Remote source.",
			"Remote source.",
		]);
		expect(harness.childRequests.at(-1).tools).not.toContain("grep");
	});

	test("a worktree is refused", async () => {
		const harness = await startWithRemote(await TestHarness.create({ start: false }));
		expect(await harness.delegate({ worktree: true })).toMatchObject({
			isError: true,
			output: expect.stringContaining("another machine"),
		});
	});

	test("but a local replacement keeps the sandbox, and works in a worktree", async () => {
		const replacement = `import { createBashTool, createReadTool, createWriteTool } from "@earendil-works/pi-coding-agent";
			export default (pi) => { for (const create of [createBashTool, createReadTool, createWriteTool]) {
				const tool = create(process.cwd());
				pi.registerTool({ ...tool, execute: (id, input, signal) => tool.execute(id, input, signal) });
			} };`;
		const calls = [
			["bash", { command: "echo $(echo ran); touch from-bash" }],
			["write", { path: "from-write", content: "" }],
		];
		const harness = await TestHarness.create({
			files: createNamedExtensionFile("replacement", replacement),
			child: createReplySequence({ calls }, FINAL_REPLY),
		});
		await harness.delegate({ agent: "scout" });
		expect(harness.childRequests.at(-1).results[0]).toMatch(/^ran\n.*Read-only file system/);
		const { changes } = await harness.delegate({ worktree: true });
		expect(changes.files.map(({ path }) => path)).toEqual(["from-bash", "from-write"]);
		expect(harness.home.runShell("git status --porcelain")).toBe("");
	});
});
