// The directories, keys and tool names of other products' agent files. A file may mix them, so none is detected.
import { normalizeIdentifier } from "../lib/fuzzy-match.ts";
import { DELEGATING_TOOLS } from "../runs/plan.ts";
import {
	translateExtensions,
	translateFeatures,
	translateHooks,
	translateIsolated,
	translateMcpServers,
	translateModelList,
	translatePermissions,
	translateSkillConfig,
	translateToolMap,
} from "./dialect-values.ts";
import type { ROLE_KEYS, RoleFields } from "./settings.ts";

/** How to read one key. The first property that applies to the value decides. */
export interface KeyRule {
	/** The fields that each listed value stands for. They override those of any other key. */
	readonly values?: Readonly<Record<string, RoleFields>>;
	/** Returns unvalidated fields for a structured value, or undefined if it cannot be translated. */
	readonly translate?: (value: unknown) => Record<string, unknown> | undefined;
	/** The role key that this key is another name for. */
	readonly field?: keyof typeof ROLE_KEYS;
	/** The factor from this key's unit to that of `field`. */
	readonly scale?: number;
	/** The fields for any other value. */
	readonly otherwise?: RoleFields;
	/** An accepted value has no effect, which earns a warning. */
	readonly isUnenforced?: boolean;
	/** What to use instead. Any other value refuses the role. */
	readonly replacement?: string;
}

interface Dialect {
	readonly product: string;
	/** Directories that are read only through `roleDirectories`. Relative ones are in the project. */
	readonly directories?: readonly string[];
	/** Each property name is a space-separated list of keys. */
	readonly keys: Readonly<Record<string, KeyRule>>;
	/** Each property name is a space-separated list of tool names, and its value matches their equivalents in Pi. */
	readonly tools?: Readonly<Record<string, RegExp>>;
}

const NO_EQUIVALENT = /(?!)/;
const WEB_SEARCH = /web.?search|search.?web/i;
const WEB_FETCH = /web.?fetch|fetch.?(content|url|page)|(^|__)fetch$/i;
const SHELL = /^(bash|powershell)$/;
const NO_DELEGATION = { disallowedTools: DELEGATING_TOOLS };
const NO_WEB_SEARCH = { disallowedTools: ["WebSearch"] };
const ACCESS_KEYS = "tools, shell or worktree";
const mapValues = (words: string, fields: RoleFields = {}) =>
	Object.fromEntries(words.split(" ").map((word) => [word, fields]));
/** An allowlist of subagents cannot be enforced, so the role gets no delegation tool. */
const DELEGATION_LIMIT = { values: mapValues("true all *"), otherwise: NO_DELEGATION };

