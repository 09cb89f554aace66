import * as fc from "fast-check";
import { expect, test } from "vitest";
import { createChildId, findChild } from "../../src/runs/child-ids.ts";
import { createTestRun } from "../support/factories.mjs";

const RESERVED_IDS = ["all", "roles"];
const labelArbitrary = fc.oneof(fc.string({ unit: "grapheme" }), fc.constantFrom(...RESERVED_IDS, "../x", "-f"));

test("createChildId returns an id that is unique, not reserved, and valid in a path and a git ref", async () => {
	await fc.assert(
		fc.property(fc.array(labelArbitrary), (labels) => {
			const usedIds = new Set();
			for (const label of labels) {
				const id = createChildId([label], usedIds);
				expect(id).toMatch(/^[\p{L}\p{N}][\p{L}\p{N}\p{M}]*(-[\p{L}\p{N}\p{M}]+)*$/u);
				expect(Buffer.byteLength(id)).toBeLessThan(140);
				expect([...RESERVED_IDS, ...usedIds]).not.toContain(id);
				usedIds.add(id);
			}
		}),
	);
});

function createChildren(names) {
	const usedIds = new Set();
	return names.map((name) => {
		const id = createChildId([name], usedIds);
		usedIds.add(id);
		return { ...createTestRun(id, { name }), sessionId: `session-${usedIds.size}` };
	});
}

test("an id keeps the letters of any script", () => {
	const ids = createChildren(["审查 API", "Проверка Кода", "समीक्षा", "Résumé", "🚀"]).map(({ id }) => id);
	expect(ids).toEqual(["审查-api", "проверка-кода", "समीक्षा", "résumé", "agent"]);
});

test("findChild finds each child by its own name, also where the slugs are equal", () => {
	const longName = "x".repeat(40);
	const names = ["测试 API", "审查 API", "C++ API", "C# API", "🚀 build", "🐛 build", `${longName}1`, `${longName}2`];
	const children = createChildren(names);
	expect(names.map((name) => findChild(children, name))).toEqual(children);
});

test.each([
	[["C++ API"], "C# API", /no child/],
	[["audit-12"], "audit-1", /no child/],
	[["Auth flow", "Auth flow"], "Auth flow", /ambiguous/],
])("findChild among %j refuses %s", (names, reference, message) => {
	expect(() => findChild(createChildren(names), reference)).toThrow(message);
});
