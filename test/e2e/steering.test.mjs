import { expect, test } from "vitest";
import { createRetrySettings, OVERLOADED_REPLY } from "../support/extension-fixtures.mjs";
import {
	BACKGROUND_CHILD,
	createDeferredReply,
	FINAL_REPLY,
	READ_CALL,
	TestHarness,
	waitUntil,
} from "../support/harness.mjs";

test("a steer sent during the final reply makes the child repeat its complete answer", async () => {
	const firstReply = createDeferredReply({ text: "REPORT" });
	const secondReply = ({ prompts }) => ({
		text: /whole final answer/.test(prompts.at(-1)) ? "REPORT, less vendor" : "Will do.",
	});
	const harness = await TestHarness.create({
		child: (request) => (request.turn ? secondReply(request) : firstReply()),
	});
	await harness.delegate(BACKGROUND_CHILD);
	await waitUntil(() => harness.childRequests.length === 1);
	await harness.control("steer", "alpha", "Skip vendor");
	firstReply.release();
	await waitUntil(() => harness.getJournalEntries("ended").length);
	expect(harness.childRequests[1].prompts.at(-1)).toContain("Skip vendor");
	expect(await harness.countInParentContext("REPORT, less vendor")).toBe(1);
});

test.each([
	["a retry", { piSettings: createRetrySettings(10) }],
	["a retry in a subprocess", { piSettings: createRetrySettings(10), settings: { process: true } }],
	["a fallback", { settings: { fallbackModels: ["gpt-small"] } }],
])("a steer is included in the request of %s, and appears once in the conversation", async (_, options) => {
	const failingReply = createDeferredReply(OVERLOADED_REPLY);
	const replies = [failingReply, () => READ_CALL, () => FINAL_REPLY];
	const harness = await TestHarness.create({ ...options, child: () => replies.shift()() });
	await harness.delegate(BACKGROUND_CHILD);
	await waitUntil(() => harness.childRequests.length === 1);
	await harness.control("steer", "alpha", "STEER-TEXT");
	failingReply.release();
	await waitUntil(() => harness.childRequests.length === 3);
	expect(harness.childRequests.map(({ context }) => context.split("STEER-TEXT").length - 1)).toEqual([0, 1, 1]);
});
