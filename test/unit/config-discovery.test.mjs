import { symlinkSync } from "node:fs";
import { DefaultPackageManager, getAgentDir, SettingsManager } from "@earendil-works/pi-coding-agent";
import { expect, onTestFinished, test, vi } from "vitest";
import { loadConfig } from "../../src/config/load.ts";
import { listPackageRoleDirectories } from "../../src/config/package-roles.ts";
import { RoleIndex } from "../../src/config/role-index.ts";
import { suggestRoleDirectories } from "../../src/config/suggested-directories.ts";
import { resolvePlan } from "../../src/policy/resolve.ts";
import { getRoleFields, lookUpRole } from "../../src/policy/roles.ts";
import { createParent } from "../support/factories.mjs";
import { formatRoleFile } from "../support/harness.mjs";
import { TempHome } from "../support/temp-home.mjs";

const USER_SETTINGS = "~/.pi/agent/subagent.json";
const IMPORTED_SETTINGS = "~/.pi/agent/pi-pkg-cfg/pi-subagent/settings.json";

function createHome(files, piSettings) {
	const home = new TempHome({ files, piSettings });
	vi.stubEnv("HOME", home.root);
	for (const name of ["PI_CODING_AGENT_DIR", "PI_PKG_CFG_DIR", "PI_CONFIG_DIR", "CLAUDE_CONFIG_DIR"])
		vi.stubEnv(name, undefined);
	onTestFinished(() => {
		vi.unstubAllEnvs();
		home.remove();
	});
	return home;
}

const readConfig = (home, { cwd = ".", isTrusted = () => true } = {}) =>
	loadConfig({ cwd: home.resolvePath(cwd), isTrusted, index: new RoleIndex(), packageDirectories: [] });
const resolveRole = (config, agent) => resolvePlan({ agent, task: "Work" }, config, createParent());

test("each role directory overrides the ones before it", () => {
	const projectDirectories = [".agents/agents", ".claude/agents", ".pi/subagents", ".pi/agents"];
	const directories = [
		...["~/extra", ".github/agents", "~/.claude/agents", "~/.pi/agent/agents"],
		...["", "a/", "a/b/"].flatMap((prefix) => projectDirectories.map((directory) => prefix + directory)),
	];
	const home = createHome({ [USER_SETTINGS]: { roleDirectories: ["~/extra", ".github/agents"] } });
	for (const directory of directories) {
		home.write({ [`${directory}/worker.md`]: directory });
		expect(readConfig(home, { cwd: "a/b" }).roles.get("worker").content.body).toBe(directory);
	}
});

test("a relative roleDirectories entry needs trust, even in the user's settings", () => {
	const home = createHome({ [USER_SETTINGS]: { roleDirectories: [".github/agents"] }, ".github/agents/a.md": "Body" });
	const config = readConfig(home, { isTrusted: () => false });
	expect([config.roles.has("a"), config.untrustedWarning]).toEqual([false, expect.stringContaining(".github/agents")]);
});

test("a subdirectory's roleDirectories entry is found at the repository root only if that is trusted", () => {
	const home = createHome({ "a/.pi/subagent.json": { roleDirectories: ["roles"] }, "roles/r.md": "Body" });
	const hasRole = (isTrusted) => readConfig(home, { cwd: "a", isTrusted }).roles.has("r");
	expect([hasRole(() => true), hasRole((directory) => directory !== home.project)]).toEqual([true, false]);
});

test("a repository in the home directory is not searched as a project", () => {
	const home = createHome({ "~/.git/HEAD": "", "~/.agents/agents/a.md": "Body", "~/work/file": "" });
	expect(readConfig(home, { cwd: "~/work" }).roles.has("a")).toBe(false);
});

test("a subdirectory's settings override the repository's, but cannot loosen its limits", () => {
	const home = createHome({
		".pi/subagent.json": { maxDepth: 2, defaultMaxCost: 1, allowedModels: ["x"], agents: { r: { enabled: false } } },
		"a/.pi/subagent.json": { maxDepth: 3, defaultMaxCost: 9, allowedModels: ["y"], agents: { r: { maxTurns: 2 } } },
	});
	expect(readConfig(home, { cwd: "a" }).settings).toMatchObject({
		maxDepth: 3,
		defaultMaxCost: 1,
		allowedModels: [["x"], ["y"]],
		agents: { r: { enabled: false, maxTurns: 2 } },
	});
});

