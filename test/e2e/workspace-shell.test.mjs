import { expect, test } from "vitest";
import {
	createBashCall,
	createReplySequence,
	createToolCall,
	FINAL_REPLY,
	formatRoleFile,
	TestHarness,
} from "../support/harness.mjs";
import { HAS_BUBBLEWRAP } from "../support/prerequisites.mjs";
import { createShellHarness, runChildCommands } from "../support/shell-harness.mjs";

const FILES = { "~/.pi/agent/agents/confined.md": formatRoleFile("shell: workspace") };
const createWriteCall = (path) => createToolCall("write", { path, content: "text" });

test.runIf(HAS_BUBBLEWRAP).each([
	["the shared tree", {}],
	["a worktree", { worktree: true }],
	["a machine", { machine: "box" }],
])("shell: workspace writes only in the child's directory, in %s", async (_, input) => {
	const allowedCalls = [
		createBashCall("touch by-shell $TMPDIR/scratch; git status --short"),
		createWriteCall("by-tool"),
	];
	const blockedCalls = [
		...["touch ~/outside", "git tag v1"].map(createBashCall),
		...["~/outside", "../outside", ".git/hooks/pre-commit"].map(createWriteCall),
	];
	const child = createReplySequence(...allowedCalls, ...blockedCalls, FINAL_REPLY);
	const harness = await TestHarness.create({ files: FILES, child });
	const machines = { box: { command: ["env", `TMPDIR=${harness.home.env.TMPDIR}`] } };
	harness.home.write({ "~/.pi/agent/subagent.json": { machines } });
	const { changes } = await harness.delegate({ agent: "confined", ...input });
	expect(changes.files.map(({ path }) => path)).toEqual(["by-shell", "by-tool"]);
	expect(harness.childRequests.at(-1).results).toEqual([
		"?? by-shell\n",
		expect.stringContaining("Successfully"),
		...blockedCalls.map(() => expect.stringContaining("only in your working directory")),
	]);
	expect(harness.home.runShell("find ~ -name outside; git tag")).toBe("");
});

test.runIf(HAS_BUBBLEWRAP)("a resume and the merged tree's verify keep shell: workspace", async () => {
	const child = createReplySequence(
		createWriteCall("new"),
		FINAL_REPLY,
		createBashCall("touch ~/outside"),
		FINAL_REPLY,
	);
	const harness = await TestHarness.create({ files: FILES, child });
	await harness.delegate({ agent: "confined", name: "w", worktree: true, verify: "! touch ~/outside && touch new" });
	harness.home.write({ "~/.pi/agent/agents/confined.md": formatRoleFile("shell: full"), "later.txt": "" });
	expect((await harness.delegate({ resume: "w" })).status).toBe("completed");
	expect((await harness.control("apply", "w")).output).toContain("Applied");
	expect(harness.home.fileExists("~/outside")).toBe(false);
});

test.runIf(HAS_BUBBLEWRAP)("the merged tree's verify has the network that the role has", async () => {
	const files = { "~/.pi/agent/agents/online.md": formatRoleFile("shell: workspace\nnetwork: true") };
	const harness = await TestHarness.create({ files, child: createReplySequence(createWriteCall("new"), FINAL_REPLY) });
	const verify = `: </dev/tcp/127.0.0.1/${new URL(harness.modelServer.url).port}`;
	expect((await harness.delegate({ agent: "online", name: "w", worktree: true, verify })).status).toBe("completed");
	harness.home.write({ "later.txt": "" });
	expect((await harness.control("apply", "w")).output).toContain("Applied");
});

test.runIf(HAS_BUBBLEWRAP).each([
	["the shared tree", {}],
	["a worktree", { worktree: true }],
	["a machine", { machine: "box" }],
])("shell: workspace writes through a link only if its target is in the child's directory, in %s", async (_, input) => {
	const links = "ln -s ~ home; ln -s ~/outside dangling; ln -s .git metadata; mkdir real; ln -s real/new inside";
	const blockedPaths = ["home/outside/file", "dangling", "metadata/outside"];
	const child = createReplySequence(
		createBashCall(links),
		...["inside", ...blockedPaths].map(createWriteCall),
		FINAL_REPLY,
	);
	const harness = await TestHarness.create({ files: FILES, child });
	const machines = { box: { command: ["env", `TMPDIR=${harness.home.env.TMPDIR}`] } };
	harness.home.write({ "~/.pi/agent/subagent.json": { machines } });
	await harness.delegate({ agent: "confined", ...input });
	expect(harness.childRequests.at(-1).results.slice(1)).toEqual([
		expect.stringContaining("Successfully"),
		...blockedPaths.map(() => expect.stringContaining("only in your working directory")),
	]);
	expect(harness.home.runShell("find ~ -name outside")).toBe("");
});

test.each([
	["a call", "shell: workspace", { shell: "read-only" }, "shell: workspace"],
	["a resume's call", "shell: workspace", { resume: "w", shell: "read-only" }, "shell: workspace"],
	["the role after a resume", "shell: workspace", { resume: "w" }, "shell: read-only"],
	["the role before a resume", "shell: read-only", { resume: "w" }, "shell: workspace"],
])("shell: read-only from %s does not lift the limit of shell: workspace", async (_, before, input, after) => {
	const child = createReplySequence(...(input.resume ? [FINAL_REPLY] : []), createWriteCall("~/outside"), FINAL_REPLY);
	const rolePath = "~/.pi/agent/agents/confined.md";
	const harness = await TestHarness.create({ files: { [rolePath]: formatRoleFile(before) }, child });
	if (input.resume) await harness.delegate({ agent: "confined", name: "w" });
	harness.home.write({ [rolePath]: formatRoleFile(after) });
	expect((await harness.delegate({ agent: "confined", ...input })).status).toBe("completed");
	expect(harness.childRequests.at(-1).results).toHaveLength(1);
	expect(harness.home.fileExists("~/outside")).toBe(false);
});

test("a call's cwd cannot move shell: workspace out of the project", async () => {
	const harness = await TestHarness.create({ files: { ...FILES, "part/file": "" } });
	expect((await harness.delegate({ agent: "confined", cwd: "~" })).output).toContain("`cwd` must be in");
	expect((await harness.delegate({ agent: "confined", cwd: "part" })).status).toBe("completed");
});

test("without a sandbox, shell: workspace takes only inspection commands, and the result says so", async () => {
	const harness = await createShellHarness({ files: FILES, bwrap: "exit 1" });
	expect(await runChildCommands(harness, "confined", ["cat notes.txt", "touch ~/outside"])).toEqual([
		"Some notes.\n",
		expect.stringContaining("This shell is read-only"),
	]);
	expect(harness.parentRequests.at(-1).context).toContain("Its shell cannot write, which needs a sandbox");
});
