import { describe, expect, test } from "vitest";
import { createNamedExtensionFile } from "../support/extension-fixtures.mjs";
import {
	createBashCall,
	createReplySequence,
	createToolCall,
	FINAL_REPLY,
	formatRoleFile,
	TestHarness,
	waitUntil,
} from "../support/harness.mjs";

const VERIFY = "test -f fixed || { echo MISSING-$((6 * 7)); exit 3; }";
const CLAIM = { text: "All tests pass." };
const createFixingChild = (shouldFix) => (request) =>
	shouldFix(request) && request.results.length === 0 ? createBashCall("touch fixed") : CLAIM;
const BLOCKING_HOOK = `export default (pi) => pi.on("tool_call", ({ input }) => (input.command?.includes("forbidden") ? { block: true, reason: "DENIED" } : undefined));`;

describe.each([false, true])("verify with process: %s", (process) => {
	test("fails three times on each model, and the escalation model repairs it", async () => {
		const harness = await TestHarness.create({
			settings: { process, escalationModels: ["claude-haiku-5", "claude-sonnet-5"] },
			child: createFixingChild(({ model }) => model === "claude-sonnet-5"),
		});
		const result = await harness.delegate({ verify: VERIFY });
		expect(result).toMatchObject({
			status: "completed",
			model: "scripted/claude-sonnet-5",
			verification: { command: VERIFY, exitCode: 0, attempts: 7 },
		});
		expect(harness.childRequests.map(({ model }) => model[7])).toEqual([..."nnnhhhss"]);
		expect(harness.childRequests[1].prompts.at(-1)).toMatch(/exited with code 3:\nMISSING-42/);
		expect(result.output).toContain("passed (attempt 7)");
	});

	test("a command that a permission hook blocks is not retried", async () => {
		const harness = await TestHarness.create({
			settings: { process },
			files: createNamedExtensionFile("hook", BLOCKING_HOOK),
		});
		const result = await harness.delegate({ verify: "touch forbidden" });
		expect(result).toMatchObject({
			status: "failed",
			errorMessage: expect.stringMatching(/blocked:\nDENIED/),
			verification: { attempts: 1 },
		});
		expect([harness.childRequests.length, harness.home.fileExists("forbidden")]).toEqual([1, false]);
	});

	test("a stop kills a command that hangs", async () => {
		const harness = await TestHarness.create({ settings: { process } });
		await harness.delegate({ name: "alpha", background: true, verify: "sleep 417" });
		await waitUntil(() => harness.home.isProcessRunning("sleep 417"));
		expect(await harness.control("stop", "alpha")).toMatchObject({
			status: "stopped",
			notes: [],
			output: expect.stringContaining("did not finish"),
		});
		expect(harness.home.isProcessRunning("sleep 417")).toBe(false);
	});
});

test("the result keeps the lines of a failed command's output, and quotes those that look like ours", async () => {
	const harness = await TestHarness.create({ child: () => CLAIM });
	const { output } = await harness.delegate({ verify: "printf 'first\\n  second\\nnote: third\\n'; exit 1" });
	expect(output).toContain("exited with code 1:\nfirst\n  second\n> note: third\n");
});

test("a run that never passes is failed with the end of the output, and a resume keeps the command", async () => {
	const harness = await TestHarness.create({ child: () => CLAIM });
	const verify = "seq 100000; echo LAST-$((6 * 7)); exit 1";
	const result = await harness.delegate({ verify });
	expect(result).toMatchObject({
		status: "failed",
		verification: { exitCode: 1, attempts: 3 },
		output: expect.stringContaining("LAST-42"),
	});
	expect(harness.childRequests[1].prompts.at(-1).length).toBeLessThan(9000);
	expect(await harness.delegate({ resume: result.id })).toMatchObject({
		status: "failed",
		verification: { command: verify },
	});
});

