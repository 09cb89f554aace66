import * as fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { parseRole } from "../../src/config/role-file.ts";
import { DIALECTS, KEY_RULES, TOOL_EQUIVALENTS } from "../../src/policy/dialects.ts";
import { resolvePlan } from "../../src/policy/resolve.ts";
import { createConfig, createParent, PI_TOOLS } from "../support/factories.mjs";

const MCP_TOOLS = ["mcp__my_zoo__bark", "mcp__my_zoo__feed", "mcp__my_zoo_two__bark"];
const EXTRA_TOOLS = ["subagent", "subagent_control", "web_search", ...MCP_TOOLS];
const PARENT = createParent({
	tools: { active: ["read", "bash", "edit", "write", ...EXTRA_TOOLS], registered: [...PI_TOOLS, ...EXTRA_TOOLS] },
});
const DEFAULT_TOOLS = ["read", "bash", "edit", "write", ...EXTRA_TOOLS];
const omitTools = (...names) => DEFAULT_TOOLS.filter((name) => !names.includes(name));
const WITHOUT_DELEGATION = omitTools("subagent", "subagent_control");

function resolveFile(file, text, request = {}) {
	const role = { name: "r", scope: "user", file, mayBeDisabled: true, content: parseRole(file, text) };
	const config = { ...createConfig({}, { maxDepth: 2 }), roles: new Map([["r", role]]) };
	return resolvePlan({ agent: "r", task: "Work", ...request }, config, PARENT).plan;
}
const resolveFrontmatter = (yaml, file = "r.md") => resolveFile(file, `---\n${yaml}\n---\nBody`);
const resolveToml = (text) => resolveFile("r.toml", `developer_instructions = '''\nBody\n'''\n${text}\n`);

test.each([
	["tools: read, bash\ndeny-tools: bash", ["read"]],
	["excludeTools: bash\ndisallowedTools: [Write]\nspawning: false", ["read", "edit", "web_search", ...MCP_TOOLS]],
	["allowed-tools: Read", ["read"]],
	["tools: read\nTools: [read]", ["read"]],
	["tools: [Read, Agent(a, b), Skill(c)]", ["read"]],
	["tools: Read, Bash(*)", ["read", "bash"]],
	["disallowedTools: LSP, NotebookEdit", DEFAULT_TOOLS],
	["disallowedTools: Agent(a)", omitTools("subagent")],
	["allowed_subagents: scout", WITHOUT_DELEGATION],
	["subagent_agents: scout", WITHOUT_DELEGATION],
	["extensions: false\ndisallowed_tools: write", ["read", "bash", "edit"]],
	["extensions: []\ntools: read, web_search", ["read"]],
	["isolated: true\nextensions: false\nskills: false", ["read", "bash", "edit", "write"]],
	["allowedAgents:", WITHOUT_DELEGATION],
	["agents: ['*']", DEFAULT_TOOLS],
	["tools: ['search/codebase', 'edit/editFiles', 'runCommands']", PI_TOOLS],
	["tools: [read/readFile, search/textSearch, read/problems, execute/runTests]", ["read", "grep"]],
	["tools: [execute/*, web]", ["bash", "web_search"]],
	["tools: [read_file, list_directory, glob, grep_search, replace]", ["read", "ls", "find", "grep", "edit"]],
	["tools: [my-zoo/*]", MCP_TOOLS.slice(0, 2)],
	["tools: mcp:my-zoo", MCP_TOOLS.slice(0, 2)],
	["tools: mcp:my-zoo/bark", [MCP_TOOLS[0]]],
	["tools: mcp_my-zoo_feed", [MCP_TOOLS[1]]],
	["tools: [mcp_*]", MCP_TOOLS],
	["tools: ext:web/web_search", ["web_search"]],
	["tools:\n  write: false\n  edit: false", omitTools("write", "edit")],
	["tools:\n  grep: true\n  bash: true\n  write: false", ["read", "grep", "bash"]],
	["tools:\n  edit: true\n  patch: false\n  my-zoo_*: false", omitTools(...MCP_TOOLS.slice(0, 2))],
	[
		"permission:\n  edit: deny\n  bash:\n    '*': deny\n  websearch: ask",
		omitTools("edit", "write", "bash", "web_search"),
	],
	["permission:\n  '*': deny\n  list: allow", ["ls"]],
	["permission: deny", []],
	["hooks:\n  PostToolUse: []", DEFAULT_TOOLS],
])("%j grants exactly its tools", (yaml, expectedTools) => {
	expect(resolveFrontmatter(yaml).access.tools.toSorted()).toEqual(expectedTools.toSorted());
});

