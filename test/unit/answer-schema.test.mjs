import { validateToolArguments } from "@earendil-works/pi-ai";
import { expect, test } from "vitest";
import { compileAnswerSchema } from "../../src/policy/answer-schema.ts";

const STRING = { type: "string" };
const createObject = (properties, rest) => ({ type: "object", properties, ...rest });
const createVariant = (name) => ({ properties: { [name]: STRING }, required: [name] });
const compileSchema = (schema) => compileAnswerSchema(JSON.stringify(schema), "final_answer");

/** Passes `answer` through Pi's validation of the declared parameters, and then through ours. */
function submitAnswer({ tool, fromCall }, answer) {
	const input = tool.isWrapped ? { value: answer } : answer;
	validateToolArguments({ name: "final_answer", parameters: tool.parameters }, { arguments: input });
	return fromCall(input);
}

test.each([
	[
		"oneOf at the top",
		{ type: "object", oneOf: [createVariant("a"), createVariant("b")] },
		{ a: "x" },
		{ a: "x", b: "y" },
	],
	[
		"allOf at the top",
		{ type: "object", allOf: [createVariant("a"), createVariant("b")] },
		{ a: "x", b: "y" },
		{ a: "x" },
	],
	["not at the top", { type: "object", not: { required: ["a"] } }, { b: 1 }, { a: 1 }],
	["an array without items", createObject({ list: { type: ["array", "null"] } }), { list: [1, "a"] }, { list: {} }],
	[
		"$id with a pointer",
		{ $id: "urn:a:b", type: "array", items: { $ref: "#/$defs/a" }, $defs: { a: STRING } },
		["a"],
		[1],
	],
	[
		"a nested $id",
		{ $id: "https://a.test/a", type: "array", items: { $ref: "b" }, $defs: { b: { $id: "b", ...STRING } } },
		["a"],
		[1],
	],
	["an anchor", { type: "array", items: { $ref: "#a" }, $defs: { a: { $anchor: "a", ...STRING } } }, ["a"], [1]],
	[
		"recursion",
		createObject({ next: { $ref: "#" }, name: STRING }),
		{ next: { next: { name: "a" } } },
		{ next: { name: 1 } },
	],
	["a pattern with \\-", createObject({ id: { ...STRING, pattern: "^\\w+\\-\\d$" } }), { id: "a-1" }, { id: "a" }],
	["a Unicode pattern", { pattern: "^\\p{L}$" }, "é", "1"],
	[
		"patternProperties",
		createObject({}, { patternProperties: { "^a\\-": STRING }, additionalProperties: false }),
		{ "a-b": "c" },
		{ b: "c" },
	],
	["prefixItems", { type: "array", prefixItems: [STRING], items: { type: "object" } }, ["a", {}], [{}]],
	["a draft 7 tuple", createObject({ pair: { type: "array", items: [STRING] } }), { pair: ["a", 1] }, { pair: [1] }],
	["draft 4", { id: "a", type: "number", minimum: 1, exclusiveMinimum: true }, 2, 1],
	[
		"properties named like keywords",
		createObject({ $ref: STRING, items: STRING, value: STRING }),
		{ $ref: "#", value: "a" },
		{ items: 1 },
	],
	["nullable", { ...STRING, nullable: true }, null, 1],
])("a schema with %s has plain parameters and validates the answer", (_, schema, validAnswer, invalidAnswer) => {
	// The second compilation meets the same `$id`.
	compileSchema(schema);
	const compiled = compileSchema(schema);
	const { parameters } = compiled.tool;
	expect(parameters).toMatchObject({ type: "object", properties: {} });
	expect(Object.keys(parameters).filter((key) => /Of$|^(not|enum|\$ref)$/.test(key))).toEqual([]);
	JSON.stringify(parameters, (_key, node) => {
		if ([node?.type].flat().includes("array")) expect(node.items).toBeTypeOf("object");
		return node;
	});
	expect(submitAnswer(compiled, validAnswer)).toEqual(validAnswer);
	expect(() => submitAnswer(compiled, invalidAnswer)).toThrow(/does not match|Validation failed/);
});

test("the child is shown the whole schema only when the parameters lack a constraint", () => {
	expect(compileSchema({ ...STRING, pattern: "^a$" }).instruction).toContain("^a$");
	expect(compileSchema(STRING).instruction).not.toContain("schema");
});

test("constrained sampling is off for a free-form object, which it would leave empty", () => {
	expect(compileSchema(createObject({ a: STRING })).tool.isStrict).toBe(true);
	expect(compileSchema(createObject({ a: { type: "object" } })).tool.isStrict).toBe(false);
});

test("a null that constrained sampling gives for an optional property is left out", () => {
	const item = createObject({ a: STRING, b: STRING, c: { type: ["string", "null"] } }, { required: ["a"] });
	const compiled = compileSchema({ type: "array", items: item });
	expect(submitAnswer(compiled, [{ a: "x", b: null }])).toEqual([{ a: "x" }]);
	expect(submitAnswer(compiled, [{ a: "x", c: null }])).toEqual([{ a: "x", c: null }]);
	expect(() => compiled.fromCall({ value: [{ a: null }] })).toThrow(/does not match/);
});
