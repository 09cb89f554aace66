import { normalizeIdentifier } from "../lib/fuzzy-match.ts";
import { truncateToLine } from "../lib/strings.ts";
import { SubagentError } from "../runs/errors.ts";
import { CONTROL_PARAMETERS, type ControlRequest, SUBAGENT_PARAMETERS, type SubagentRequest } from "./parameters.ts";
import type { RoleFields } from "./settings.ts";
import { restrictShellMode } from "./shell-mode.ts";

const isBoolean = (value: unknown) => typeof value === "boolean";
/** The role keys that restrict a child, with their valid values. Pi validates only the declared parameters. */
const RESTRICTIONS: Record<string, [expected: string, isValid: (value: unknown) => boolean]> = {
	readonly: ["true or false", isBoolean],
	network: ["true or false", isBoolean],
	shell: ['"read-only" or "full"', (value) => value === "read-only" || value === "full"],
	maxCost: ["a number of dollars", Number.isFinite],
	disallowedTools: [
		"a list of tools",
		(value) => Array.isArray(value) && value.every((name) => typeof name === "string"),
	],
};
const SUBAGENT_NAMES = Object.keys({ ...SUBAGENT_PARAMETERS.properties, ...RESTRICTIONS });
/** Other products' names, normalized. */
const SUBAGENT_ALIASES = new Map([
	["prompt", "task"],
	["subagenttype", "agent"],
	["description", "name"],
	["title", "name"],
	["runinbackground", "background"],
	["async", "background"],
]);
const FREE_TEXT = ["task", "systemPrompt", "message"];

function isBlank(value: unknown): boolean {
	if (typeof value === "string") return value.trim() === "";
	if (typeof value === "number") return value <= 0;
	return value === undefined || value === null || (typeof value === "object" && Object.keys(value).length === 0);
}

/** Drops blank parameters, maps each spelling and alias to one of `names`, and lists the rest as unknown. */
function normalizeParameters(raw: object, names: readonly string[], aliases?: ReadonlyMap<string, string>) {
	const request: Record<string, unknown> = {};
	const unknownParameters: string[] = [];
	const findName = (key: string) => names.find((name) => normalizeIdentifier(name) === normalizeIdentifier(key));
	// A canonical name outranks an alias.
	const entries = Object.entries(raw).sort(([a], [b]) => Number(!findName(a)) - Number(!findName(b)));
	for (const [key, value] of entries) {
		const name = findName(key) ?? aliases?.get(normalizeIdentifier(key));
		if (isBlank(value) && (name || typeof value !== "number")) continue;
		if (!name || (name === "task" && (request.task ?? value) !== value)) unknownParameters.push(key);
		else request[name] ??= typeof value === "string" && !FREE_TEXT.includes(name) ? value.trim() : value;
	}
	return unknownParameters.length > 0 ? { ...request, unknownParameters } : request;
}

/** Repairs common mistakes in model-generated arguments. Pi validates the declared types afterwards. */
export function normalizeSubagentArguments(raw: unknown): SubagentRequest {
	const { isolation, ...rest } = { ...(raw as Record<string, unknown>) };
	const parameters = isolation === "worktree" ? { ...rest, worktree: true } : { ...rest, isolation };
	const request: Record<string, unknown> = {
		task: "",
		...normalizeParameters(parameters, SUBAGENT_NAMES, SUBAGENT_ALIASES),
	};
	for (const key of ["tools", "disallowedTools"]) {
		const list = typeof request[key] === "string" ? (request[key].match(/[^\s,"[\]]+/g) ?? []) : request[key];
		request[key] = Array.isArray(list) ? list.filter((name) => !isBlank(name)) : list;
		if (isBlank(request[key])) delete request[key];
	}
	if (typeof request.schema === "object") request.schema = JSON.stringify(request.schema);
	if (request.schema === "{}") delete request.schema;
	for (const [name, [expected, isValid]] of Object.entries(RESTRICTIONS)) {
		const value = request[name];
		if (typeof value === "string" && /^(true|false|\d+(\.\d+)?)$/.test(value)) request[name] = JSON.parse(value);
		if (value !== undefined && !isValid(request[name]))
			throw new SubagentError("INVALID_ARGUMENT", `\`${name}\` must be ${expected}, got ${JSON.stringify(value)}.`);
	}
	return request as unknown as SubagentRequest;
}

/** Adds the call's restrictions to the role's. A call cannot lift one. */
export function applyCallRestrictions(fields: RoleFields, request: SubagentRequest): RoleFields {
	const { readonly, shell, network, disallowedTools } = request;
	const restricted = {
		...fields,
		...(readonly && { readonly }),
		...(network === false && { network }),
		...(disallowedTools && { disallowedTools: [...(fields.disallowedTools ?? []), ...disallowedTools] }),
	};
	return restrictShellMode(restricted, shell);
}

export function describeUnknownParameters({ unknownParameters }: SubagentRequest | ControlRequest): string[] {
	return unknownParameters
		? [`Unknown parameters were ignored: ${truncateToLine(unknownParameters.join(", "), 300)}.`]
		: [];
}

function parseStringArray(text: string): unknown[] | undefined {
	try {
		return text.startsWith("[") ? JSON.parse(text) : undefined;
	} catch {
		return undefined;
	}
}

export function normalizeControlArguments(raw: unknown): ControlRequest {
	const request: Record<string, unknown> = normalizeParameters(
		{ ...(raw as object) },
		Object.keys(CONTROL_PARAMETERS.properties),
	);
	if (typeof request.action === "string") request.action = request.action.toLowerCase();
	// A lone path is not split, because a file name may hold commas and spaces.
	if (typeof request.paths === "string") request.paths = parseStringArray(request.paths) ?? [request.paths];
	if (Array.isArray(request.paths)) request.paths = request.paths.filter((path) => !isBlank(path));
	if (request.action === "discard" && !isBlank(request.paths))
		throw new SubagentError(
			"INVALID_ARGUMENT",
			"discard takes no `paths`. Apply the paths to keep, then discard the rest.",
		);
	return request as unknown as ControlRequest;
}
