import * as fc from "fast-check";
import { expect, test } from "vitest";
import { completeSubagentCommand } from "../../src/commands/completion.ts";
import { createRoleCompletion } from "../../src/commands/role-mention.ts";
import { parseOptions } from "../../src/commands/syntax.ts";
import { createConfig } from "../support/factories.mjs";

const createRole = (name) => [name, { name, scope: "user", content: { fields: {} } }];
const config = { ...createConfig(), roles: new Map(["scout", "code reviewer", "src"].map(createRole)) };
const service = {
	config: { getConfig: () => config, isEnabled: () => true, listModels: () => [{ provider: "p", id: "m" }] },
	listChildren: () => [],
};

test("parseOptions returns any quoted value and any task unchanged", async () => {
	const quote = (text) => `"${text.replace(/["\\]/g, "\\$&")}"`;
	await fc.assert(
		fc.property(fc.string(), fc.string({ unit: "binary" }), fc.constantFrom(" ", "="), (verify, task, separator) => {
			expect(parseOptions("run", `--worktree --verify${separator}${quote(verify)} scout ${task}`)).toEqual({
				values: { worktree: true, verify },
				rest: `scout ${task}`,
			});
		}),
	);
});

test.each([
	["--model", "--model needs a value"],
	["--model --worktree scout", "--model needs a value"],
	["--worktree=false scout", "--worktree takes no value"],
	["--background scout", "Unknown option --background"],
])("parseOptions rejects %s", (text, expectedMessage) => {
	expect(() => parseOptions("run", text)).toThrow(expectedMessage);
});

test("`--` ends the options", () => {
	expect(parseOptions("run", "--fork -- --model x")).toEqual({ values: { fork: true }, rest: "--model x" });
});

test.each([
	["hi", ["history"]],
	["run --wor", ["run --worktree"]],
	["run --model ", ["run --model p/m"]],
	["run --verify 'npm test' co", ["run --verify 'npm test' code-reviewer"]],
	["run scout s", []],
	["report --json --by d", ["report --json --by day"]],
	["resume all", []],
])("`/subagent %s` completes to %j", (prefix, expectedValues) => {
	expect(completeSubagentCommand(service, prefix).map(({ value }) => value)).toEqual(expectedValues);
});

test("roles precede files only at the start of the prompt, and not where a path has their name", async () => {
	const files = { getSuggestions: async () => ({ prefix: "@s", items: [{ value: "@setup.ts" }] }) };
	const provider = createRoleCompletion(service, `${import.meta.dirname}/../..`, files);
	const listValues = async (line) =>
		(await provider.getSuggestions([line], 0, line.length, {})).items.map(({ value }) => value);
	expect(await listValues("@s")).toEqual(["@scout", "@setup.ts"]);
	expect(await listValues("see @s")).toEqual(["@setup.ts"]);
});
