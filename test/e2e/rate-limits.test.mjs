import { describe, expect, test } from "vitest";
import {
	BACKGROUND_CHILD,
	createDeferredReply,
	createSubagentCalls,
	delay,
	FINAL_REPLY,
	READ_CALL,
	TestHarness,
	waitUntil,
} from "../support/harness.mjs";

const RETRY_SETTINGS = { retry: { enabled: true, maxRetries: 1, baseDelayMs: 1 } };
const REJECTED_REPLY = { http: 429, error: "Slow down" };

describe.each([false, true])("process: %s", (process) => {
	test("a child outlasts more rejections than Pi retries, and the result and report give its wait", async () => {
		const replies = [{ ...REJECTED_REPLY, headers: { "retry-after": "1" } }, { http: 529 }, { http: 503 }, FINAL_REPLY];
		const child = () => replies.shift();
		const harness = await TestHarness.create({ child, settings: { process }, piSettings: RETRY_SETTINGS });
		const result = await harness.delegate({ timeoutMs: process ? undefined : 500 });
		expect(result).toMatchObject({ status: "completed", turns: 1, notes: [expect.stringContaining("rate limit")] });
		const [first, second] = harness.childRequests;
		expect(second.receivedAt - first.receivedAt).toBeGreaterThanOrEqual(1000);
		expect(JSON.parse(await harness.runCommand("report --json")).total.rateLimitWaitMs).toBeGreaterThanOrEqual(1000);
	});

	test("a repeated request carries a steer that came meanwhile, and the user's hooks see all of it", async () => {
		const rejectedReply = createDeferredReply(REJECTED_REPLY);
		const replies = [rejectedReply, () => REJECTED_REPLY, () => READ_CALL, () => FINAL_REPLY];
		const extension = `const redact = (value, word) => JSON.parse(JSON.stringify(value).replaceAll(word, "REDACTED"));
			export default (pi) => {
				pi.on("context", ({ messages }) => ({ messages: redact(messages, "SECRET-A") }));
				pi.on("before_provider_request", ({ payload }) => redact(payload, "SECRET-B"));
			};`;
		const harness = await TestHarness.create({
			child: () => replies.shift()(),
			settings: { process },
			piSettings: RETRY_SETTINGS,
			files: { "~/.pi/agent/extensions/redact.ts": extension },
		});
		await harness.delegate(BACKGROUND_CHILD);
		await waitUntil(() => harness.childRequests.length === 1);
		await harness.control("steer", "alpha", "STEER SECRET-A SECRET-B");
		rejectedReply.release();
		await waitUntil(() => harness.childRequests.length === 4);
		const expectedSteers = ["STEER REDACTED REDACTED"];
		expect(harness.childRequests.map(({ context }) => context.match(/STEER [A-Z-]+ [A-Z-]+/g))).toEqual([
			null,
			...Array(3).fill(expectedSteers),
		]);
	});
});

test("an exhausted quota fails at once, and an outage after stallMs, with the provider's message", async () => {
	const child = ({ context }) => (context === "Quota" ? { http: 429, error: "insufficient_quota" } : REJECTED_REPLY);
	const harness = await TestHarness.create({ child, settings: { stallMs: 1000 }, piSettings: RETRY_SETTINGS });
	expect((await harness.delegate({ task: "Quota" })).errorMessage).toContain("insufficient_quota");
	expect(harness.childRequests).toHaveLength(1);
	expect((await harness.delegate()).errorMessage).toMatch(/served no child for 1 s.*Slow down/);
});

test("with Pi's retries disabled, a rejection fails the run", async () => {
	const harness = await TestHarness.create({ child: () => REJECTED_REPLY });
	expect((await harness.delegate()).status).toBe("failed");
	expect(harness.childRequests).toHaveLength(1);
});

test("status shows a rate-limited child, which can be stopped, and the parent's requests are not queued", async () => {
	const child = () => ({ ...REJECTED_REPLY, headers: { "retry-after": "3600" } });
	const harness = await TestHarness.create({ child, piSettings: RETRY_SETTINGS });
	await harness.delegate(BACKGROUND_CHILD);
	await waitUntil(async () => (await harness.control("status")).output.includes("waiting for scripted: rate limit"));
	expect((await harness.control("stop", "alpha")).output).toContain("status: stopped");
	expect(harness.childRequests).toHaveLength(1);
});

test("providerConcurrency covers nested children, and a stopped child frees its slot", async () => {
	let [inFlightCount, peakCount] = [0, 0];
	const neverReply = createDeferredReply();
	const child = async ({ tools, turn, context }) => {
		if (context === "Hang") return neverReply();
		peakCount = Math.max(peakCount, ++inFlightCount);
		await delay(30);
		inFlightCount--;
		return tools.includes("subagent") && turn === 0 ? createSubagentCalls(2) : FINAL_REPLY;
	};
	const harness = await TestHarness.create({ child, settings: { maxDepth: 2, providerConcurrency: { scripted: 1 } } });
	await harness.delegate({ ...BACKGROUND_CHILD, task: "Hang" });
	await waitUntil(() => harness.childRequests.length === 1);
	await harness.control("stop", "alpha");
	expect((await harness.runTurn(createSubagentCalls(2))).map(({ status }) => status)).toEqual([
		"completed",
		"completed",
	]);
	expect([peakCount, harness.childRequests.length]).toEqual([1, 9]);
});

test("children that wait for the provider send no request once sessionMaxCost is reached", async () => {
	const firstReply = createDeferredReply(FINAL_REPLY);
	const settings = { sessionMaxCost: 1e-9, providerConcurrency: { scripted: 1 } };
	const harness = await TestHarness.create({ child: () => firstReply(), settings });
	for (const name of ["a", "b", "c", "d"]) await harness.delegate({ ...BACKGROUND_CHILD, name });
	await waitUntil(async () => (await harness.control("status")).output.split("waiting for scripted").length === 4);
	firstReply.release();
	await waitUntil(() => harness.getJournalEntries("ended").length === 4);
	// The second request takes the free slot before the first reply's cost is recorded.
	expect(harness.childRequests.length).toBeLessThanOrEqual(2);
	expect((await harness.control("status")).output).toContain("paused");
});