test.each([
	["name: C# Expert # comment", "c# expert"],
	['name: "F# Helper"', "f# helper"],
	["name: Devil's Advocate", "devil's advocate"],
	["name: 'It''s me'", "it's me"],
	["name: Team: Architect", "team: architect"],
	["name: >\n  folded", "folded"],
	["name：worker", "worker"],
	["name: mapper\npackage: analysis", "analysis.mapper"],
])("%j names the role %j", (yaml, name) => {
	const config = readConfig(createHome({ ".pi/agents/file.md": formatRoleFile(yaml) }));
	expect(resolveRole(config, name).role.file).toMatch(/file\.md$/);
	expect(lookUpRole(config, name.replaceAll(" ", "-").replace("analysis.", "")).name).toBe(name);
});

test("TOML is a role only if it defines an agent", () => {
	const home = createHome({
		".pi/agents/a.toml": 'developer_instructions = """\nname = "wrong"\n"""\nname = "right"',
		".pi/agents/pyproject.toml": '[project]\nname = "library"',
	});
	const projectRoles = [...readConfig(home).roles.values()].filter(({ scope }) => scope === "project");
	expect(projectRoles.map(({ name }) => name)).toEqual(["right"]);
});

test("an unreadable file is named for each role that it may have replaced", () => {
	const home = createHome({
		"~/.claude/agents/team.md": Buffer.from(`\ufeff${formatRoleFile("name: worker\ntools: read")}`, "utf16le"),
		".pi/agents/local.md": "Body",
	});
	symlinkSync(home.resolvePath("absent"), home.resolvePath("~/.pi/agent/agents"));
	const config = readConfig(home);
	expect(resolveRole(config, "worker").plan.notes.join()).toMatch(/team\.md.*UTF-8.*agents cannot be read/);
	expect(resolveRole(config, "local").plan.notes).toEqual([]);
	expect(() => resolveRole(config, "absent")).toThrow(/team\.md/);
});

test("a dangling symlink or misplaced frontmatter refuses the role that it overrides", () => {
	const home = createHome({ ".pi/agents/team.md": `# Title\n${formatRoleFile("name: worker\ntools: read")}` });
	symlinkSync(home.resolvePath("absent"), home.resolvePath(".pi/agents/scout.md"));
	expect(() => resolveRole(readConfig(home), "worker")).toThrow(/team\.md:3/);
	expect(() => resolveRole(readConfig(home), "scout")).toThrow(/scout\.md.*cannot be read/);
	symlinkSync(home.resolvePath("absent"), home.resolvePath(USER_SETTINGS));
	expect(readConfig(home).error).toMatch(/subagent\.json cannot be read/);
});

test("other packages' settings are the lowest layer, and each value names its file", () => {
	const home = createHome(
		{
			"~/.pi/byte-pi-subagent/config.json": { agents: { explore: { tools: "read", model: "sonnet" } } },
			"~/.pi/agent/subagents.json": { maxConcurrent: 3, defaultMaxTurns: 0 },
			[IMPORTED_SETTINGS]: { defaultTimeoutMs: 5000, env: { A: "1" } },
			".pi/pi-pkg-cfg/pi-subagent/settings.json": { defaultMaxTurns: 9, agents: { scout: { maxCost: 5 } } },
			[USER_SETTINGS]: { defaultMaxTurns: 7, defaultMaxCost: 1, env: { B: "2" } },
		},
		{ subagents: { agentOverrides: { scout: { thinking: "high", model: false } } } },
	);
	const config = readConfig(home);
	expect(config.settings).toMatchObject({ maxConcurrent: 3, env: { A: "1", B: "2" } });
	expect(resolveRole(config, "scout")).toMatchObject({
		plan: { access: { tools: ["read"] }, budget: { maxTurns: 7, timeoutMs: 5000, maxCost: 1 } },
		sources: {
			model: expect.stringMatching(/^agents\.explore in .*byte-pi-subagent/),
			thinking: expect.stringMatching(/agent\/settings\.json$/),
			timeoutMs: expect.stringContaining("pi-pkg-cfg"),
			maxTurns: "defaultMaxTurns in settings",
		},
	});
	expect(readConfig(home, { isTrusted: () => false }).settings.agents.scout.maxCost).toBeUndefined();
});

test("PI_PKG_CFG_DIR and PI_CONFIG_DIR move the imported files", () => {
	const home = createHome({
		"~/one/pi-subagent/settings.json": { defaultMaxTurns: 4 },
		"~/two/byte-pi-subagent/config.json": { agents: { worker: { disallowedTools: "bash" } } },
	});
	vi.stubEnv("PI_PKG_CFG_DIR", home.resolvePath("~/one"));
	vi.stubEnv("PI_CONFIG_DIR", home.resolvePath("~/two"));
	const { budget, access } = resolveRole(readConfig(home), "worker").plan;
	expect([budget.maxTurns, access.tools.includes("bash")]).toEqual([4, false]);
});

