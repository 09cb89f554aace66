import { expect, test } from "vitest";
import { createBashCall, createReplySequence, delay, FINAL_REPLY, TestHarness } from "../support/harness.mjs";
import { PRICES } from "../support/mock-model-server.mjs";

async function createJudgeHarness(reply, options = {}) {
	const judgeRequests = [];
	const harness = await TestHarness.create({
		settings: { judge: "typesafe/jev-latest" },
		providers: (url) => ({
			typesafe: {
				baseUrl: `${url}/v1`,
				apiKey: "scripted",
				models: [
					{ type: "classifier", id: "jev-latest", api: "typesafe-system-one", contextWindow: 32_000, cost: PRICES },
				],
			},
		}),
		onNonChatRequest({ path, body }) {
			judgeRequests.push({ path, ...body });
			return reply(body);
		},
		...options,
	});
	return Object.assign(harness, { judgeRequests });
}

/** Creates a classifier responder that returns 0.95 for the questions in `names` and 0.1 for the others. */
const createConfidentAnswers =
	(...names) =>
	({ questions }) => {
		const choice = { type: "choice", choice: "partial", probabilities: { partial: 0.8 }, confidence: 0.5 };
		const createAnswer = (name) =>
			name === "triage" ? choice : { type: "noul", noul: names.includes(name) ? 0.95 : 0.1 };
		return {
			json: {
				answers: Object.fromEntries(Object.keys(questions).map((name) => [name, createAnswer(name)])),
				usage: { input_tokens: 1_000_000, output_tokens: 0 },
			},
		};
	};

test("preflight rejects a task once, triage and scope annotate the result, and judge requests are billed", async () => {
	const harness = await createJudgeHarness(createConfidentAnswers("needsContext", "outOfScope"), {
		child: createReplySequence(createBashCall("touch stray"), FINAL_REPLY),
	});
	expect(await harness.delegate()).toMatchObject({ isError: true, output: expect.stringContaining("Preflight") });
	const judgeCost = (await harness.getBilledReplyCount()) - harness.modelServer.replyCount;
	const result = await harness.delegate();
	expect(result).toMatchObject({
		status: "completed",
		output: expect.stringMatching(/triage: partial \(0.80\)\nnote: Scope/),
	});
	expect(harness.judgeRequests.map(({ path }) => path)).toEqual(["/v1/systemone", "/v1/systemone"]);
	expect(judgeCost).toBeGreaterThan(0);
	expect(await harness.getBilledReplyCount()).toBeCloseTo(harness.modelServer.replyCount + 2 * judgeCost);
});

test("an open design choice rejects only a role that writes, and a vague goal adds a hint", async () => {
	const harness = await createJudgeHarness(createConfidentAnswers("openDesign", "vagueGoal"));
	expect((await harness.delegate({ task: "Write", agent: "worker" })).output).toContain("design choice");
	await harness.delegate({ agent: "scout" });
	expect(harness.childRequests.map(({ prompts }) => prompts[0])).toEqual([
		expect.stringMatching(/^Do the job\n\n.*open-ended/),
	]);
});

test.each([
	[
		"slow",
		() => delay(20_000, createConfidentAnswers("needsContext")({ questions: { needsContext: 1 } }), { ref: false }),
	],
	["failing", () => ({ http: 500, error: "down" })],
	["returning invalid answers", () => ({ json: { answers: { needsContext: "yes", triage: 7 } } })],
])("a judge that is %s is skipped without affecting the run", async (_, reply) => {
	const result = await (await createJudgeHarness(reply)).delegate();
	expect(result).toMatchObject({
		status: "completed",
		text: FINAL_REPLY.text,
		notes: Array(2).fill(expect.stringContaining("judge was skipped")),
	});
});

test("no judge request is sent unless the global settings configure a judge", async () => {
	const harness = await createJudgeHarness(createConfidentAnswers(), {
		settings: {},
		files: { ".pi/subagent.json": { judge: "typesafe/jev-latest" } },
		args: ["--approve"],
	});
	expect([(await harness.delegate()).status, harness.judgeRequests]).toEqual(["completed", []]);
});
