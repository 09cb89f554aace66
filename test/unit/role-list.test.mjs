import { expect, test } from "vitest";
import { parseRole } from "../../src/config/role-file.ts";
import { formatRoleList } from "../../src/policy/role-list.ts";
import { createConfig } from "../support/factories.mjs";

const DESCRIPTION = `${"Reviews a diff. ".repeat(12)}LAST`;

/** Returns the description of each listed role: one built-in role, then `userRoleCount` user roles. */
function listDescriptions(userRoleCount) {
	const roles = Array.from({ length: userRoleCount + 1 }, (_, index) => ({
		name: `role-${index}`,
		scope: index === 0 ? "built-in" : "user",
		content: { fields: { description: DESCRIPTION } },
	}));
	const text = formatRoleList({ ...createConfig(), roles: new Map(roles.map((role) => [role.name, role])) });
	expect(Buffer.byteLength(text)).toBeLessThan(2048);
	return text.split("\n").map((line) => line.split(": ")[1]);
}

test("descriptions are whole while they fit", () => {
	expect(listDescriptions(5)).toEqual(Array(6).fill(DESCRIPTION));
});

test("descriptions are shortened evenly, and a built-in role's last", () => {
	const [builtIn, ...others] = listDescriptions(25);
	expect(new Set(others).size).toBe(1);
	expect(others[0]).toMatch(/^Reviews.{30,}…$/);
	expect(builtIn.length).toBeGreaterThan(others[0].length);
});

test("user roles lose their descriptions before any name is dropped", () => {
	expect(listDescriptions(100)).toEqual([DESCRIPTION, ...Array(100).fill(undefined)]);
});

test("a built-in role keeps its description when names are dropped", () => {
	const descriptions = listDescriptions(1000);
	expect([descriptions[0], descriptions.at(-1)]).toEqual([DESCRIPTION, 'subagent_control status, id "roles".']);
});

test("a role with disable-model-invocation is not listed", () => {
	const roles = [true, false].map((value) => {
		const content = parseRole("r.md", `---\ndisable-model-invocation: ${value}\n---\nBody`);
		return [`role-${value}`, { name: `role-${value}`, scope: "user", mayBeDisabled: true, content }];
	});
	expect(formatRoleList({ ...createConfig(), roles: new Map(roles) })).toBe("role-false");
});
