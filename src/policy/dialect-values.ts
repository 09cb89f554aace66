// Translates other products' structured values to role fields. Undefined means that the value has no translation.
import { isRecord } from "../lib/objects.ts";

type RawFields = Record<string, unknown> | undefined;

/** In a deny list, every tool that is not Pi's own. */
export const EXTENSION_TOOLS = "ext:*";
const READING_TOOL = /^(read|grep|glob|list|find|ls)$/;
/** The permissions whose `ask` or patterns limit files or the shell. */
const CORE_PERMISSION = /^(\*|read|grep|glob|list|find|ls|edit|write|bash)$/;
/** Hook events that run before or after the work, and so cannot block a tool call. */
const NON_BLOCKING_HOOK = /^((pre|post)(_execution)?|on_\w+|Post\w+|Stop|(Subagent|Session)\w+|Notification)$/;

/** `{ write: false }` removes tools. A map that enables a reading tool or disables `*` is also an allowlist. */
export function translateToolMap(value: unknown): RawFields {
	if (!isRecord(value) || Object.values(value).some((flag) => typeof flag !== "boolean")) return undefined;
	const flags = Object.fromEntries(Object.entries(value).map(([name, flag]) => [name.toLowerCase(), flag === true]));
	const enumeratesTools = Object.keys(flags).some((name) => flags[name] && READING_TOOL.test(name));
	return translateToolFlags(enumeratesTools ? { "*": false, read: true, ...flags } : flags);
}

export function translatePermissions(value: unknown): RawFields {
	if (!isRecord(value)) return undefined;
	const flags: Record<string, boolean> = {};
	for (const [key, rule] of Object.entries(value)) {
		const name = key.toLowerCase();
		const actions = isRecord(rule) ? Object.values(rule) : [rule];
		const isAllowed = actions.every((action) => action === "allow");
		const isDenied = actions.every((action) => action === "deny") && (!isRecord(rule) || "*" in rule);
		if (actions.some((action) => action !== "allow" && action !== "deny" && action !== "ask")) return undefined;
		if (!isAllowed && (name === "external_directory" || (!isDenied && CORE_PERMISSION.test(name)))) return undefined;
		flags[name] = isAllowed;
	}
	return translateToolFlags(flags);
}

function translateToolFlags({ "*": defaultFlag, ...namedFlags }: Record<string, boolean>): RawFields {
	// In OpenCode, `edit` covers every tool that changes files.
	const flags = namedFlags.edit === undefined ? namedFlags : { write: namedFlags.edit, ...namedFlags };
	const isEditVariant = (name: string) => flags.edit && /^(patch|multiedit|apply_patch)$/.test(name);
	const listTools = (flag: boolean) =>
		Object.keys(flags)
			.filter((name) => flags[name] === flag && !isEditVariant(name))
			// OpenCode names an MCP tool `server_tool`.
			.flatMap((name) => (/[_*]/.test(name) && !name.startsWith("mcp_") ? [name, `mcp_${name}`] : [name]));
	return { tools: defaultFlag === false ? listTools(true) : null, disallowedTools: listTools(false) };
}

/** The first available model of a list runs, and the others are its fallbacks. */
export function translateModelList(value: unknown): RawFields {
	const models = typeof value === "string" ? value.split(/,(?![^[(]*[\])])/) : value;
	if (!Array.isArray(models) || models.some((model) => typeof model !== "string")) return undefined;
	const [model = null, ...modelAlternatives] = models.map((spec: string) => spec.trim()).filter(Boolean);
	return modelAlternatives.length > 0 ? { model, modelAlternatives } : { model };
}

/** "No extensions" removes their tools. Their hooks stay, so that a role file cannot escape the user's permission rules. */
export function translateExtensions(value: unknown): RawFields {
	return /^(false|none|null|)$/i.test(String(value)) ? { disallowedTools: [EXTENSION_TOOLS] } : undefined;
}

export function translateIsolated(value: unknown): RawFields {
	return value === true ? { ...translateExtensions(false), skills: false } : undefined;
}

export function translateHooks(value: unknown): RawFields {
	return isRecord(value) && Object.keys(value).every((event) => NON_BLOCKING_HOOK.test(event)) ? {} : undefined;
}

/** Codex disables skills one at a time. Here they can only be disabled together. */
export function translateSkillConfig(value: unknown): RawFields {
	if (!isRecord(value) || !Array.isArray(value.config)) return undefined;
	return value.config.some((skill) => skill?.enabled === false) ? { skills: false } : {};
}

export function translateFeatures(value: unknown): RawFields {
	return isRecord(value) ? { disallowedTools: value.shell_tool === false ? ["shell"] : [] } : undefined;
}

/** Maps the server entries of Copilot, Gemini CLI and Codex, with their tool filters, to those of Pi's mcp.json. */
export function translateMcpServers(value: unknown): RawFields {
	if (!isRecord(value)) return undefined;
	const mcpServers: Record<string, unknown> = {};
	const disallowedTools: string[] = [];
	for (const [name, server] of Object.entries(value)) {
		if (!isRecord(server)) return undefined;
		const { tools, includeTools, enabled_tools, excludeTools, disabled_tools, httpUrl, http_headers, ...rest } = server;
		const config: Record<string, unknown> = { url: httpUrl, headers: http_headers, ...rest };
		if (config.type === "local") config.type = "stdio";
		const allowed = [tools ?? includeTools ?? enabled_tools ?? "*"].flat();
		if (!allowed.includes("*")) {
			config.exposure = "hidden";
			config.toolExposure = Object.fromEntries(allowed.map((tool) => [tool, "direct"]));
		}
		const denied = config.enabled === false ? ["*"] : [excludeTools ?? disabled_tools ?? []].flat();
		disallowedTools.push(...denied.map((tool) => `mcp__${name}__${tool}`));
		if (config.enabled === false) continue;
		mcpServers[name] = Object.fromEntries(Object.entries(config).filter(([, entry]) => entry !== undefined));
	}
	return { mcpServers, disallowedTools: disallowedTools.length > 0 ? disallowedTools : null };
}
