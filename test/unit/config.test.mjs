import { chmodSync, readFileSync, statSync, symlinkSync } from "node:fs";
import * as fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { settingsSchema } from "../../scripts/settings-schema.mjs";
import { parseRole, readRoleFile } from "../../src/config/role-file.ts";
import { RoleIndex } from "../../src/config/role-index.ts";
import { editSettings, saveSetting, writeFileAtomic } from "../../src/config/save.ts";
import { parseSettings } from "../../src/config/settings-file.ts";
import { TempHome } from "../support/temp-home.mjs";

const parseFrontmatter = (frontmatter) => parseRole("r.md", `---\n${frontmatter}\n---\nBody`);

function createHome(files) {
	const home = new TempHome({ files });
	onTestFinished(() => home.remove());
	return home;
}

test("a role parses identically in every supported spelling and encoding", async () => {
	const home = createHome();
	const style = fc.record({
		bom: fc.constantFrom("", "\uFEFF", "\n"),
		newline: fc.constantFrom("\n", "\r\n"),
		turns: fc.constantFrom("maxTurns: 7", 'max_turns: "7"', "MAX-TURNS: 7 # few"),
		tools: fc.constantFrom(
			"tools: Read, Glob",
			"Tools: [Read, Glob]",
			"tools:\n\t- Read\n\t- Glob",
			"tools: Read Glob,",
		),
		context: fc.constantFrom("contextFiles: false", "inheritProjectContext: No"),
		description: fc.array(
			fc.constantFrom(
				"Use: this",
				'user: "hi"',
				"<example>",
				"Context: it's",
				"- a #b",
				"  more",
				'"quoted" text',
				"{x",
			),
			{ minLength: 1 },
		),
	});
	await fc.assert(
		fc.property(style, ({ bom, newline, turns, tools, context, description }) => {
			const lines = [
				"---",
				"name: Sample",
				turns,
				`description: ${description.join("\n")}`,
				tools,
				context,
				"--- ",
				"Body",
				"---",
				"More",
			];
			home.write({ "r.md": bom + lines.join("\n").replaceAll("\n", newline) });
			const { name, content } = readRoleFile(home.resolvePath("r.md"), "user");
			expect(content.error).toBeUndefined();
			expect({ name, ...content }).toMatchObject({
				name: "sample",
				body: "Body\n---\nMore",
				fields: { maxTurns: 7, tools: ["Read", "Glob"], contextFiles: false },
			});
			expect(content.fields.description).toContain(description.at(-1).trim());
		}),
	);
});

test("a typo in a restricting key is either rejected or parsed as the intended key", async () => {
	await fc.assert(
		fc.property(
			fc.constantFrom("tools", "disallowedTools"),
			fc.nat(20),
			fc.constantFrom("", "x", "s"),
			fc.boolean(),
			(key, offset, letter, replaces) => {
				const index = offset % key.length;
				const { fields, error } = parseFrontmatter(
					`description: Reads: a lot\n${key.slice(0, index) + letter + key.slice(index + Number(replaces))}: read`,
				);
				if (error) expect(error).toMatch(new RegExp(`^r.md:3 .*"${key}"`));
				else expect(fields[key]).toEqual(["read"]);
			},
		),
	);
});

test.each([
	["permission:\n  edit: ask", /:2 .*cannot be honoured/],
	["name: x\nonly-tools: Read", /:3 .*Use tools/],
	["tools: Bash(git diff:*)", /Name whole tools/],
	["tools:\n  write: maybe", /"tools" must be array/],
	["description: x\ntools:read", /:3 /],
	["description: x\n  tools = read", /:\d /],
	["maxTurns: 0", />= 1/],
	["shell: readonyl", /one of read-only, full/],
	["tools: read\nTools: write", /repeats/],
	["tools: [read", /r.md:\d/],
	["tools: !bash", /:2 .*cannot negate/],
	["tools: all, !bash", /cannot negate/],
	["tools: [all, !bash]", /cannot negate/],
	["tools:\n  - all\n  - !bash", /cannot negate/],
	["disallowedTools: [\n  !bash\n  ]", /cannot negate/],
	["readonly: !false", /must be boolean/],
])("%j refuses the role", (frontmatter, expectedError) => {
	expect(parseFrontmatter(frontmatter).error).toMatch(expectedError);
});

test("unknown keys and colours only warn, and misplaced frontmatter is an error", () => {
	expect(parseFrontmatter("tools:\ncolor: mauve\nauthor: me\nmode: subagent")).toMatchObject({
		fields: {},
		error: undefined,
		warnings: [expect.any(String), expect.any(String)],
	});
	expect(parseFrontmatter("tools: []\npermissionMode: plan").fields).toEqual({ tools: [], readonly: true });
	for (const text of ["# Title\n---\ntools: read\n---\n", "---\ntools: read\nBody"])
		expect(parseRole("r.md", text).error).toMatch(/between two/);
});

test("the parsers never throw", async () => {
	const text = fc
		.array(
			fc.oneof(
				fc.string(),
				fc.constantFrom(
					"---\n",
					"\n",
					"tools:",
					"description:",
					"{",
					"}",
					'"agents":',
					'"env":',
					"[",
					"&a ",
					"*a",
					"null",
				),
			),
		)
		.map((parts) => parts.join(""));
	await fc.assert(
		fc.property(text, (noise) => {
			expect(parseFrontmatter(noise)).toHaveProperty("fields");
			expect(parseSettings("s.json", noise)).toHaveProperty("values");
		}),
		{ numRuns: 500 },
	);
});

