// A role's `extraExtensions` and `mcpServers`. Only the child loads them, so their tools' names are not known here.
import type { ToolAccess } from "../runs/plan.ts";
import type { RoleFields } from "./settings.ts";
import { listMcpPatterns } from "./tool-names.ts";

export function hasOwnExtensions({ extraExtensions = [], mcpServers = {} }: RoleFields): boolean {
	return extraExtensions.length + Object.keys(mcpServers).length > 0;
}

/** By name. In a list, a bare name refers to a server that the user has configured, which every child has. */
export function listOwnMcpServers({ mcpServers = {} }: RoleFields): Record<string, object> {
	return Object.assign({}, ...[mcpServers].flat().filter((entry) => typeof entry === "object"));
}

/** The patterns that an entry of a tool list stands for. `mcp__server` means all of that server's tools. */
function toPatterns(entry: string): string[] {
	return listMcpPatterns(entry) ?? [entry];
}

/**
 * Extends `access` to the tools that only the child has, as far as the role's and the call's lists name them.
 * `parentTools` are governed by `access` already. `previous` is the access of the run that this one resumes.
 */
export function allowOwnTools(
	access: ToolAccess,
	fields: RoleFields,
	requestedTools: readonly string[] | undefined,
	parentTools: readonly string[],
	previous?: ToolAccess,
): ToolAccess {
	if (!hasOwnExtensions(fields) || fields.readonly) return access;
	const [rolePatterns, callPatterns] = [fields.tools, requestedTools].map((list) => list?.flatMap(toPatterns));
	const isInRole = (pattern: string) => rolePatterns?.includes(pattern) ?? true;
	const requested = previous ? (previous.allowedPatterns ?? []) : callPatterns;
	const allowedPatterns = requested?.filter(isInRole) ?? rolePatterns ?? ["*"];
	const isGranted = (name: string) => access.tools.includes(name) || access.deferredTools.includes(name);
	const deniedTools = [
		...parentTools.filter((name) => !isGranted(name)),
		...(fields.disallowedTools ?? []).flatMap(toPatterns),
		...(previous?.deniedTools ?? []),
	];
	return { ...access, allowedPatterns, deniedTools: [...new Set(deniedTools)] };
}
