import { expect, test } from "vitest";
import { createReplySequence, FINAL_REPLY, READ_CALL, TestHarness } from "../support/harness.mjs";

test.each([false, true])(
	"fallback models are tried in order after Pi's retries, subject to allowedModels (process: %s)",
	async (process) => {
		const settings = {
			process,
			fallbackModels: ["claude-sonnet-5", "gpt-small", "claude-haiku-5"],
			allowedModels: ["gpt-*", "haiku"],
		};
		const child = (request) =>
			request.model === "claude-haiku-5"
				? FINAL_REPLY
				: createReplySequence(READ_CALL, { http: 503, error: "overloaded" })(request);
		const harness = await TestHarness.create({
			child,
			settings,
			piSettings: { retry: { enabled: true, maxRetries: 1, baseDelayMs: 1, provider: { maxRetries: 0 } } },
		});
		const result = await harness.delegate();
		expect(harness.childRequests.map(({ model }) => model)).toEqual([
			"gpt-main",
			"gpt-main",
			"gpt-main",
			"gpt-small",
			"gpt-small",
			"claude-haiku-5",
		]);
		expect(harness.childRequests.at(-1)).toMatchObject({ prompts: ["Do the job"], results: ["Some notes.\n"] });
		expect(result).toMatchObject({
			status: "completed",
			model: "scripted/claude-haiku-5",
			requestedModel: "scripted/gpt-main",
		});
	},
);