test("discovery follows symlinks, stops at cycles, detects edits and rejects an oversized file", () => {
	const home = createHome({
		"low/a.md": "Low",
		"high/deep/a.md": "---\n---\nHigh",
		"high/deep/note.md": "No role",
		"high/README.md": "No role",
		"elsewhere/b.md": "---\n---\nLinked",
		"high/big.md": "x".repeat(300_000),
	});
	symlinkSync(home.resolvePath("elsewhere"), home.resolvePath("high/link"));
	symlinkSync(home.resolvePath("high"), home.resolvePath("high/deep/loop"));
	symlinkSync(home.resolvePath("nowhere"), home.resolvePath("high/dead.md"));
	const index = new RoleIndex();
	const scan = () =>
		Object.fromEntries(
			[
				...index.scan(
					["low", "high"].map((name) => ({ path: home.resolvePath(name), scope: "user" })),
					[],
				).roles,
			].map(([name, { content }]) => [name, content.error ?? content.body]),
		);
	expect(scan()).toEqual({
		a: "High",
		b: "Linked",
		big: expect.stringContaining("limit of 256 KB"),
		dead: expect.stringContaining("cannot be read"),
	});
	home.write({ "elsewhere/b.md": "---\n---\nEdited!" });
	expect(scan().b).toBe("Edited!");
});

test.each([
	['{\n "allowedModel": [] }', /s.json:2:2 .*"allowedModels"/],
	['{ "maxCost": 1 }', /"defaultMaxCost"/],
	['{ "defaultMaxTurns": 0 }', />= 1/],
	['{ "env": { "A": 1 } }', /must be string/],
	['{ "env": { "A;b": "" } }', /"env"/],
	['{ "agents": { "r": {\n"tool": [] } } }', /s.json:2:1 .*"tools"/],
	['{ "stallMs": 1, "stallMs": 2 }', /twice/],
	['{ "enabled": true', /s.json:1:18 .*close brace/],
])("the settings %j are refused", (text, expectedError) => {
	expect(parseSettings("s.json", text).error).toMatch(expectedError);
});

test("editing settings keeps every comment and every other value", async () => {
	const start =
		'// one\n{\n  // two\n  "maxDepth": 2, // three\n  /* four */ "agents": { "r": { "maxTurns": 3 /* five */ } },\n  "stallMs": 4 // six\n}\n';
	const edit = fc.tuple(
		fc.constantFrom(["maxDepth"], ["stallMs"], ["keepRuns"], ["agents", "r", "maxTurns"], ["agents", "s", "maxTurns"]),
		fc.option(fc.integer({ min: 1, max: 9 }), { nil: undefined }),
	);
	await fc.assert(
		fc.property(fc.array(edit), (edits) => {
			const expected = new Map([
				["maxDepth", 2],
				["stallMs", 4],
				["agents,r,maxTurns", 3],
				...edits.map(([path, value]) => [path.join(), value]),
			]);
			const text = edits.reduce((before, [path, value]) => editSettings(before, path, value), start);
			const { values, error } = parseSettings("s.json", text);
			expect(error).toBeUndefined();
			for (const [path, value] of expected)
				expect(path.split(",").reduce((node, key) => node?.[key], values)).toBe(value);
			expect(text.match(/one|two|three|four|five|six/g)).toHaveLength(6);
		}),
	);
});

test("saveSetting writes through a symlink and leaves an invalid file unchanged", async () => {
	const home = createHome({ "real.json": "{}", "broken.json": "{ oops" });
	symlinkSync(home.resolvePath("real.json"), home.resolvePath("link.json"));
	await saveSetting(home.resolvePath("link.json"), ["widget"], false);
	expect(JSON.parse(home.read("real.json"))).toEqual({ widget: false });
	await expect(saveSetting(home.resolvePath("broken.json"), ["widget"], false)).rejects.toThrow(/Not saved/);
	expect(home.read("broken.json")).toBe("{ oops");
});

test("writeFileAtomic creates the directory and preserves the file mode", async () => {
	const home = createHome();
	const file = home.resolvePath("new/role.md");
	await writeFileAtomic(file, "first");
	chmodSync(file, 0o600);
	await writeFileAtomic(file, "second");
	expect([home.read("new/role.md"), statSync(file).mode & 0o777]).toEqual(["second", 0o600]);
});

test("the published schema is current", () => {
	expect(readFileSync(new URL("../../schemas/subagent.schema.json", import.meta.url), "utf8")).toBe(settingsSchema);
});

test.each([
	"allowed tools: Read",
	"Disallowed Tools: Write",
	"read only: true",
	"tools Read",
	"  readonly: true",
	"  tool: read",
	"edit: false",
])("a description ends before %j", (line) => {
	const { error, fields } = parseFrontmatter(`description: Reads\n${line}`);
	expect(error ?? fields.tools ?? fields.disallowedTools ?? fields.readonly).toBeTruthy();
});

test.each([
	"tools: *",
	"tools: All tools",
	"permissionMode: dontAsk",
	"hooks: {}",
	"argument-hint: !important, really",
	"argument-hint: [a] [b]",
	"whenToUse: Use when: x",
])("%j restricts nothing, and runs", (line) => {
	expect([parseFrontmatter(line).error, parseFrontmatter(line).fields]).toEqual([undefined, {}]);
});

test("an empty file or pasted colour codes never give a role every tool", () => {
	const home = createHome({ "empty.md": "\n", "pasted.md": "---\n\u001b[36mtools\u001b[0m: read\n---\nBody" });
	expect(readRoleFile(home.resolvePath("empty.md"), "user").content.error).toContain("is empty");
	expect(readRoleFile(home.resolvePath("pasted.md"), "user").content.fields).toEqual({ tools: ["read"] });
});
