import { findClosestMatches } from "../lib/fuzzy-match.ts";
import { truncateToLine } from "../lib/strings.ts";
import { SubagentError } from "../runs/errors.ts";
import { overlayRoleFields, type RoleFields, type Settings } from "./settings.ts";

export const DEFAULT_ROLE_NAME = "general-purpose";
export const ROLE_COLORS = ["red", "orange", "yellow", "green", "cyan", "blue", "purple", "pink"];
export const ALIASES = new Map([
	["explore", "scout"],
	["plan", "planner"],
]);
const ALIAS_BY_ROLE = new Map([...ALIASES].map(([alias, target]) => [target, alias]));
const MAX_UNREADABLE_FILE_NOTES = 10;

export interface RoleContent {
	readonly fields: RoleFields;
	readonly body: string;
	/** Why the role refuses to run, with `file:line` and the fix. */
	readonly error?: string;
	readonly warnings: readonly string[];
	/** Returns the `file:line` of the key that sets `field`. */
	locateField?(field: string): string;
}

/** A file or directory that may hold a role of any name. */
export interface UnreadableFile {
	readonly message: string;
	/** The roles from directories of higher precedence, which it cannot have replaced. */
	readonly unaffectedRoles: Set<string>;
}

export interface Role {
	/** In lower case. */
	readonly name: string;
	readonly scope: "built-in" | "package" | "user" | "project";
	readonly file?: string;
	/** Parsed on first use. */
	readonly content: RoleContent;
	/** False when the frontmatter has no key that can disable or hide the role, so that listing it needs no parsing. */
	readonly mayBeDisabled: boolean;
}

/** A snapshot of the user's and the project's configuration. */
export interface Config {
	readonly settings: Settings;
	readonly roles: ReadonlyMap<string, Role>;
	/** The models in router.json, best first. */
	readonly router: readonly string[];
	/** Why the settings cannot be used. Calls are refused while there is one. */
	readonly error?: string;
	readonly warnings: readonly string[];
	/** Set when project files were ignored because the project is not trusted. */
	readonly untrustedWarning?: string;
	/** The paths that were ignored, by project directory. */
	readonly untrustedPaths?: ReadonlyMap<string, readonly string[]>;
	/** Every directory that was scanned for roles. */
	readonly roleDirectories?: readonly string[];
	readonly unreadableFiles?: readonly UnreadableFile[];
	/** The file of each value that comes from another package's settings, by key or by `agents.<role>.<key>`. */
	readonly importedSources?: ReadonlyMap<string, string>;
	/** By role: why its entry in another package's settings cannot be honoured. */
	readonly importedRoleErrors?: ReadonlyMap<string, string>;
}

export const DEFAULT_ROLE: Role = {
	name: DEFAULT_ROLE_NAME,
	scope: "built-in",
	content: { fields: {}, body: "", warnings: [] },
	mayBeDisabled: false,
};

/** The keys of `agents` in settings that apply to a role, lowest precedence first. */
function listOverrideNames({ roles }: Config, name: string): string[] {
	const alias = ALIAS_BY_ROLE.get(name);
	return alias && !roles.has(alias) ? [alias, name] : [name];
}

export function getRoleOverrides(config: Config, name: string): RoleFields {
	const { agents = {} } = config.settings;
	const names = listOverrideNames(config, name).filter((key) => Object.hasOwn(agents, key));
	return names.reduce((fields, key) => overlayRoleFields(fields, agents[key]), {});
}

/** Where `getRoleOverrides(config, name)[key]` comes from. */
export function describeOverrideSource(config: Config, name: string, key: keyof RoleFields): string {
	const getFields = (role: string): RoleFields | undefined => config.settings.agents?.[role];
	const path = `agents.${listOverrideNames(config, name).findLast((role) => getFields(role)?.[key] !== undefined) ?? name}`;
	return `${path} in ${config.importedSources?.get(`${path}.${key}`) ?? "settings"}`;
}

export function describeSettingSource(config: Config, key: keyof Settings): string {
	return `${key} in ${config.importedSources?.get(key) ?? "settings"}`;
}

/** Names what was left out of `config` and may have defined the role `name`. */
export function describeMissingFiles({ untrustedWarning, unreadableFiles = [] }: Config, name: string): string[] {
	const notes = unreadableFiles
		.filter(({ unaffectedRoles }) => !unaffectedRoles.has(name))
		.slice(0, MAX_UNREADABLE_FILE_NOTES)
		.map(({ message }) => `This may have defined the role: ${message}`);
	return untrustedWarning ? [untrustedWarning, ...notes] : notes;
}

export function getRoleFields(config: Config, role: Role): RoleFields {
	const overrides = getRoleOverrides(config, role.name);
	const { impliedDisallowedTools: implied, ...fields } = overlayRoleFields(role.content.fields, overrides);
	return implied ? { ...fields, disallowedTools: [...(fields.disallowedTools ?? []), ...implied] } : fields;
}

export function isEnabled(config: Config, role: Role): boolean {
	return getRoleOverrides(config, role.name).enabled ?? (!role.mayBeDisabled || role.content.fields.enabled !== false);
}

export function isHiddenFromModel(config: Config, role: Role): boolean {
	const { disableModelInvocation } = getRoleOverrides(config, role.name);
	return disableModelInvocation ?? (role.mayBeDisabled && role.content.fields.disableModelInvocation === true);
}

export function listEnabledRoles(config: Config): Role[] {
	return [...config.roles.values()].filter((role) => isEnabled(config, role));
}

export function lookUpRole(config: Config, requestedName: string): Role {
	const name = requestedName.toLowerCase();
	const role = config.roles.get(name) ?? config.roles.get(ALIASES.get(name) ?? name);
	if (role) return role;
	if (name === DEFAULT_ROLE_NAME) return DEFAULT_ROLE;
	// "c#-expert" for "C# Expert", and "scout" for a package's "analysis.scout".
	const isVariant = (other: string) => other.replaceAll(" ", "-") === name || other.endsWith(`.${name}`);
	const [variant, ...otherVariants] = config.roles.values().filter((other) => isVariant(other.name));
	if (variant && otherVariants.length === 0) return variant;
	const message = `Unknown agent "${truncateToLine(requestedName, 80)}". ${formatSuggestions(config, name)}`;
	throw new SubagentError("ROLE_NOT_FOUND", [message, ...describeMissingFiles(config, name)].join(" "));
}

/** Throws if `role` is disabled or its file is invalid. */
export function assertUsable(config: Config, role: Role): void {
	if (!isEnabled(config, role)) {
		const reason = role.name === DEFAULT_ROLE_NAME ? "`agent` is required here" : `The role "${role.name}" is disabled`;
		throw new SubagentError("DISABLED", `${reason}. ${formatSuggestions(config, role.name)}`);
	}
	const [importError] = listOverrideNames(config, role.name).flatMap(
		(name) => config.importedRoleErrors?.get(name) ?? [],
	);
	const error = role.content.error ?? importError;
	if (error) throw new SubagentError("INVALID_CONFIG", error);
}

function formatSuggestions(config: Config, name: string): string {
	const names = listEnabledRoles(config).map((role) => role.name);
	return `Nearest roles: ${findClosestMatches(name, names, 8).join(", ") || "none"}.`;
}
