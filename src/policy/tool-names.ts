import { normalizeIdentifier } from "../lib/fuzzy-match.ts";
import { globToRegExp } from "../lib/strings.ts";
import { TOOL_EQUIVALENTS } from "./dialects.ts";

/** Copilot's `set/tool` and `set/*`. */
const TOOL_SET_ENTRY = /^(read|search|edit|execute|web|agent|runCommands)\/(.+)$/;

/** Expands a list entry (a name, another product's name, an MCP server or a `*` pattern) to names among `tools`. */
export function expandToolEntry(entry: string, tools: readonly string[]): string[] {
	const exactMatches = tools.filter((name) => normalizeIdentifier(name) === normalizeIdentifier(entry));
	if (exactMatches.length > 0) return exactMatches.includes(entry) ? [entry] : exactMatches;
	const [, extensionTool] = /^ext:.+\/(.+)$/.exec(entry) ?? [];
	if (extensionTool) return tools.filter((name) => name === extensionTool);
	const mcpPatterns = listMcpPatterns(entry)?.map(globToRegExp) ?? [];
	const mcpTools = tools.filter((name) => mcpPatterns.some((pattern) => pattern.test(name)));
	if (mcpTools.length > 0) return mcpTools;
	const [, toolSet = entry, member = "*"] = TOOL_SET_ENTRY.exec(entry) ?? [];
	const pattern = TOOL_EQUIVALENTS.get(normalizeIdentifier(member === "*" ? toolSet : member)) ?? globToRegExp(entry);
	return tools.filter((name) => pattern.test(name));
}

/** The `*` patterns for `mcp__server[__tool]`, `mcp:server[/tool]` and `server/tool`, or undefined for another entry. */
export function listMcpPatterns(entry: string): string[] | undefined {
	const qualifiedName = /^mcp[_:]/.test(entry) ? entry : entry.includes("/") && `mcp:${entry}`;
	if (!qualifiedName) return undefined;
	const name = qualifiedName.replace(/^mcp:/, "mcp__").replace(/\/(?=[^/]*$)/, "__");
	// Pi replaces the punctuation in a server's name with underscores.
	const pattern = name.replace(/[^\w*]/g, "_");
	if (pattern.startsWith("mcp__")) return pattern.includes("*") ? [pattern] : [pattern, `${pattern}__*`];
	// In Gemini CLI's `mcp_server_tool`, any later underscore may be the separator.
	const words = pattern.split("_").slice(1);
	const splitAt = (index: number) =>
		[words.slice(0, index), words.slice(index)].map((part) => part.join("_")).join("__");
	return [pattern, ...words.slice(1).map((_, index) => `mcp__${splitAt(index + 1)}`)];
}

/** Whether `entry` has a scope, as in `Agent(helper)`, on a tool that the child then does not get. */
export function hasHarmlessScope(entry: string): boolean {
	return /^(agent|task|skill|subagent)\(/i.test(entry);
}
