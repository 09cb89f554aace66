import { type Static, Type } from "typebox";
import { THINKING_LEVELS } from "../runs/plan.ts";

const booleanSchema = (description: string) => Type.Boolean({ description });
const stringSchema = (description: string) => Type.String({ minLength: 1, description });
const listSchema = (description: string) => Type.Array(Type.String({ minLength: 1 }), { description });
const countSchema = (description: string) => Type.Integer({ minimum: 1, description });
const costSchema = (description: string) => Type.Number({ exclusiveMinimum: 0, description });
const thinkingSchema = (description: string) => Type.Enum([...THINKING_LEVELS, "inherit"], { description });

const MCP_SERVERS = Type.Record(Type.String(), Type.Object({}));

export const ROLE_KEYS = {
	name: stringSchema("The role's name. Default: the file's name."),
	description: Type.String({ description: "When to use the role." }),
	tools: listSchema("The child's tools. Absent: the parent's."),
	disallowedTools: listSchema("Tools to take away."),
	model: stringSchema("inherit, provider/id, a bare id or family word, or cross-family, with an optional :thinking."),
	fallbackModels: listSchema("Models that go on when the provider fails."),
	verify: stringSchema("A shell command that must exit 0 before a run counts as completed."),
	escalationModels: listSchema("Models that continue, in order, after three failed verifications."),
	thinking: thinkingSchema("The thinking level."),
	maxTurns: countSchema("Turns for one run."),
	timeoutMs: countSchema("Milliseconds for one run."),
	maxCost: costSchema("Dollars for one run."),
	shell: Type.Enum(["read-only", "full", "workspace"], {
		description: "workspace writes only in the child's directory. Default: read-only without edit or write.",
	}),
	network: booleanSchema("Let a read-only or workspace shell use the network."),
	readonly: booleanSchema("Keep only the tools that read."),
	promptMode: Type.Enum(["append", "replace"], { description: "How the body joins Pi's system prompt." }),
	contextFiles: booleanSchema("false leaves out AGENTS.md."),
	skills: Type.Union([Type.Boolean(), listSchema("Skills")], { description: "Skills to preload, or false for none." }),
	background: booleanSchema("Run in the background."),
	detach: booleanSchema("In the background, keep running after Pi exits or leaves the session."),
	worktree: booleanSchema("Work in a private git worktree."),
	machine: stringSchema("The machine that runs the child's tools, or a pattern such as build* for the least busy."),
	fork: booleanSchema("Start from the parent's conversation."),
	process: booleanSchema("Run in a Pi process of its own."),
	excludeExtensions: listSchema("Extensions whose hooks, tools and prompt additions a child lacks, by name or path."),
	extraExtensions: listSchema("Extensions for this child only. Implies process."),
	mcpServers: Type.Union([MCP_SERVERS, Type.Array(Type.Union([Type.String(), MCP_SERVERS]))], {
		description: "MCP servers for this child only, as in mcp.json. Implies process.",
	}),
	color: Type.String({ description: "The colour of the id in the terminal." }),
	disableModelInvocation: booleanSchema("true leaves the role out of the roster that the model sees."),
	enabled: booleanSchema("false switches the role off."),
};

const RoleFieldsSchema = Type.Partial(Type.Object(ROLE_KEYS));
export type RoleFields = Static<typeof RoleFieldsSchema> & {
	/** The entries after the first, when `model` was written as a list. */
	modelAlternatives?: string[];
	/** In `agents.<role>`: the tools that a key such as `spawning: false` denies. They add to every other deny list. */
	impliedDisallowedTools?: string[];
};

export const KEY_BINDINGS = {
	open: stringSchema("Opens the inspector."),
	background: stringSchema("Backgrounds a foreground child."),
};

const MACHINE = Type.Object(
	{
		command: Type.Array(Type.String(), { minItems: 1, description: "The argv of an engine. `sh` is appended to it." }),
		setup: Type.Optional(stringSchema("A shell command that runs in each child's copy, before its first command.")),
		maxConcurrent: Type.Optional(countSchema("Children on this machine at once. The rest queue.")),
		passEnv: Type.Optional(listSchema("Variables that the engine gets besides PATH, HOME, USER and SSH_AUTH_SOCK.")),
	},
	{ additionalProperties: false },
);