test("edit includes write only in a Copilot file", () => {
	const listTools = (file) => resolveFrontmatter("tools: [edit]", file).access.tools;
	expect(["r.md", "r.agent.md"].map(listTools)).toEqual([["edit"], ["edit", "write"]]);
});

test.each([
	["timeout_mins: 1.5\nsteps: 7", { budget: { timeoutMs: 90_000, maxTurns: 7 } }],
	["max_turns: 0\nsteps: [read, answer]", { budget: { maxTurns: 100 } }],
	["defaultContext: fork", { fork: true }],
	["session-mode: fork", { fork: true }],
	["inherit_context: true", { fork: true }],
	["omitClaudeMd: true\nskill: review", { rolePrompt: { contextFiles: false, skills: ["review"] } }],
	["system-prompt: replace", { rolePrompt: { mode: "replace" } }],
	["is_background: true\nbackground: yes", { background: true }],
	["isolation: off\npermissionMode: manual\nkind: local", { worktree: false }],
	["reasoningEffort: low", { model: { thinking: "low" } }],
	["model: Claude Sonnet 4.5 (copilot)", { model: { id: "claude-sonnet-4-5" } }],
	["model: [x/absent, gpt-5-mini, sonnet]", { model: { id: "gpt-5-mini" }, fallbacks: [{ id: "claude-sonnet-5" }] }],
])("%j is translated", (yaml, expectedPlan) => {
	expect(resolveFrontmatter(yaml)).toMatchObject(expectedPlan);
});

test.each([
	"runner:\n  type: external-cli",
	"launcher: jail",
	"cli: claude",
	"kind: remote",
	"toolBudget:\n  hard: 3",
	"hooks:\n  PreToolUse: []",
	"permission:\n  bash:\n    git push: deny",
	"permission:\n  external_directory: deny",
	"permission:\n  edit: denny",
	"tools:\n  wirte: false",
	"tools: [Read, Bash(git add, git diff)]",
	"tools: Read, Bash (git diff:*)",
	"tools: read, -write",
	"tools: all except write",
	"tools: [githubRepo, problems]",
	"deny-tool: bash",
	"sandbox_mod: read-only",
	"timeout_mins: soon",
	"**tools**: read",
])("%j refuses the role and names its line", (yaml) => {
	expect(() => resolveFrontmatter(`color: red\n${yaml}`)).toThrow(/^r\.md:3 /);
});

test("disable: true disables the role, and two spellings that disagree refuse it", () => {
	expect(() => resolveFrontmatter("disable: true")).toThrow(/is disabled/);
	expect(() => resolveFrontmatter("steps: 3\nmaxTurns: 4")).toThrow(/repeats "steps"/);
});

test("a call overrides the role's fork", () => {
	expect(resolveFile("r.md", "---\nfork: true\n---\nBody", { fork: false }).fork).toBe(false);
});

test("a Codex agent keeps its prompt, thinking level and restrictions", () => {
	expect(resolveToml('sandbox_mode = "read-only"\nmodel_reasoning_effort = "high"')).toMatchObject({
		rolePrompt: { text: "Body" },
		model: { thinking: "high" },
		access: { tools: ["read", "bash"], shell: "read-only" },
	});
	const tables = 'web_search = "disabled"\n[features]\nshell_tool = false\n[[skills.config]]\nenabled = false';
	expect(resolveToml(tables)).toMatchObject({
		access: { tools: omitTools("bash", "web_search") },
		rolePrompt: { skills: false },
	});
	for (const line of ['sandbox_mode = "readonyl"', "sandbox_mode: read-only", 'model_provider = "local"'])
		expect(() => resolveToml(line)).toThrow(/^r\.toml:4 /);
});

test("an MCP server's tool filters are kept", () => {
	const readFields = (yaml) => parseRole("r.md", `---\n${yaml}\n---\nBody`).fields;
	expect(readFields("mcp-servers:\n  zoo: { type: local, command: zoo, tools: [bark] }")).toEqual({
		mcpServers: { zoo: { type: "stdio", command: "zoo", exposure: "hidden", toolExposure: { bark: "direct" } } },
	});
	expect(readFields("mcp_servers:\n  a: { httpUrl: u, excludeTools: [feed] }\n  b: { enabled: false }")).toEqual({
		mcpServers: { a: { url: "u" } },
		disallowedTools: ["mcp__a__feed", "mcp__b__*"],
	});
});