export const DIALECTS: readonly Dialect[] = [
	{
		product: "Claude Code",
		keys: {
			effort: { field: "thinking" },
			"allowed-tools": { field: "tools" },
			omitClaudeMd: { values: { true: { contextFiles: false }, false: {} }, replacement: "contextFiles" },
			isolation: { values: { worktree: { worktree: true }, ...mapValues("none false") }, replacement: "worktree" },
			permissionMode: {
				values: { plan: { readonly: true }, ...mapValues("default manual acceptedits auto dontask bypasspermissions") },
				replacement: ACCESS_KEYS,
			},
			hooks: { translate: translateHooks, isUnenforced: true, replacement: ACCESS_KEYS },
		},
		tools: {
			Glob: /^find$/,
			MultiEdit: /^edit$/,
			"Task Agent": /^subagent$/,
			WebSearch: WEB_SEARCH,
			WebFetch: WEB_FETCH,
			"LSP Skill NotebookEdit NotebookRead TodoWrite": NO_EQUIVALENT,
		},
	},
	{
		product: "pi-subagents",
		keys: {
			excludeTools: { field: "disallowedTools" },
			systemPromptMode: { field: "promptMode" },
			inheritProjectContext: { field: "contextFiles" },
			"skill inheritSkills": { field: "skills" },
			thinkingLevel: { field: "thinking" },
			subagentOnlyExtensions: { field: "extraExtensions" },
			async: { field: "background" },
			defaultContext: { values: { fork: { fork: true }, ...mapValues("fresh false", { fork: false }) }, field: "fork" },
			"allowNestedSubagents allowedAgents maxSubagentDepth": DELEGATION_LIMIT,
			disabled: { values: { true: { enabled: false }, false: {} }, replacement: "enabled" },
			"runner launcher": { values: { false: {} }, replacement: ACCESS_KEYS },
			machine: { values: { false: {} }, field: "machine" },
			toolBudget: { replacement: "maxTurns" },
			toolTimeoutMs: { replacement: "timeoutMs" },
		},
	},
	{
		product: "@tintinweb/pi-subagents",
		keys: {
			run_in_background: { field: "background" },
			inherit_context: { field: "fork" },
			allowed_subagents: DELEGATION_LIMIT,
			isolated: { values: { false: {} }, translate: translateIsolated, replacement: ACCESS_KEYS },
			extensions: {
				values: { true: {} },
				translate: translateExtensions,
				replacement: "excludeExtensions or extraExtensions",
			},
		},
		tools: { all: /./ },
	},
	{
		product: "pi-interactive-subagents",
		keys: {
			"deny-tools": { field: "disallowedTools" },
			"spawning subagent_agents": DELEGATION_LIMIT,
			"session-mode": {
				values: { fork: { fork: true }, ...mapValues("standalone lineageonly") },
				replacement: "fork",
			},
			"system-prompt": { values: { replace: { promptMode: "replace" }, append: { promptMode: "append" } } },
			cli: { values: { pi: {} }, replacement: ACCESS_KEYS },
		},
	},
	{
		product: "GitHub Copilot",
		directories: ["~/.copilot/agents", ".github/agents", ".github/chatmodes"],
		keys: {
			model: { translate: translateModelList },
			agents: DELEGATION_LIMIT,
			"mcp-servers": { translate: translateMcpServers },
		},
		tools: {
			"read readFile view": /^read$/,
			"search codebase semantic_search": /^(read|grep|find|ls)$/,
			"textSearch usages": /^grep$/,
			"fileSearch findTestFiles": /^find$/,
			"listDirectory list_dir": /^ls$/,
			"edit editFiles": /^(edit|write)$/,
			"replace_string_in_file multi_replace_string_in_file insert_edit_into_file": /^edit$/,
			"createFile create": /^write$/,
			"execute shell terminal runCommands runInTerminal createAndRunTask": SHELL,
			"custom-agent runSubagent": /^subagent$/,
			fetch: WEB_FETCH,
			web: new RegExp(`${WEB_SEARCH.source}|${WEB_FETCH.source}`, "i"),
		},
	},
	{
		product: "Cursor",
		directories: ["~/.cursor/agents", ".cursor/agents"],
		keys: { is_background: { field: "background" } },
	},
	{
		product: "Gemini CLI",
		directories: ["~/.gemini/agents", ".gemini/agents"],
		keys: {
			timeout_mins: { field: "timeoutMs", scale: 60_000 },
			enable_write_tools: { values: { true: {} }, otherwise: { readonly: true } },
			enable_mcp_tools: { values: { true: {} }, otherwise: { disallowedTools: ["mcp__*"] } },
			agent_card_url: { replacement: "a local agent" },
			kind: { translate: (value) => (value === "remote" ? undefined : {}), replacement: "a local agent" },
		},
		tools: {
			read_many_files: /^read$/,
			write_file: /^write$/,
			replace: /^edit$/,
			"grep_search search_file_content": /^grep$/,
			run_shell_command: SHELL,
			google_web_search: WEB_SEARCH,
		},
	},
	{
		product: "OpenCode",
		directories: ["~/.config/opencode/agents", "~/.config/opencode/agent", ".opencode/agents", ".opencode/agent"],
		keys: {
			tools: { translate: translateToolMap },
			"permission permissions": {
				values: { allow: {}, deny: { tools: [] } },
				translate: translatePermissions,
				replacement: `"allow" or "deny" for whole tools, or ${ACCESS_KEYS}`,
			},
			// A list of steps is a description of the work, not a limit.
			"steps maxSteps": { translate: (value) => (Array.isArray(value) ? {} : undefined), field: "maxTurns" },
			reasoningEffort: { field: "thinking" },
			disable: { values: { true: { enabled: false }, false: {} }, replacement: "enabled" },
			mode: { values: mapValues("subagent primary all agent background interactive") },
			"edit write bash": { values: { true: {} }, replacement: "disallowedTools" },
		},
		tools: { list: /^ls$/, patch: /^edit$/, apply_patch: /^(edit|write)$/ },
	},
	{
		product: "Codex",
		directories: ["~/.codex/agents", ".codex/agents"],
		keys: {
			model_reasoning_effort: { field: "thinking" },
			model_provider: { values: { openai: {} }, replacement: "model, as provider/id," },
			sandbox_mode: {
				values: { readonly: { readonly: true }, workspacewrite: { shell: "workspace" }, dangerfullaccess: {} },
				replacement: ACCESS_KEYS,
			},
			approval_policy: { values: mapValues("never onrequest onfailure"), replacement: ACCESS_KEYS },
			"sandbox_workspace_write default_permissions": { replacement: ACCESS_KEYS },
			web_search: { values: mapValues("true live cached"), otherwise: NO_WEB_SEARCH },
			skills: { translate: translateSkillConfig },
			features: { translate: translateFeatures },
		},
	},
];

function indexByName<T>(tables: (Readonly<Record<string, T>> | undefined)[]): ReadonlyMap<string, T> {
	const entries = tables.flatMap((table) => Object.entries(table ?? {}));
	return new Map(
		entries.flatMap(([names, value]) => names.split(" ").map((name) => [normalizeIdentifier(name), value])),
	);
}

/** By normalized key. */
export const KEY_RULES = indexByName(DIALECTS.map(({ keys }) => keys));
/** By normalized tool name. */
export const TOOL_EQUIVALENTS = indexByName(DIALECTS.map(({ tools }) => tools));