export const SETTINGS_KEYS = {
	enabled: booleanSchema("false removes both tools from the prompt."),
	background: booleanSchema("Run children in the background unless the call or role says otherwise."),
	detach: ROLE_KEYS.detach,
	maxConcurrent: countSchema("Children at work at once. The rest queue."),
	maxDepth: countSchema("Over 1, children can delegate."),
	defaultModel: ROLE_KEYS.model,
	defaultThinking: ROLE_KEYS.thinking,
	allowedModels: listSchema("No child runs outside this list."),
	reviewModels: listSchema("Where cross-family looks first."),
	fallbackModels: ROLE_KEYS.fallbackModels,
	escalationModels: ROLE_KEYS.escalationModels,
	callerPicksModel: booleanSchema("false hides the model and thinking parameters."),
	onMissingModel: Type.Enum(["refuse", "inherit"], { description: "What to do when a model is not available." }),
	process: ROLE_KEYS.process,
	keepRuns: Type.Integer({ minimum: 0, description: "How many of the newest transcripts to keep. Default: all." }),
	defaultMaxTurns: ROLE_KEYS.maxTurns,
	defaultTimeoutMs: ROLE_KEYS.timeoutMs,
	defaultMaxCost: ROLE_KEYS.maxCost,
	sessionMaxCost: costSchema("Dollars for all children of a session together."),
	providerConcurrency: Type.Record(Type.String(), countSchema("Requests at once."), {
		description: "By provider: the most requests that children have in flight.",
	}),
	callerRaisesBudget: booleanSchema("Let a call ask for more turns or time than its role has."),
	stallMs: countSchema(
		"A model stream that is silent, or a provider that serves no child, for this long fails the run.",
	),
	limitToParentTools: booleanSchema("A child gets no tool that its parent lacks."),
	rolesWithoutTools: Type.Enum(["inherit", "read-only"], { description: "Tools for a role that lists none." }),
	roleDirectories: listSchema("More directories of role files. A relative path is in the project."),
	env: Type.Record(Type.String({ pattern: "^[A-Za-z_][A-Za-z0-9_]*$" }), Type.String(), {
		additionalProperties: false,
		description: "Environment variables for a child's commands, as strings.",
	}),
	excludeExtensions: ROLE_KEYS.excludeExtensions,
	worktreeSetup: stringSchema("A shell command that runs in each worktree, after its dependencies are copied."),
	worktreeDependencies: listSchema("Names of ignored directories, at any depth, that each worktree gets a copy of."),
	machines: Type.Record(Type.String(), MACHINE, { description: "Machines that can run a child's tools, by name." }),
	judge: stringSchema("A decision model, as provider/id. Tasks and answers are sent to it."),
	widget: booleanSchema("Show the widget above the editor."),
	keys: Type.Partial(Type.Object(KEY_BINDINGS)),
	agents: Type.Record(Type.String(), RoleFieldsSchema, { description: "Overrides of role files, by role name." }),
};

export const SettingsFileSchema = Type.Partial(Type.Object(SETTINGS_KEYS));
export type SettingsFile = Static<typeof SettingsFileSchema>;

export const DEFAULTS = {
	enabled: true as boolean,
	background: false as boolean,
	detach: false as boolean,
	maxConcurrent: 8,
	maxDepth: 1,
	callerPicksModel: true as boolean,
	process: false as boolean,
	defaultMaxTurns: 100,
	defaultTimeoutMs: 2_400_000,
	callerRaisesBudget: false as boolean,
	stallMs: 300_000,
	limitToParentTools: true as boolean,
	worktreeDependencies: ["node_modules", ".venv", "venv", "vendor"],
	widget: true as boolean,
	keys: { open: "alt+a", background: "alt+s" },
} satisfies SettingsFile;

export type Settings = Omit<SettingsFile, "allowedModels"> &
	typeof DEFAULTS & {
		/** One list from each file that has one. A model must be on all of them. */
		allowedModels: string[][];
		/** The user's own `defaultMaxCost`, which nothing in a project can exceed. */
		userMaxCost?: number;
	};

/** Overrides `lower` with `higher`, key by key, also within each setting that is an object. */
export function overlaySettings(lower: SettingsFile, higher: SettingsFile): SettingsFile {
	const roles = Object.keys({ ...lower.agents, ...higher.agents });
	return {
		...lower,
		...higher,
		env: { ...lower.env, ...higher.env },
		providerConcurrency: { ...lower.providerConcurrency, ...higher.providerConcurrency },
		keys: { ...lower.keys, ...higher.keys },
		agents: Object.fromEntries(
			roles.map((role) => [role, overlayRoleFields(lower.agents?.[role], higher.agents?.[role])]),
		),
	};
}

export function overlayRoleFields(lower: RoleFields = {}, higher: RoleFields = {}): RoleFields {
	const implied = [lower, higher].flatMap(({ impliedDisallowedTools = [] }) => impliedDisallowedTools);
	// A list of models is one value, so a higher `model` replaces all of it.
	const { modelAlternatives: _, ...lowerWithoutList } = lower;
	return {
		...(higher.model ? lowerWithoutList : lower),
		...higher,
		...(implied.length > 0 && { impliedDisallowedTools: implied }),
	};
}

/** Each of `projects` overrides the files before it, but can only tighten the limits and cannot choose a judge or machines. */
export function mergeSettings(user: SettingsFile, ...projects: SettingsFile[]): Settings {
	const files = [user, ...projects];
	const merged = projects.map((project) => clampRoleCosts(project, user.defaultMaxCost)).reduce(overlaySettings, user);
	const getLowerCost = (key: "defaultMaxCost" | "sessionMaxCost") => {
		const costs = files.flatMap((file) => file[key] ?? []);
		return costs.length > 0 ? Math.min(...costs) : undefined;
	};
	return {
		...DEFAULTS,
		...merged,
		judge: user.judge,
		machines: user.machines,
		userMaxCost: user.defaultMaxCost,
		allowedModels: files.map(({ allowedModels }) => allowedModels).filter((list) => list !== undefined),
		defaultMaxCost: getLowerCost("defaultMaxCost"),
		sessionMaxCost: getLowerCost("sessionMaxCost"),
		env: { ...merged.env },
		keys: { ...DEFAULTS.keys, ...merged.keys },
	};
}

export function clampRoleCosts(file: SettingsFile, limit: number | undefined): SettingsFile {
	const entries = Object.entries(file.agents ?? {}).map(([role, fields]) => [role, clampMaxCost(fields, limit)]);
	return { ...file, agents: Object.fromEntries(entries) };
}

export function clampMaxCost(fields: RoleFields, limit = Number.POSITIVE_INFINITY): RoleFields {
	return (fields.maxCost ?? 0) > limit ? { ...fields, maxCost: limit } : fields;
}