test("an imported restriction refuses only its role, and an invalid file refuses every call", () => {
	const subagents = {
		agentOverrides: { worker: { launcher: "jail" } },
		modelScope: { enforce: true, allow: ["a/gpt-5-*"] },
	};
	const home = createHome({}, { subagents });
	expect(() => resolveRole(readConfig(home), "worker")).toThrow(/settings\.json:1:\d+ .*launcher/);
	expect(resolveRole(readConfig(home), "scout").plan.model.id).toBe("gpt-5-mini");
	home.write({ [IMPORTED_SETTINGS]: "{ oops" });
	expect(() => resolveRole(readConfig(home), "scout")).toThrow(/pi-subagent\/settings\.json:1/);
});

test("the suggested roleDirectories line adds every directory that was found", () => {
	const home = createHome({
		"~/.codex/agents/a.toml": 'name = "a"',
		".github/agents/b.md": "Body",
		"~/plugin/agents/c.md": "Body",
	});
	const plugins = { "plugin@market": [{ installPath: home.resolvePath("~/plugin") }] };
	home.write({ "~/.claude/plugins/installed_plugins.json": { version: 2, plugins } });
	const [suggestion] = suggestRoleDirectories(home.project, readConfig(home));
	home.write({ [USER_SETTINGS]: `{ ${/"roleDirectories".*/.exec(suggestion)} }` });
	expect([...readConfig(home).roles.keys()]).toEqual(expect.arrayContaining(["a", "b", "c"]));
	expect(suggestRoleDirectories(home.project, readConfig(home))).toEqual([]);
});

test("a project's imported model scope can only tighten the user's", () => {
	const createScope = (model) => ({ subagents: { modelScope: { enforce: true, allow: [model] } } });
	const home = createHome({ ".pi/settings.json": createScope("y") }, createScope("x"));
	expect(readConfig(home).settings.allowedModels).toEqual([["x"], ["y"]]);
	home.write({ [USER_SETTINGS]: { allowedModels: ["z"] } });
	expect(readConfig(home).settings.allowedModels).toEqual([["z"], ["y"]]);
});

test("a restriction in the settings does not lift the role's deny list, unless it is disallowedTools itself", () => {
	const home = createHome({ ".pi/agents/r.md": formatRoleFile("disallowedTools: write", "Body") });
	const listTools = (user, project = {}) => {
		home.write({ [USER_SETTINGS]: { agents: { r: user } }, ".pi/subagent.json": { agents: { r: project } } });
		const { tools } = resolveRole(readConfig(home), "r").plan.access;
		return ["bash", "edit", "write"].filter((name) => tools.includes(name));
	};
	expect(listTools({ spawning: false })).toEqual(["bash", "edit"]);
	expect(listTools({ tools: { bash: false } }, { spawning: false })).toEqual(["edit"]);
	expect(listTools({ disallowedTools: ["bash"] })).toEqual(["edit", "write"]);
});

test("a package given with -e npm: has its roles listed", () => {
	const home = createHome({});
	const options = { cwd: home.project, agentDir: getAgentDir(), settingsManager: SettingsManager.inMemory() };
	const installPath = new DefaultPackageManager(options).getManagedNpmInstallPath({ name: "library" }, "temporary");
	home.write({ [`${installPath}/package.json`]: { pi: { subagents: { agents: ["./roles"] } } } });
	const { argv } = process;
	onTestFinished(() => {
		process.argv = argv;
	});
	process.argv = ["node", "pi", "-e", "npm:library@1"];
	expect(listPackageRoleDirectories(home.project, { hasPackages: false, projectTrusted: false })).toMatchObject([
		{ path: `${installPath}/roles`, scope: "package" },
	]);
});

test("two added directories that define one role are reported, and the user's own override is not", () => {
	const home = createHome({
		[USER_SETTINGS]: { roleDirectories: ["~/first", "~/second", "~/second"] },
		"~/first/auditor.md": "First",
		"~/second/auditor.md": "Second",
		"~/.pi/agent/agents/auditor.md": "Own",
	});
	expect(readConfig(home).warnings).toEqual([expect.stringMatching(/second.auditor.md replaces .*first.auditor.md/)]);
});

test("a model in the settings replaces every entry of a lower model list", () => {
	const home = createHome({
		"~/.pi/agent/agents/listed.md": formatRoleFile("model: [inherit, ALTERNATIVE]"),
		[USER_SETTINGS]: { agents: { listed: { model: "inherit" }, scout: { model: ["inherit", "ALTERNATIVE"] } } },
		".pi/subagent.json": { agents: { scout: { model: "inherit" } } },
	});
	const config = readConfig(home);
	for (const name of ["listed", "scout"])
		expect(getRoleFields(config, config.roles.get(name)).modelAlternatives).toBeUndefined();
});
