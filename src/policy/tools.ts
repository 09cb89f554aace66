import { findTypoCorrection, normalizeIdentifier } from "../lib/fuzzy-match.ts";
import { SubagentError } from "../runs/errors.ts";
import { canEdit, DELEGATING_TOOLS, EDIT_TOOLS, QUESTION_TOOL, type ToolAccess } from "../runs/plan.ts";
import { EXTENSION_TOOLS } from "./dialect-values.ts";
import { TOOL_EQUIVALENTS } from "./dialects.ts";
import { hasOwnExtensions } from "./own-extensions.ts";
import type { ParentTools } from "./request.ts";
import type { RoleFields } from "./settings.ts";
import { expandToolEntry, hasHarmlessScope } from "./tool-names.ts";

const SEARCH_TOOLS = ["grep", "find", "ls"];
export const READING_TOOLS = ["read", ...SEARCH_TOOLS];
export const READ_ONLY_TOOLS = [...READING_TOOLS, "bash"];
/** Tools that only call other tools, to which the child's allowlist still applies. */
export const META_TOOLS = ["codemode", "tool_search"];
export const PI_TOOLS = [...READ_ONLY_TOOLS, ...EDIT_TOOLS, "powershell"];

export interface ToolAccessInput {
	readonly fields: RoleFields;
	/** The call's `tools` parameter. */
	readonly requestedTools: readonly string[] | undefined;
	readonly parent: ParentTools;
	readonly limitToParent: boolean;
	readonly mayDelegate: boolean;
	readonly mayAsk: boolean;
	/** Returns where a field is set, to start an error message with. */
	locateField(field: keyof RoleFields): string;
}

export function resolveAccess(input: ToolAccessInput, notes: string[]): ToolAccess {
	const { fields, requestedTools, parent } = input;
	const known = [...new Set([...PI_TOOLS, ...parent.registered, QUESTION_TOOL])];
	const forbidden = getForbiddenTools(input, known);
	const permitted = getPermittedTools(input, known);
	const { declared, undeclared } = resolveToolLists(input, known, notes) ?? {
		declared: [...parent.active],
		undeclared: [...parent.deferredTools],
	};
	const withheld = declared.filter((name) => name !== QUESTION_TOOL && !permitted.has(name) && !forbidden.has(name));
	if (withheld.length > 0) notes.push(`Left out, because the parent may not use them: ${withheld.join(", ")}.`);
	if (declared.includes("subagent")) declared.push("subagent_control");
	const filterUsable = (names: string[]) =>
		[...new Set(names)].filter((name) => name !== QUESTION_TOOL && permitted.has(name) && !forbidden.has(name));
	const shell = resolveShellMode(input, filterUsable(declared));
	// No sandbox covers PowerShell.
	const tools = filterUsable(declared).filter((name) => shell === "full" || name !== "powershell");
	const deferredTools = META_TOOLS.some((name) => tools.includes(name)) ? filterUsable(undeclared) : [];
	const isRestricted =
		fields.tools || requestedTools || fields.readonly || fields.disallowedTools || parent.hasAllowlist;
	const unusedTools = known.filter((name) => !tools.includes(name) && !deferredTools.includes(name));
	const deniedTools = isRestricted ? undefined : unusedTools;
	const parentIsOffline = input.limitToParent && parent.limits?.shell === "read-only" && !parent.limits.network;
	if (tools.includes("bash") && shell === "read-only") {
		if (fields.shell === "full" && !fields.readonly)
			notes.push("Its shell is read-only, because the parent cannot write.");
		if (fields.network && parentIsOffline) notes.push("Its shell has no network, because the parent's has none.");
	}
	const hasTools = tools.length > 0 || declared.includes(QUESTION_TOOL) || hasOwnExtensions(fields);
	const canAsk = input.mayAsk && hasTools && !forbidden.has(QUESTION_TOOL);
	return { tools, deferredTools, deniedTools, shell, network: fields.network === true && !parentIsOffline, canAsk };
}

