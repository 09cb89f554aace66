import { isDeepStrictEqual } from "node:util";
import type { TSchema } from "typebox";
import { Value } from "typebox/value";
import { findTypoCorrection, normalizeIdentifier } from "../lib/fuzzy-match.ts";
import { isRecord } from "../lib/objects.ts";
import { KEY_RULES } from "../policy/dialects.ts";
import { ROLE_COLORS } from "../policy/roles.ts";
import { ROLE_KEYS, type RoleFields } from "../policy/settings.ts";
import { hasHarmlessScope } from "../policy/tool-names.ts";

type Key = keyof typeof ROLE_KEYS;

export interface Diagnostic {
	/** The key as the file spells it. */
	readonly key: string;
	readonly message: string;
	/** A fatal diagnostic makes the role unusable, since running it might grant more than its author intended. */
	readonly fatal: boolean;
}

const KEYS = Object.keys(ROLE_KEYS) as Key[];
const KEY_BY_IDENTIFIER = new Map(KEYS.map((key) => [normalizeIdentifier(key), key]));
/** The dialect keys that restrict, and are long enough that a near miss is a typo rather than another word. */
const RESTRICTING_DIALECT_KEYS = [...KEY_RULES]
	.filter(
		([key, { field, replacement }]) => key.length > 7 && (replacement || /tools|timeout|turns/i.test(field ?? "")),
	)
	.map(([key]) => key);

/** Spellings of restrictions that no known product defines, and what to write instead. */
const RESTRICTIONS: [RegExp, string][] = [
	[/^((allow|only)tools|tools(allowed|allowlist))$/, "tools"],
	[/^((tools)?(deny|denied|disallow(ed)?|blocked|excluded?|forbidden)(tools|list)?|disabledtools)$/, "disallowedTools"],
	[/^(sandbox|allowedpaths)$/, "tools, shell or worktree"],
	[/^maxiterations$/, "maxTurns"],
];

export function findRoleKey(key: string): Key | undefined {
	return KEY_BY_IDENTIFIER.get(normalizeIdentifier(key));
}

const significanceCache = new Map<string, boolean>();

/** Whether `key` sets a field or causes a fatal diagnostic. */
export function isSignificantKey(key: string): boolean {
	const isKnown = findRoleKey(key) !== undefined || KEY_RULES.has(normalizeIdentifier(key));
	return isKnown || significanceCache.getOrInsertComputed(key, () => diagnoseUnknownKey(key)[1]);
}

const BOOLEANS = new Map(Object.entries({ true: true, yes: true, on: true, false: false, no: false, off: false }));

/** Reads frontmatter, or `agents.<role>` in settings, in any dialect and any of the spellings that people use. */
export function readRoleFields(raw: Record<string, unknown>) {
	const fields: Record<string, unknown> = {};
	const overrides: RoleFields = {};
	const diagnostics: Diagnostic[] = [];
	const rawKeyByField = new Map<string, string>();
	for (const [rawKey, rawValue] of Object.entries(raw)) {
		const report = (message: string, fatal = true) => diagnostics.push({ key: rawKey, message, fatal });
		const { values, isOverride } = translateEntry(rawKey, rawValue);
		if (!values) {
			const isBlank = typeof rawValue === "object" && Object.keys(rawValue ?? {}).length === 0;
			const [message, fatal] = diagnoseUnknownKey(rawKey);
			report(message, fatal && !(isBlank && !/tool|ext/i.test(rawKey)));
		}
		if (values && KEY_RULES.get(normalizeIdentifier(rawKey))?.isUnenforced)
			report(`"${rawKey}" has no effect here.`, false);
		for (const [key, translatedValue] of Object.entries(values ?? {}) as [Key | "modelAlternatives", unknown][]) {
			const value = key === "modelAlternatives" ? translatedValue : coerceValue(key, translatedValue);
			if (value === undefined) continue;
			const error = key !== "modelAlternatives" && validateField(key, value);
			const combinedValue = combineValues(key, fields[key], value);
			if (error) report(`"${rawKey}" ${error}.`, key !== "color");
			else if (isOverride) Object.assign(overrides, { [key]: value });
			else if (combinedValue === undefined)
				report(`"${rawKey}" repeats "${rawKeyByField.get(key)}". Keep one of them.`);
			else fields[key] = combinedValue;
			rawKeyByField.set(key, rawKey);
		}
	}
	return { fields: { ...fields, ...overrides } as RoleFields, diagnostics, rawKeyByField };
}

/** Maps one entry to unvalidated role fields. `values` is undefined if the key or its value has no translation. */
function translateEntry(rawKey: string, value: unknown): { values?: Record<string, unknown>; isOverride?: boolean } {
	const identifier = normalizeIdentifier(rawKey);
	const { values = {}, translate, scale, otherwise, ...rule } = KEY_RULES.get(identifier) ?? {};
	const text = isRecord(value) ? "" : normalizeIdentifier(String(value));
	const word = String(BOOLEANS.get(text) ?? text);
	if (Object.hasOwn(values, word)) return { values: values[word], isOverride: true };
	const field = findRoleKey(rawKey) ?? rule.field;
	const scaledValue = scale && /^\d*\.?\d+$/.test(String(value)) ? Math.ceil(Number(value) * scale) : value;
	return { values: translate?.(value) ?? (field ? { [field]: scaledValue } : otherwise) };
}

