import * as fc from "fast-check";
import { expect, test } from "vitest";
import { normalizeSubagentArguments } from "../../src/policy/arguments.ts";
import { resolvePlan } from "../../src/policy/resolve.ts";
import { formatRoleList } from "../../src/policy/role-list.ts";
import { canEdit, formatModelName, isToolAllowed } from "../../src/runs/plan.ts";
import { AVAILABLE_MODELS, createConfig, createParent, PI_TOOLS } from "../support/factories.mjs";

const resolveCall = (call, fields, settings, parentOverrides) =>
	resolvePlan({ task: "t", agent: "r", ...call }, createConfig(fields, settings), createParent(parentOverrides));
const resolveModel = (...args) => {
	const { model } = resolveCall(...args).plan;
	return `${formatModelName(model)}:${model.thinking}`;
};
const optional = (arbitrary) => fc.option(arbitrary, { nil: undefined });

test("a child's tools are a subset of its parent's, its role's and the call's", async () => {
	const tools = fc.subarray([...PI_TOOLS, "web_search", "subagent"]);
	const fields = fc.record(
		{ tools, disallowedTools: tools, shell: fc.constantFrom("full", "read-only"), readonly: fc.boolean() },
		{ requiredKeys: [] },
	);
	await fc.assert(
		fc.property(tools, fields, optional(tools), (active, role, requestedTools) => {
			const { access } = resolveCall({ tools: requestedTools }, role, {}, { tools: { active } }).plan;
			for (const name of [...PI_TOOLS, "web_search", "subagent"].filter((item) => isToolAllowed(access, item))) {
				for (const list of [role.tools, requestedTools]) expect(list ?? [name]).toContain(name);
				expect([...(role.disallowedTools ?? []), "subagent"]).not.toContain(name);
				const implied = [
					...(active.includes("read") ? ["grep", "find", "ls"] : []),
					...(canEdit(active) ? ["edit", "write"] : []),
				];
				expect([...active, ...implied]).toContain(name);
			}
			if (role.readonly) expect(canEdit(access.tools)).toBe(false);
			if (access.shell === "full")
				expect(canEdit(active) && (role.shell === "full" || canEdit(access.tools))).toBe(true);
		}),
		{ numRuns: 500 },
	);
});

test("no model or fallback is outside the user's and the project's allowedModels", async () => {
	const names = AVAILABLE_MODELS.map(formatModelName);
	const spec = fc.constantFrom(...names, "sonnet", "inherit", "cross-family", "nonsense", "a/gpt-5:high");
	const list = fc.subarray(names);
	const scenario = fc.record({
		call: optional(spec),
		role: optional(spec),
		fallbacks: fc.array(spec),
		user: list,
		project: optional(list),
	});
	let planCount = 0;
	await fc.assert(
		fc.property(scenario, ({ call, role, fallbacks, user, project }) => {
			const settings = createConfig(
				{ model: role, fallbackModels: fallbacks },
				{ allowedModels: user, reviewModels: names },
				{ allowedModels: project },
			);
			let plan, allowedModelSpecs;
			try {
				({ plan, allowedModelSpecs } = resolvePlan({ task: "t", agent: "r", model: call }, settings, createParent()));
			} catch (error) {
				expect(error.message).toMatch(/allowed|not available/);
				return;
			}
			planCount++;
			for (const used of [plan.model, ...plan.fallbacks]) {
				for (const allowed of [user, project ?? names]) expect(allowed).toContain(formatModelName(used));
				expect(allowedModelSpecs).toContain(`${formatModelName(used)}:${used.thinking}`);
			}
		}),
		{ numRuns: 500 },
	);
	expect(planCount).toBeGreaterThan(100);
});

