import { expect, test } from "vitest";
import { createReplySequence, createToolCall, READ_CALL, TestHarness } from "../support/harness.mjs";
import { createProviderConfig } from "../support/temp-home.mjs";

const createAnswerCall = (value) => createToolCall("final_answer", value);

test("final_answer ends the run even if its message has other tool calls", async () => {
	const harness = await TestHarness.create({
		child: () => ({ calls: [...READ_CALL.calls, ["final_answer", { n: 1 }]] }),
	});
	const schema = { type: "object", properties: { n: { type: "number" } } };
	expect(await harness.delegate({ schema })).toMatchObject({ status: "completed", data: { n: 1 }, turns: 1 });
});

test.each([false, true])("`data` is always valid (process: %s)", async (process) => {
	const countSchema = { type: "object", properties: { n: { type: "integer" } }, required: ["n"] };
	const cases = {
		corrected: [
			countSchema,
			createReplySequence(createAnswerCall({ n: null }), { text: "Three." }, createAnswerCall({ n: 3 })),
			{ n: 3 },
		],
		asText: [countSchema, createReplySequence({ text: '```json\n{"n":4}\n```' }), { n: 4 }],
		list: [
			{ type: "array", items: { $ref: "#/$defs/word" }, $defs: { word: { type: "string" } } },
			createReplySequence(createAnswerCall({ value: ["a"] })),
			["a"],
		],
		alwaysInvalid: [countSchema, createReplySequence(createAnswerCall({ n: "many" })), undefined],
	};
	const harness = await TestHarness.create({
		settings: { process },
		child: (request) => cases[request.prompts[0].split("\n")[0]][1](request),
	});
	for (const [task, [schema, , data]] of Object.entries(cases)) {
		const result = await harness.delegate({ task, schema });
		expect([result.status, result.data]).toEqual([data ? "completed" : "failed", data]);
	}
	expect(harness.childRequests.filter(({ context }) => context.startsWith("alwaysInvalid"))).toHaveLength(3);
});

test("an invalid schema is rejected before a child starts", async () => {
	const harness = await TestHarness.create();
	const invalidSchemas = [
		"{oops",
		"[1]",
		"null",
		{ bugs: "integer" },
		{ type: "strng" },
		{ type: "object", required: "a" },
		{ $ref: "#/nowhere" },
	];
	for (const schema of invalidSchemas)
		expect((await harness.delegate({ schema })).output).toMatch(/is not a JSON Schema/);
	expect(harness.childRequests).toEqual([]);
});

test("a provider with strict mode constrains the answer, and a union is accepted with or without its wrapper", async () => {
	const answers = [{ a: "x", b: null }, { value: { a: "x" } }, { a: "x" }];
	const harness = await TestHarness.create({
		providers: (url) => ({ scripted: { ...createProviderConfig(`${url}/v1`), compat: { supportsStrictMode: true } } }),
		child: () => createAnswerCall(answers.shift()),
	});
	const schema = { type: "object", properties: { a: { type: "string" }, b: { type: "string" } } };
	const union = { ...schema, oneOf: [{ required: ["a"] }, { required: ["b"] }] };
	for (const variant of [schema, union, union])
		expect((await harness.delegate({ schema: variant })).data).toEqual({ a: "x" });
	const isStrict = ({ body }) => body.tools.find((tool) => tool.function.name === "final_answer").function.strict;
	expect(harness.childRequests.map(isStrict)).toEqual([true, false, false]);
});
