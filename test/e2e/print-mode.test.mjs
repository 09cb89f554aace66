import { expect, test } from "vitest";
import {
	BACKGROUND_CHILD,
	createToolCall,
	delay,
	FINAL_REPLY,
	TestHarness,
	USER_PROMPT_MARKER,
} from "../support/harness.mjs";
import { runPi } from "../support/pi-process.mjs";

const REJECTED_REPLY = { http: 400, error: "REJECTED" };

test("in print mode, a prompt that follows `/subagent run` receives its result", async () => {
	const harness = await TestHarness.create({ start: false });
	await runPi(harness.home, [...harness.args, "-p", "/subagent run scout Scan", USER_PROMPT_MARKER]).output;
	expect(harness.parentRequests.map(({ context }) => context.split(FINAL_REPLY.text).length - 1)).toEqual([1]);
});

test("JSON mode waits for background children", async () => {
	const harness = await TestHarness.create({ start: false, child: () => delay(500, FINAL_REPLY) });
	harness.parentReplies.push(
		createToolCall("subagent", { task: "Scan", ...BACKGROUND_CHILD }),
		{ text: "Waiting" },
		({ context }) => ({
			text: `Got ${/THE-\w+/.exec(context)}`,
		}),
	);
	expect(await harness.runPrintMode(USER_PROMPT_MARKER, "--mode", "json").output).toMatchObject({
		exit: 0,
		stdout: expect.stringContaining("Got THE-ANSWER"),
	});
});

test.each([
	[{ text: "GOT-THEM" }, { exit: 0, stdout: "GOT-THEM\n" }],
	[REJECTED_REPLY, { exit: 1, stderr: expect.stringContaining("REJECTED") }],
])(
	"print mode waits for children after a parent request fails, then sends one more request: %j",
	async (lastReply, expectedOutput) => {
		const harness = await TestHarness.create({
			start: false,
			child: ({ prompts }) => delay(Number(prompts[0]), FINAL_REPLY),
		});
		harness.parentReplies.push(
			{ calls: ["400", "900"].map((task) => ["subagent", { task, background: true }]) },
			REJECTED_REPLY,
			lastReply,
		);
		expect(await harness.runPrintMode(USER_PROMPT_MARKER).output).toMatchObject(expectedOutput);
		expect(harness.parentRequests).toHaveLength(3);
		await harness.start("-c");
		expect(await harness.countInParentContext("THE-ANSWER")).toBe(2);
	},
);