/** Combines the values that two keys give one field. Returns undefined if they conflict. */
function combineValues(key: string, previous: unknown, value: unknown): unknown {
	if (previous === undefined || isDeepStrictEqual(previous, value)) return value;
	if (key !== "disallowedTools" && key !== "skills") return undefined;
	// `inheritSkills` controls which skills are available, so it may be combined with a list of skills to preload.
	const lists = [previous, value].filter(Array.isArray);
	return lists.length > 0 ? [...new Set(lists.flat())] : previous && value;
}

function diagnoseUnknownKey(rawKey: string): [message: string, fatal: boolean] {
	const identifier = normalizeIdentifier(rawKey);
	const replacement =
		KEY_RULES.get(identifier)?.replacement ?? RESTRICTIONS.find(([pattern]) => pattern.test(identifier))?.[1];
	if (replacement)
		return [`"${rawKey}" is a restriction that cannot be honoured here. Use ${replacement} instead.`, true];
	const suggestion = findTypoCorrection(rawKey, KEYS) ?? findTypoCorrection(rawKey, RESTRICTING_DIALECT_KEYS);
	if (suggestion) return [`unknown key "${rawKey}". Did you mean "${suggestion}"?`, true];
	// `"tools:read": null` and `"**tools**": "read"` are valid YAML.
	const [firstWord = ""] = /[\p{L}_-]+/u.exec(rawKey) ?? [];
	const isMalformed = firstWord !== rawKey && /^(\w*tools|readonly)$/.test(normalizeIdentifier(firstWord));
	if (isMalformed || (/[a-z]/i.test(firstWord) && /[\p{sc=Cyrillic}\p{sc=Greek}]/u.test(firstWord)))
		return [`the key "${rawKey}" holds unexpected characters. Write "key: value" in ASCII.`, true];
	return [`unknown key "${rawKey}" is ignored.`, false];
}

/** Coerces a hand-written value to the type in the schema of `key`. Returns undefined for a blank value. */
function coerceValue(key: Key, value: unknown): unknown {
	const schema = ROLE_KEYS[key] as { type?: string; enum?: string[] };
	if (value === null) return undefined;
	if (Array.isArray(value) && schema.type !== "string") {
		// YAML splits `[Bash(a, b)]` at the comma.
		const isToolList = /tools$/i.test(key) && value.every((item) => typeof item === "string");
		if (isToolList) return splitList(value.join());
		return value.flatMap((item) => (typeof item === "string" ? splitList(item) : [item]));
	}
	if (key === "thinking" && (value === false || value === "none")) return "off";
	if (key === "description" && typeof value !== "string") return JSON.stringify(value);
	if (typeof value !== "string") return key === "name" && typeof value === "number" ? String(value) : value;
	const text = value.trim();
	if (text === "") return undefined;
	if (schema.enum) return schema.enum.find((word) => normalizeIdentifier(word) === normalizeIdentifier(text)) ?? text;
	if (schema.type === "integer" || schema.type === "number") return /^\d+(\.\d+)?$/.test(text) ? Number(text) : text;
	if (schema.type === "string") return key === "color" ? text.toLowerCase() : text;
	if (key === "tools" && /^(\*|all( tools)?|inherit)$/i.test(text)) return undefined;
	if (key === "tools" && text.toLowerCase() === "none") return [];
	if (schema.type === "array") return splitList(text);
	return BOOLEANS.get(text.toLowerCase()) ?? (schema.type === "boolean" ? text : splitList(text));
}

function splitList(text: string): string[] {
	const entries = text.match(/[^\s,;(]+(\s*\([^)]*\)?)?/g) ?? [];
	return entries.map((entry) => entry.replace(/\s*\(:?\*\)$/, ""));
}

function validateField(key: Key, value: unknown): string | undefined {
	const error = validateValue(ROLE_KEYS[key], value);
	if (error) return error;
	if (key === "color" && !ROLE_COLORS.includes(String(value))) return `should be one of ${ROLE_COLORS.join(", ")}`;
	const tools = /tools$/i.test(key) ? (value as string[]) : [];
	const negated = tools.find((name) => /^"?[!-]|^(except|not?|without|but)$/i.test(name));
	if (negated) return `holds ${negated}, but a list cannot negate. Name the tool plainly in disallowedTools`;
	const scoped = tools.find((name) => name.includes("(") && !hasHarmlessScope(name));
	return scoped ? `holds ${scoped}, a limit within a tool, which cannot be honoured here. Name whole tools` : undefined;
}

/** Returns a validation error, phrased to follow the key's name, or undefined if `value` is valid. */
export function validateValue(schema: TSchema, value: unknown): string | undefined {
	if (Value.Check(schema, value)) return undefined;
	const [error] = Value.Errors(schema, value);
	const allowedValues = (schema as { enum?: string[] }).enum;
	const location = error?.instancePath ? `at ${error.instancePath.slice(1)} ` : "";
	const violation = error?.keyword === "boolean" ? "is not a valid name" : error?.message;
	const rule = allowedValues ? `must be one of ${allowedValues.join(", ")}` : violation;
	return `${location}${rule}, but is ${JSON.stringify(value).slice(0, 80)}`;
}