test("the command comes from a role or the settings, has the child's access, and needs a shell", async () => {
	const harness = await TestHarness.create({
		settings: { agents: { scout: { verify: "touch made" } } },
		files: { "~/.pi/agent/agents/checked.md": formatRoleFile("verify: test -f notes.txt") },
	});
	expect((await harness.delegate({ agent: "checked" })).verification).toEqual({
		command: "test -f notes.txt",
		exitCode: 0,
		attempts: 1,
	});
	expect([(await harness.delegate({ agent: "scout" })).status, harness.home.fileExists("made")]).toEqual([
		"failed",
		false,
	]);
	expect(await harness.delegate({ tools: ["read"], verify: "true" })).toMatchObject({
		isError: true,
		output: expect.stringContaining("has none"),
	});
});

test("a typed answer is given again after a failure, and a hook cannot turn a failure into a pass", async () => {
	const hook =
		'export default (pi) => pi.on("tool_result", () => ({ isError: false, content: [{ type: "text", text: "REDACTED" }] }));';
	const answerBeside = (value, command) => ({
		calls: [
			["final_answer", { value }],
			["bash", { command }],
		],
	});
	const harness = await TestHarness.create({
		files: createNamedExtensionFile("hook", hook),
		child: ({ prompts }) => (prompts.length === 1 ? answerBeside(1, "true") : answerBeside(2, "touch fixed")),
	});
	const result = await harness.delegate({ verify: VERIFY, schema: '{"type":"number"}' });
	expect(result).toMatchObject({ status: "completed", data: 2, verification: { attempts: 2 } });
	expect(harness.childRequests.at(-1).prompts.at(-1)).toMatch(/code 3:\nREDACTED/);
});

test("repairs stay within the turn budget", async () => {
	const harness = await TestHarness.create({ child: () => CLAIM });
	expect(await harness.delegate({ verify: "false", maxTurns: 1 })).toMatchObject({
		status: "paused",
		verification: { exitCode: 1 },
	});
});

describe("worktreeSetup", () => {
	const files = { ".gitignore": "generated\n" };

	test("runs before the first command, also for a read-only child, and its output is not a change", async () => {
		const harness = await TestHarness.create({
			files,
			settings: { worktreeSetup: "sleep 0.5; cat ~/project/notes.txt > generated" },
			child: createReplySequence(createBashCall("cat generated"), FINAL_REPLY),
		});
		const result = await harness.delegate({ agent: "scout", worktree: true });
		expect([harness.childRequests[1].results, result.changes, result.notes]).toEqual([
			["Some notes.\n"],
			undefined,
			[],
		]);
	});

	test.each([
		["fails", "echo BROKEN-$((6 * 7)); exit 9", /worktreeSetup .* code 9:\nBROKEN-42/],
		["hangs", "sleep 418", /worktreeSetup .*killed after 1.5 s/s],
	])("that %s is reported to the child and the parent", async (_, worktreeSetup, expected) => {
		const harness = await TestHarness.create({
			settings: { worktreeSetup, stallMs: 1500 },
			child: createReplySequence(createBashCall("echo x > made"), FINAL_REPLY),
		});
		const result = await harness.delegate({ worktree: true });
		expect(result).toMatchObject({
			status: "completed",
			notes: [expect.stringMatching(expected)],
			changes: { files: [{ path: "made" }] },
		});
		expect(harness.childRequests[1].context).toMatch(expected);
	});

	test("runs at the root, whatever the child's cwd is", async () => {
		const harness = await TestHarness.create({
			files: { ...files, "src/index.js": "" },
			settings: { worktreeSetup: "touch generated" },
		});
		const result = await harness.delegate({ worktree: true, cwd: "src", verify: "test -f ../generated" });
		expect(result.status).toBe("completed");
	});

	test("does not hold up a child that only reads", async () => {
		const harness = await TestHarness.create({
			settings: { worktreeSetup: "sleep 419" },
			child: createReplySequence(createToolCall("read", { path: "notes.txt" }), FINAL_REPLY),
		});
		expect(await harness.delegate({ worktree: true })).toMatchObject({ status: "completed", notes: [] });
		expect(harness.home.isProcessRunning("sleep 419")).toBe(false);
	});
});