test("models and thinking come from the call, then settings, the role, the default and the parent", () => {
	const role = { model: "sonnet", thinking: "low" };
	const settings = { agents: { r: { model: "gpt-5-mini" } }, defaultModel: "b/gemini-3:high" };
	expect(resolveModel({ model: "meta/llama:free:off" }, role, settings)).toBe("a/meta/llama:free:off");
	expect(resolveModel({}, role, settings)).toBe("a/gpt-5-mini:low");
	expect(resolveModel({}, role, { defaultModel: settings.defaultModel })).toBe("a/claude-sonnet-5:low");
	expect(resolveModel({}, {}, { defaultModel: settings.defaultModel })).toBe("b/gemini-3:high");
	expect(resolveModel({})).toBe("a/gpt-5:medium");
	expect(resolveModel({ model: "sonnet", thinking: "high" }, {}, { callerPicksModel: false })).toBe("a/gpt-5:medium");
});

test("an unqualified model resolves within the parent's provider, and inherits only from a role file", () => {
	expect(() => resolveCall({ model: "opus" })).toThrow(/not available. Nearest: b\/claude-opus-5/);
	expect(resolveCall({}, { model: "opus" }).plan).toMatchObject({
		model: { id: "gpt-5" },
		notes: [expect.stringContaining("inherited")],
	});
	expect(() => resolveCall({}, { model: "b/nope" })).toThrow(/not available/);
	expect(resolveModel({ model: "b/nope" }, {}, { onMissingModel: "inherit" })).toBe("a/gpt-5:medium");
});

test("only a call that names an unconfigured provider requires consent", () => {
	const call = { model: "b/gemini-3" };
	expect(resolveCall(call).providerRequiringConsent).toBe("b");
	expect(resolveCall(call, {}, { reviewModels: ["b/claude-opus-5"] }).providerRequiringConsent).toBe("b");
	expect(resolveCall(call, {}, { reviewModels: ["b/gemini-3"] }).providerRequiringConsent).toBeUndefined();
	expect(resolveCall(call, {}, {}, { scoped: AVAILABLE_MODELS }).providerRequiringConsent).toBeUndefined();
	expect(resolveCall({}, call).providerRequiringConsent).toBeUndefined();
});

test("cross-family selects a configured model of another vendor, or else the next preference", () => {
	const role = { model: "cross-family" };
	expect(resolveModel({}, role, { reviewModels: ["a/gpt-5-mini", "b/missing", "b/gemini-3"] })).toBe(
		"b/gemini-3:medium",
	);
	expect(resolveModel({}, role, {}, { scoped: AVAILABLE_MODELS.toReversed() })).toBe("a/meta/llama:free:medium");
	expect(resolveModel({}, role, { reviewModels: ["sonnet", "a/gpt-5"] }, { physicalId: "claude-x" })).toBe(
		"a/gpt-5:medium",
	);
	expect(resolveModel({}, role, { defaultModel: "gpt-5-mini" })).toBe("a/gpt-5-mini:medium");
});

test("an allowedModels entry with a level permits that level alone", () => {
	const settings = { allowedModels: ["a/gpt-5-mini:low"] };
	expect(resolveModel({}, { thinking: "high" }, settings)).toBe("a/gpt-5-mini:low");
	expect(() => resolveCall({ thinking: "high" }, {}, settings)).toThrow(/only with thinking low/);
});

test("a call raises a budget only when settings allow it, and a project only lowers the dollar limit", () => {
	expect(resolveCall({ maxTurns: 500 }, { maxTurns: 7 }).plan.budget.maxTurns).toBe(7);
	expect(resolveCall({ maxTurns: 500 }, { maxTurns: 7 }, { callerRaisesBudget: true }).plan.budget.maxTurns).toBe(500);
	expect(createConfig({}, { defaultMaxCost: 1 }, { defaultMaxCost: 9, judge: "x/y" }).settings).toMatchObject({
		defaultMaxCost: 1,
		judge: undefined,
	});
});

