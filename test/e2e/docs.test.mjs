// Runs the examples of the manual as they are written. codemode.test.mjs runs its scripts, and install.test.mjs the API's.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "jsonc-parser";
import { expect, test } from "vitest";
import { createToolCall, FINAL_REPLY, TestHarness, waitUntil } from "../support/harness.mjs";
import { PACKAGE_DIRECTORY } from "../support/temp-home.mjs";

const DOCS_DIRECTORY = join(PACKAGE_DIRECTORY, "docs");
/** The examples in journal.md are stored records. */
const PAGES = readdirSync(DOCS_DIRECTORY).filter((name) => name.endsWith(".md") && name !== "journal.md");
const PROJECT_FILES = { "package.json": { scripts: { test: "true" } } };

const readPage = (page) => readFileSync(join(DOCS_DIRECTORY, page), "utf8");
const listBlocks = (page, language) =>
	[...readPage(page).matchAll(new RegExp(`^\`\`\`${language}\\n(.*?)^\`\`\``, "gms"))].map(([, code]) => code);
const isCall = (code) => code.includes('"task":');
const listCalls = (page) =>
	listBlocks(page, "json")
		.filter(isCall)
		.flatMap((code) => code.trim().split("\n"))
		.map((line) => parse(line));

test("every settings example loads, and leaves each built-in role usable", async () => {
	const blocks = PAGES.flatMap((page) => listBlocks(page, "jsonc?")).filter((code) => !isCall(code));
	const tableCells = [...readPage("migrating.md").matchAll(/\| `(\{ ".*? \})`/g)].map(([, code]) => code);
	expect([blocks.length, tableCells.length]).not.toContain(0);
	const harness = await TestHarness.create();
	for (const code of [...blocks, ...tableCells]) {
		harness.home.write({ "~/.pi/agent/subagent.json": code });
		// doctor would connect to the example's machines.
		const hasMachines = code.includes('"machines"');
		const output = await harness.runCommand(hasMachines ? "list" : "doctor");
		expect(output, code).toContain(hasMachines ? "worker" : "✓ Nothing stops a call.");
		expect(output, code).not.toMatch(/✗|unknown key|matches no role/);
	}
});

test("every role example loads without a warning", async () => {
	const blocks = PAGES.flatMap((page) => listBlocks(page, "markdown"));
	const files = Object.fromEntries(blocks.map((code, index) => [`~/.pi/agent/agents/example-${index}.md`, code]));
	const harness = await TestHarness.create({ files });
	expect((await harness.runCommand("list")).match(/^example-\d/gm)).toHaveLength(blocks.length);
	expect(await harness.runCommand("doctor")).not.toMatch(/✗|example-\d+\.md/);
});

test.each(PAGES.filter((page) => listCalls(page).length > 0))("the calls in %s complete, in order", async (page) => {
	const harness = await TestHarness.create({
		files: PROJECT_FILES,
		child: ({ turn, tools }) =>
			turn === 0 && tools.includes("write") ? createToolCall("write", { path: "new.txt", content: "x" }) : FINAL_REPLY,
	});
	for (const call of listCalls(page)) {
		const { output } = await harness.delegate(call);
		expect(output).toContain("status: completed");
		expect(output).not.toContain("Unknown parameters");
	}
});

test("the prompts in terminal.md start their children", async () => {
	const files = { ...PROJECT_FILES, "~/.pi/agent/prompts/fix-issue.md": "Fix issue $1" };
	const harness = await TestHarness.create({ files });
	const prompts = listBlocks("terminal.md", "text")[0].trim().split("\n");
	for (const [index, prompt] of prompts.entries()) {
		await harness.pi.prompt(prompt);
		await waitUntil(() => harness.getJournalEntries("ended").length > index);
		await harness.pi.waitForIdle();
	}
	expect(JSON.parse(await harness.runCommand("history --json"))).toMatchObject([
		{ role: "worker", task: "Fix issue 42", status: "completed" },
		{ role: "scout", task: "Find where tokens are refreshed", status: "completed" },
	]);
});