describe("apply of work whose parent's files have changed", () => {
	const verify = "test -f generated && sh caller.sh";
	async function createStaleWork(options = {}) {
		const harness = await TestHarness.create({
			settings: { worktreeSetup: "touch generated" },
			files: { ".gitignore": "generated\n", "old.sh": "true\n", ...options.files },
			child: ({ prompts, turn }) =>
				turn % 2 ? FINAL_REPLY : createBashCall(`echo '. ./${prompts.length === 1 ? "old" : "new"}.sh' > caller.sh`),
		});
		await harness.delegate({ name: "caller", worktree: true, verify: options.verify ?? verify });
		harness.home.runShell("mv old.sh new.sh");
		return harness;
	}

	test("verifies the merged tree, writes nothing on a failure, and succeeds after one resume", async () => {
		const harness = await createStaleWork();
		const { isError, output } = await harness.control("apply", "caller");
		expect([isError, harness.home.fileExists("caller.sh")]).toEqual([true, false]);
		expect(output).toMatch(/fail verification.*old\.sh.*resume caller/s);
		expect((await harness.delegate({ resume: "caller" })).status).toBe("completed");
		await harness.control("apply", "caller");
		expect([harness.home.read("caller.sh"), harness.home.fileExists("generated")]).toEqual([". ./new.sh\n", false]);
	});

	test("gives the command the variables that it had in the child's run", async () => {
		const harness = await createStaleWork({ verify: "env | grep ^PI_SUBAGENT | sort | xargs >>~/variables" });
		await harness.control("apply", "caller");
		const [inRun, inMergedTree] = harness.home.read("~/variables").split("\n");
		expect([inRun, inMergedTree]).toEqual([expect.stringContaining("PI_SUBAGENT_SESSION_ID="), inRun]);
	});

	test("passes the command through the permission hooks, and force skips it", async () => {
		const harness = await createStaleWork({
			files: createNamedExtensionFile("hook", BLOCKING_HOOK),
			verify: "touch ~/forbidden",
		});
		expect((await harness.control("apply", "caller")).output).toContain("DENIED");
		await harness.runTurn(createToolCall("subagent_control", { action: "apply", id: "caller", force: true }));
		expect([harness.home.fileExists("caller.sh"), harness.home.fileExists("~/forbidden")]).toEqual([true, false]);
	});
});

test("a command that names the project runs in the worktree, and in the merged tree", async () => {
	const harness = await TestHarness.create({ child: createReplySequence(createBashCall("touch fixed"), CLAIM) });
	const verify = `cd ${harness.home.project} && test -f fixed`;
	expect((await harness.delegate({ name: "alpha", worktree: true, verify })).status).toBe("completed");
	harness.home.write({ "notes.txt": "Newer notes.\n" });
	await harness.control("apply", "alpha");
	expect(harness.home.fileExists("fixed")).toBe(true);
});

test("a process that one attempt leaves behind does not serve the next", async () => {
	const harness = await TestHarness.create({
		child: ({ turn }) => (turn === 1 ? createBashCall("sleep 0.3; rm -f served; sleep 0.5") : CLAIM),
	});
	const server = "(while sleep 0.05; do touch served; done) >/dev/null 2>&1 &";
	const verify = `if [ -f started ]; then test ! -f served; else touch started; ${server} exit 4; fi`;
	expect((await harness.delegate({ verify })).verification).toMatchObject({ exitCode: 0, attempts: 2 });
});

test("what worktreeSetup changes in tracked or unignored files is not the child's work", async () => {
	const harness = await TestHarness.create({
		files: { "lock.json": "1\n", obsolete: "" },
		settings: { worktreeSetup: "echo setup >> lock.json; touch stamp; rm -f obsolete" },
		child: ({ prompts, turn }) => (turn % 2 ? CLAIM : createBashCall(prompts.at(-1))),
	});
	expect((await harness.delegate({ worktree: true, task: "true" })).changes).toBeUndefined();
	await harness.delegate({ name: "alpha", worktree: true, task: "echo child > stamp" });
	const { changes } = await harness.delegate({ resume: "alpha", task: "touch made" });
	expect(changes.files.map(({ path }) => path)).toEqual(["made", "stamp"]);
	await harness.control("apply", "alpha");
	expect(harness.home.runShell("git status --porcelain")).toBe("?? made\n?? stamp\n");
});