test.each([
	["ROLE_NOT_FOUND", { agent: "missing" }, {}, {}],
	["DISABLED", {}, {}, { agents: { r: { enabled: false } } }],
	["MODEL_NOT_FOUND", { model: "b/missing" }, {}, {}],
	["PERMISSION_DENIED", { model: "b/gemini-3" }, {}, { allowedModels: ["a/gpt-5"] }],
	["INVALID_ARGUMENT", { thinking: "extreme" }, {}, {}],
	["INVALID_CONFIG", {}, { disallowedTools: ["bsah"] }, {}],
	["LIMIT_EXCEEDED", { task: "x".repeat(2 ** 20 + 1) }, {}, {}],
])("resolvePlan throws the error code %s", (code, call, fields, settings) => {
	expect(() => resolveCall(call, fields, settings)).toThrow(expect.objectContaining({ code }));
});

test("a call's list cannot negate a tool", () => {
	expect(() => resolveCall({ tools: ["*", "!bash"] })).toThrow(/cannot negate/);
});

test("the role list stays under 2 KB and drops project roles last", async () => {
	const role = fc.record({
		name: fc.stringMatching(/^[a-z]{3,30}$/),
		description: fc.string({ unit: "grapheme", maxLength: 300 }),
	});
	await fc.assert(
		fc.property(fc.array(role, { maxLength: 200, size: "max" }), (users) => {
			const definitions = [
				...users.map((item) => ({ ...item, scope: "user" })),
				{ name: "project-role", scope: "project" },
			];
			const roles = new Map(
				definitions.map(({ name, scope, description }) => [
					name,
					{ name, scope, content: { fields: { description } } },
				]),
			);
			const text = formatRoleList({ ...createConfig(), roles });
			expect(Buffer.byteLength(text)).toBeLessThan(2048);
			expect(text).toContain("project-role");
		}),
		{ numRuns: 30 },
	);
});

test("blank arguments are dropped, and canonical names override Claude Code's aliases", async () => {
	const key = fc.constantFrom("agent", "tools", "schema", "maxTurns", "cwd", "resume", "background");
	await fc.assert(
		fc.property(fc.dictionary(key, fc.constantFrom("", " ", 0, -1, null, [], {})), (blanks) => {
			expect(normalizeSubagentArguments({ ...blanks, task: "t" })).toEqual({ task: "t" });
		}),
	);
	const rawArguments = {
		prompt: "p",
		description: "d",
		name: "n",
		run_in_background: true,
		tools: "read, ls",
		schema: { type: "string" },
	};
	expect(normalizeSubagentArguments(rawArguments)).toEqual({
		task: "p",
		name: "n",
		background: true,
		tools: ["read", "ls"],
		schema: '{"type":"string"}',
	});
});

test("an MCP server is matched as its configuration spells it", () => {
	const tools = { registered: ["read", "mcp__dev_tools__click"], active: ["read", "mcp__dev_tools__click"] };
	expect(resolveCall({}, { disallowedTools: ["mcp__dev-tools"] }, {}, { tools }).plan.access.tools).toEqual(["read"]);
});

test("a project cannot raise the user's maxCost through a role", () => {
	const settings = createConfig({}, { defaultMaxCost: 1 }, { agents: { r: { maxCost: 9 } } });
	expect(resolvePlan({ task: "t", agent: "r" }, settings, createParent()).plan.budget.maxCost).toBe(1);
});

test("a resumed child still lacks the tools of its own MCP server that the first call denied", () => {
	const config = createConfig({ mcpServers: { farm: { command: "farm" } } });
	const { plan } = resolvePlan({ task: "t", agent: "r", disallowedTools: ["mcp__farm__feed"] }, config, createParent());
	const { access } = resolvePlan({ task: "t" }, config, createParent(), { ...plan, lastModel: plan.model }).plan;
	expect(["mcp__farm__bark", "mcp__farm__feed"].map((name) => isToolAllowed(access, name))).toEqual([true, false]);
});

test("every entry of a model list in the settings counts as listed by the user", () => {
	const settings = { agents: { other: { model: "a/gpt-5", modelAlternatives: ["b/gemini-3"] } } };
	const getConsentProvider = (model) => resolveCall({ model }, {}, settings).providerRequiringConsent;
	expect(["b/gemini-3", "b/claude-opus-5"].map(getConsentProvider)).toEqual([undefined, "b"]);
});