/** Intersects the role's and the call's tool lists. Returns undefined when neither is set. */
function resolveToolLists(input: ToolAccessInput, known: string[], notes: string[]) {
	const { fields, requestedTools, parent, locateField } = input;
	const negated = requestedTools?.find((entry) => /^[!-]/.test(entry));
	if (negated) {
		const message = `\`tools\` holds ${negated}, but a list cannot negate. Name the tools that it may use.`;
		throw new SubagentError("INVALID_ARGUMENT", message);
	}
	const [roleTools, callTools] = [fields.tools, requestedTools].map((list) => {
		const missing =
			list?.filter((entry) => !hasHarmlessScope(entry) && expandToolEntry(entry, known).length === 0) ?? [];
		if (missing.length > 0 && !hasOwnExtensions(fields))
			notes.push(`Left out, because Pi has no such tool: ${missing.join(", ")}.`);
		return list?.flatMap((entry) => expandToolEntry(entry, known));
	});
	if (fields.tools?.length && roleTools?.length === 0 && !hasOwnExtensions(fields)) {
		const fix = `Name tools from ${known.slice(0, 30).join(", ")}, or write [] for none.`;
		throw new SubagentError(
			"INVALID_CONFIG",
			`${locateField("tools")}  Pi has none of the tools ${fields.tools.join(", ")}. ${fix}`,
		);
	}
	const excess = callTools?.filter((name) => roleTools && name !== QUESTION_TOOL && !roleTools.includes(name)) ?? [];
	if (excess.length > 0) notes.push(`Left out, because the role does not have them: ${excess.join(", ")}.`);
	const names = callTools?.filter((name) => !excess.includes(name)) ?? roleTools;
	if (!names) return undefined;
	const hasMetaTool = META_TOOLS.some((name) => names.includes(name));
	const isDeferred = (name: string) => hasMetaTool && parent.deferredTools.includes(name);
	return { declared: names.filter((name) => !isDeferred(name)), undeclared: names.filter(isDeferred) };
}

function getForbiddenTools({ fields, mayDelegate, locateField }: ToolAccessInput, known: string[]): Set<string> {
	const disallowed = (fields.disallowedTools ?? []).flatMap((entry) => {
		if (entry === EXTENSION_TOOLS)
			return known.filter((name) => ![...PI_TOOLS, ...META_TOOLS, QUESTION_TOOL].includes(name));
		// A limit within a delegation tool cannot be enforced, so the whole tool is removed.
		const names = expandToolEntry(entry.replace(/\(.*/, ""), known);
		const isUnknown = names.length === 0 && !TOOL_EQUIVALENTS.has(normalizeIdentifier(entry));
		const suggestion = isUnknown && findTypoCorrection(entry, known);
		if (!suggestion) return names;
		const message = `${locateField("disallowedTools")}  disallowedTools names "${entry}", which is not a tool. Did you mean "${suggestion}"?`;
		throw new SubagentError("INVALID_CONFIG", message);
	});
	const web =
		fields.readonly && fields.tools ? ["WebSearch", "WebFetch"].flatMap((entry) => expandToolEntry(entry, known)) : [];
	const reading = [...READ_ONLY_TOOLS, ...META_TOOLS, QUESTION_TOOL, ...web];
	const writing = fields.readonly ? known.filter((name) => !reading.includes(name)) : [];
	// A child of its own could work in another directory.
	const canDelegate = mayDelegate && fields.shell !== "workspace";
	return new Set([...disallowed, ...writing, ...(canDelegate ? [] : DELEGATING_TOOLS)]);
}

function getPermittedTools({ parent, limitToParent }: ToolAccessInput, known: string[]): Set<string> {
	if (!limitToParent) return new Set(known);
	const { active, deferredTools, registered } = parent;
	return new Set([
		...active,
		...deferredTools,
		...META_TOOLS.filter((name) => registered.includes(name)),
		// Where an extension reads files elsewhere, Pi's own search tools would see other files.
		...SEARCH_TOOLS.filter(
			(name) => active.includes("read") && (!parent.replaced.includes("read") || parent.replaced.includes(name)),
		),
		...(canEdit(active) ? EDIT_TOOLS : []),
		...(active.includes("subagent") ? DELEGATING_TOOLS : []),
	]);
}

function resolveShellMode({ fields, parent, limitToParent }: ToolAccessInput, tools: string[]): ToolAccess["shell"] {
	const parentWrites = canEdit(parent.active) && parent.limits?.shell !== "read-only";
	if (fields.readonly || (limitToParent && !parentWrites)) return "read-only";
	return fields.shell ?? (canEdit(tools) ? "full" : "read-only");
}