test("Codex's workspace-write confines the role to its directory", () => {
	expect(resolveToml('sandbox_mode = "workspace-write"').access).toMatchObject({ shell: "workspace", network: false });
	expect(resolveToml('sandbox_mode = "danger-full-access"').access.shell).toBe("full");
});

test("a hook that cannot block a tool is only a warning", () => {
	const { error, warnings } = parseRole("r.md", "---\nhooks:\n  Stop: []\n---\nBody");
	expect([error, warnings]).toEqual([undefined, [expect.stringMatching(/^r\.md:2 .*no effect/)]]);
});

test("a plugin's prompt names the plugin's directory", () => {
	const text = `---\n---\nRead \${CLAUDE_PLUGIN_ROOT}/guide.md`;
	expect(resolveFile("/plugin/agents/r.md", text).rolePrompt.text).toBe("Read /plugin/guide.md");
});

test("a mistyped tools line either restricts the role or refuses it", async () => {
	const line = fc.tuple(
		fc.constantFrom("", " ", "\u200b", "\ufeff", "\u3000", "\u00a0", "- "),
		fc.constantFrom(
			"tools",
			"Tools",
			"“tools”",
			"‘tools’",
			"ｔｏｏｌｓ",
			"to\u00adols",
			"tооls",
			"**tools**",
			"`tools`",
		),
		fc.constantFrom(": ", "：", "： ", " : ", ":\u00a0", ":", " = ", "; ", "∶ "),
		fc.constantFrom("read", "[“read”]", "read，grep"),
	);
	const previousLine = fc.constantFrom("description: Audits", "description: >\n  Audits", "color: red", "name: r");
	await fc.assert(
		fc.property(previousLine, line, (previous, parts) => {
			// In a block scalar, an indented line is text by YAML's own rules.
			fc.pre(!(previous.includes(">") && /^[ \u3000\u00a0]/.test(parts[0])));
			const { error, fields } = parseRole("r.md", `---\n${previous}\n${parts.join("")}\n---\nBody`);
			expect(error ?? fields.tools?.[0]).toMatch(/^r\.md:\d|^read$/);
		}),
		{ numRuns: 300 },
	);
});

test("a tools line below the frontmatter refuses the role, and prose does not", () => {
	expect(parseRole("r.md", "---\nname: r\n---\ntools: read\n---\nBody").error).toMatch(/^r\.md:4 /);
	expect(parseRole("r.md", "Review it.\nSteps: read, then answer.\nPermissions: none").error).toBeUndefined();
	const description = "description: Plans\n  Steps: many\n  read-only access, mostly";
	expect(parseRole("r.md", `---\n${description}\n---\nBody`).error).toBeUndefined();
});

test("no two dialects define the same key or tool name", () => {
	const countNames = (table) =>
		DIALECTS.flatMap((dialect) => Object.keys(dialect[table] ?? {}))
			.join(" ")
			.split(" ").length;
	expect([KEY_RULES.size, TOOL_EQUIVALENTS.size]).toEqual([countNames("keys"), countNames("tools")]);
});

test.each(["name: a\n----\ntools: read", "name: a\n--- # access\ntools: read", "name: a\ntools: !!read"])(
	"%j is refused at its line, not read as having no tool list",
	(yaml) => expect(parseRole("r.md", `---\n${yaml}\n---\nBody`).error).toMatch(/^r\.md:3 /),
);

test("a tools line that is indented less than a block description is not part of it", () => {
	expect(() => resolveFrontmatter("description: |\n  Audits\n tools: read")).toThrow(/^r\.md:\d /);
});

test("odd frontmatter emits no process warning, which would be printed over the terminal UI", async () => {
	const warnings = [];
	const recordWarning = (warning) => warnings.push(warning.message);
	process.on("warning", recordWarning);
	onTestFinished(() => process.off("warning", recordWarning));
	expect(parseRole("r.md", "---\nauthor: {{user}}\ntools: read\n---\nBody").fields.tools).toEqual(["read"]);
	await new Promise(setImmediate);
	expect(warnings).toEqual([]);
});
