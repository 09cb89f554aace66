import { expect, test } from "vitest";
import { normalizeControlArguments, normalizeSubagentArguments } from "../../src/policy/arguments.ts";
import { resolvePlan } from "../../src/policy/resolve.ts";
import { createConfig, createParent } from "../support/factories.mjs";

const resolveCall = (call, fields, settings) =>
	resolvePlan(
		normalizeSubagentArguments({ task: "t", agent: "r", ...call }),
		createConfig(fields, settings),
		createParent(),
	).plan;

test("`async` and `title` are aliases", () => {
	expect(resolveCall({ async: true, title: "Auth flow" })).toMatchObject({
		background: true,
		name: "Auth flow",
		notes: [],
	});
});

test.each([{ readonly: true }, { read_only: "true" }, { disallowedTools: "Edit, Write" }])(
	"%j removes write access",
	(call) => {
		expect(resolveCall(call).access).toMatchObject({ tools: ["read", "bash"], shell: "read-only" });
	},
);

test("a call cannot lift a role's restriction", () => {
	const call = { readonly: false, shell: "full", network: true, disallowedTools: ["ls"], maxCost: 9 };
	const plan = resolveCall(
		call,
		{ readonly: true, disallowedTools: ["read"], maxCost: 1 },
		{ callerRaisesBudget: true },
	);
	expect(plan).toMatchObject({
		access: { tools: ["bash"], shell: "read-only", network: false },
		budget: { maxCost: 1 },
	});
});

test("maxCost keeps its fraction", () => {
	expect(resolveCall({ max_cost: "0.25" }).budget.maxCost).toBe(0.25);
});

test.each([{ readonly: "please" }, { maxCost: "cheap" }, { disallowedTools: [1] }])("%j is refused", (call) => {
	expect(() => resolveCall(call)).toThrow(expect.objectContaining({ code: "INVALID_ARGUMENT" }));
});

test("every parameter that has no effect is named", () => {
	const call = { temperature: 0, id: "a", isolation: "remote", prompt: "other", extra: null, unknownParameters: ["x"] };
	const [note] = resolveCall(call).notes;
	expect(
		note
			.match(/: (.*)\./)[1]
			.split(", ")
			.sort(),
	).toEqual(["id", "isolation", "prompt", "temperature", "unknownParameters"]);
	expect(normalizeControlArguments({ action: "stop", task: "x" }).unknownParameters).toEqual(["task"]);
});
