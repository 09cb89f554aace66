import { rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { expect, test } from "vitest";
import { createMcpConfigFile } from "../support/extension-fixtures.mjs";
import { FINAL_REPLY, formatRoleFile, TestHarness, waitUntil } from "../support/harness.mjs";

test("a role file with higher precedence overrides a lower one, and an edit applies to the next call", async () => {
	const harness = await TestHarness.create({ files: { "~/.claude/agents/scout.md": "FROM-CLAUDE" } });
	await harness.delegate({ agent: "Explore" });
	harness.home.write({ "~/.pi/agent/agents/deep/x.md": formatRoleFile("name: scout\ntools: []", "FROM-PI") });
	await harness.delegate({ agent: "scout", tools: ["read"], systemPrompt: "ONE-OFF" });
	expect(harness.childRequests.map(({ system, tools }) => [system.match(/FROM-\w+|ONE-OFF/g), tools.length])).toEqual([
		[["FROM-CLAUDE"], 4],
		[["FROM-PI", "ONE-OFF"], 0],
	]);
});

test("an edited, added or deleted role takes effect immediately in a cached role directory", async () => {
	const directory = "~/.pi/agent/agents";
	const harness = await TestHarness.create({ files: { [`${directory}/old.md`]: "TEXT-1" } });
	await delay(2100);
	await harness.delegate({ agent: "old" });
	harness.home.write({ [`${directory}/old.md`]: "TEXT-2" });
	await harness.delegate({ agent: "old" });
	harness.home.write({ [`${directory}/new.md`]: "TEXT-3" });
	await harness.delegate({ agent: "new" });
	rmSync(join(harness.home.root, ".pi/agent/agents/old.md"));
	await harness.delegate({ agent: "old" });
	expect(harness.childRequests.map(({ system }) => /TEXT-\d/.exec(system)[0])).toEqual(["TEXT-1", "TEXT-2", "TEXT-3"]);
});

test("a role can replace the system prompt, omit context files and preload a skill", async () => {
	const files = {
		"AGENTS.md": "PROJECT-RULE",
		"~/.pi/agent/skills/sample/SKILL.md": formatRoleFile("name: sample\ndescription: A skill.", "SKILL-BODY"),
		"~/.pi/agent/agents/bare.md": formatRoleFile(
			"promptMode: replace\ncontextFiles: false\nskills: sample, missing",
			"ONLY-THIS",
		),
	};
	const harness = await TestHarness.create({ files });
	await harness.delegate({ agent: "bare" });
	expect(harness.childRequests[0].system).toMatch(/^ONLY-THIS[\s\S]*SKILL-BODY/);
	expect(harness.childRequests[0].system).not.toMatch(/PROJECT-RULE|coding assistant/);
	expect(await harness.runCommand("doctor")).toContain('bare: there is no skill "missing"');
});

test("each built-in role runs with its documented tools", async () => {
	const webExtension =
		'export default (pi) => pi.registerTool({ name: "web_search", label: "w", description: "w", parameters: { type: "object" }, execute() {} });';
	const harness = await TestHarness.create({ files: { "~/.pi/agent/extensions/web.ts": webExtension } });
	const extraToolsByRole = {
		scout: [],
		planner: [],
		reviewer: [],
		oracle: [],
		researcher: ["web_search"],
		verifier: [],
		worker: ["edit", "write"],
	};
	for (const [agent, extraTools] of Object.entries(extraToolsByRole)) {
		expect((await harness.delegate({ agent })).text).toBe(FINAL_REPLY.text);
		expect(harness.childRequests.at(-1).tools).toEqual(["read", "grep", "find", "ls", "bash", ...extraTools]);
		expect(harness.childRequests.at(-1).system).toMatch(/cannot see.*`ask_parent` at once/);
	}
});

test("roles come from a package and a Codex directory, and /subagents names an imported setting's file", async () => {
	const harness = await TestHarness.create({
		piSettings: { packages: ["../../library"] },
		settings: { roleDirectories: ["~/.codex/agents"] },
		files: {
			"~/library/package.json": {
				name: "library",
				pi: { extensions: ["./index.ts"], subagents: { agents: ["./roles"] } },
			},
			"~/library/index.ts": "export default () => {};",
			"~/library/roles/a.md": formatRoleFile("name: C# Expert", "FROM-PACKAGE"),
			"~/.codex/agents/audit.toml": 'sandbox_mode = "read-only"\ndeveloper_instructions = "FROM-CODEX"',
			"~/.gemini/agents/unused.md": "Body",
			"~/.pi/byte-pi-subagent/config.json": { agents: { "C# Expert": { tools: "grep" } } },
		},
	});
	await harness.delegate({ agent: "C# Expert" });
	await harness.delegate({ agent: "audit" });
	expect(
		harness.childRequests.map(({ system, tools }) => [/FROM-\w+/.exec(system)[0], tools.includes("write")]),
	).toEqual([
		["FROM-PACKAGE", false],
		["FROM-CODEX", false],
	]);
	await harness.pi.prompt("/subagents show C# Expert");
	expect(harness.pi.events.findLast(({ method }) => method === "notify").message).toMatch(/tools +grep .*config\.json/);
	expect(await harness.runCommand("doctor")).toContain('"roleDirectories": ["~/.codex/agents","~/.gemini/agents"]');
});

test("a forking role that the user starts sees the parent's last answer", async () => {
	const harness = await TestHarness.create({ files: { "~/.pi/agent/agents/twin.md": formatRoleFile("fork: true") } });
	await harness.runTurn({ text: "LAST-ANSWER" });
	await harness.runCommand("run twin Continue");
	await waitUntil(() => harness.childRequests.length > 0);
	expect(JSON.stringify(harness.childRequests[0].body)).toContain("LAST-ANSWER");
});

test("a Copilot agent gets only the MCP tools that it names, from the user's server or its own", async () => {
	const mcpFile = createMcpConfigFile("direct");
	const { command, args } = Object.values(mcpFile)[0].mcpServers.fixture;
	const ownServers = JSON.stringify({ own: { type: "local", command, args, tools: ["echo"] } });
	const files = {
		...mcpFile,
		"~/.pi/agent/agents/shared.agent.md": formatRoleFile("tools: ['fixture/ping']"),
		"~/.pi/agent/agents/own.agent.md": formatRoleFile(`tools: ['own/*']\nmcp-servers: ${ownServers}`),
	};
	const harness = await TestHarness.create({ files });
	for (const agent of ["shared", "own"]) await harness.delegate({ agent });
	const listMcpTools = ({ tools }) => tools.filter((name) => name.startsWith("mcp__"));
	expect(harness.childRequests.map(listMcpTools)).toEqual([["mcp__fixture__ping"], ["mcp__own__echo"]]);
});
