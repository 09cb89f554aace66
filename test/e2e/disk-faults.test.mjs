// Full and read-only file systems, mounted with bubblewrap so that root is not required.
import { mkdirSync } from "node:fs";
import { describe, expect, test } from "vitest";
import {
	createBashCall,
	createReplySequence,
	createToolCall,
	FINAL_REPLY,
	READ_CALL,
	TestHarness,
	waitUntil,
} from "../support/harness.mjs";
import { HAS_BUBBLEWRAP } from "../support/prerequisites.mjs";

const SMALL_DISK_ARGS = ["--size", "2000000", "--tmpfs"];
const formatFillCommand = (directory) => `cat /dev/zero >${directory}/filler`;

/** Starts Pi with a mount at `directory`. `getMountArgs(path)` returns the bubblewrap options for it. */
async function createHarnessWithMount(getMountArgs, directory, options) {
	const harness = await TestHarness.create({ ...options, start: false });
	const path = harness.home.resolvePath(directory);
	mkdirSync(path, { recursive: true });
	harness.home.launcher = ["bwrap", "--dev-bind", "/", "/", "--die-with-parent", ...getMountArgs(path), path];
	await harness.start();
	return Object.assign(harness, {
		runShellInPi: (command) => harness.pi.send("bash", { command, excludeFromContext: true }),
	});
}

describe.runIf(HAS_BUBBLEWRAP)("disk faults", () => {
	const transcriptDirectory = "~/.pi/agent/subagent-sessions";

	test("a full transcript disk fails the run with ENOSPC, and the run resumes once space is freed", async () => {
		const longReply = { ...READ_CALL, text: "HALF-WAY ".repeat(1000) };
		const child = (request) =>
			request.prompts.length > 1
				? FINAL_REPLY
				: createReplySequence(createBashCall(formatFillCommand(transcriptDirectory)), longReply)(request);
		const harness = await createHarnessWithMount(() => SMALL_DISK_ARGS, transcriptDirectory, { child });
		expect(await harness.delegate({ name: "alpha" })).toMatchObject({
			status: "failed",
			output: expect.stringMatching(/ENOSPC[\s\S]*HALF-WAY/),
		});
		expect(await harness.delegate()).toMatchObject({ isError: true, output: expect.stringContaining("ENOSPC") });
		await harness.runShellInPi(`rm ${transcriptDirectory}/filler`);
		expect(await harness.delegate({ resume: "alpha" })).toMatchObject({ status: "completed", text: FINAL_REPLY.text });
		expect(await harness.getBilledReplyCount()).toBe(harness.modelServer.replyCount);
	});

	test("a result that cannot be saved in the parent's session is delivered once after space is freed", async () => {
		const sessionDirectory = "~/.pi/agent/sessions";
		const child = createReplySequence(createBashCall(`sleep 1; ${formatFillCommand(sessionDirectory)}`), {
			text: `${FINAL_REPLY.text} ${"long ".repeat(2000)}`,
		});
		const harness = await createHarnessWithMount(() => SMALL_DISK_ARGS, sessionDirectory, { child });
		await harness.delegate({ background: true });

		await waitUntil(() => harness.pi.events.some(({ error }) => error?.includes("ENOSPC")));
		await harness.runShellInPi(`rm ${sessionDirectory}/filler`);
		expect(await harness.countInParentContext(FINAL_REPLY.text)).toBe(1);
		expect(await harness.getBilledReplyCount()).toBe(harness.modelServer.replyCount);
	});

	test("changes that cannot be saved to a full repository stay in the worktree and can be applied", async () => {
		const objectDirectory = "~/project/.git/objects";
		const child = async ({ turn }) => {
			if (turn === 0) return createBashCall("echo unsaved >work.txt");
			await harness.runShellInPi(formatFillCommand(objectDirectory));
			return FINAL_REPLY;
		};
		const harness = await createHarnessWithMount(() => SMALL_DISK_ARGS, objectDirectory, { child });
		await harness.runShellInPi("rm -f .git/index .git/refs/heads/main; git add -A; git commit -qm again");
		const result = await harness.delegate({ name: "alpha", worktree: true });
		expect(result.output).toMatch(/still in .*No space left/s);
		await harness.control("apply", "alpha");
		expect(harness.home.read("work.txt")).toBe("unsaved\n");
	});

	test("a worktree that does not fit is refused before the first tool call, and leaves nothing behind", async () => {
		const directory = "~/.pi/agent/subagent-worktrees";
		const child = createReplySequence(createBashCall("touch ~/ran"), FINAL_REPLY);
		const files = { large: Buffer.alloc(3_000_000, 1) };
		const harness = await createHarnessWithMount(() => SMALL_DISK_ARGS, directory, { child, files });
		for (const background of [false, true]) {
			const result = await harness.delegate({ worktree: true, background });
			expect(result).toMatchObject({ isError: true, output: expect.stringMatching(/could not be made.*ENOSPC/) });
		}
		expect(await harness.countInParentContext("ENOSPC")).toBe(2);
		const { output } = await harness.runShellInPi(`ls ${directory}; git for-each-ref refs/pi-deputy`);
		expect([output, harness.home.fileExists("~/ran")]).toEqual(["", false]);
	});

	test("dependencies that do not fit are left out with a note, and the child's work is kept", async () => {
		const child = createReplySequence(createBashCall("ls; echo work >new"), FINAL_REPLY);
		const files = { ".gitignore": "node_modules/\n", "node_modules/large": Buffer.alloc(3_000_000, 1) };
		const harness = await createHarnessWithMount(() => SMALL_DISK_ARGS, "~/.pi/agent/subagent-worktrees", {
			child,
			files,
		});
		const { notes, changes } = await harness.delegate({ worktree: true });
		expect([notes, changes.files.length]).toEqual([[expect.stringMatching(/lacks node_modules.*No space left/)], 1]);
	});

	test.each([0, 1])(
		"a temporary directory that is full during command %i does not affect later commands",
		async (failingTurn) => {
			const child = async ({ turn }) => {
				if (turn === failingTurn) await harness.runShellInPi(`rm -rf ~/tmp/pi-deputy-*; ${formatFillCommand("~/tmp")}`);
				if (turn === failingTurn + 1) await harness.runShellInPi("rm ~/tmp/filler");
				return turn <= failingTurn + 1 ? createBashCall("echo child=$PI_SUBAGENT") : FINAL_REPLY;
			};
			const harness = await createHarnessWithMount(() => ["--size", "30000000", "--tmpfs"], "~/tmp", { child });
			await harness.delegate();
			const [failedOutput, laterOutput] = harness.childRequests.at(-1).results.slice(failingTurn);
			expect([failedOutput, laterOutput]).toEqual([expect.stringContaining("ENOSPC"), "child=1\n"]);
		},
	);

	test("a read-only transcript directory rejects the call, and the suggested PI_SUBAGENT_SESSION_DIR fixes it", async () => {
		const harness = await createHarnessWithMount((path) => ["--ro-bind", path], transcriptDirectory);
		const [refusal] = await harness.runTurn(createToolCall("subagent", { task: "Scan" }));
		expect(refusal).toMatchObject({ isError: true, output: expect.stringContaining("PI_SUBAGENT_SESSION_DIR") });
		await harness.pi.stop();
		harness.home.env.PI_SUBAGENT_SESSION_DIR = harness.home.resolvePath("~/elsewhere");
		await harness.start();
		expect((await harness.delegate()).status).toBe("completed");
	});
});
