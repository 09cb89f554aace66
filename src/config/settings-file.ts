import {
	findNodeAtLocation,
	getNodeValue,
	type Node,
	type ParseError,
	parseTree,
	printParseErrorCode,
} from "jsonc-parser";
import type { TSchema } from "typebox";
import { getErrorMessage } from "../lib/errors.ts";
import { findTypoCorrection } from "../lib/fuzzy-match.ts";
import { isRecord } from "../lib/objects.ts";
import { KEY_BINDINGS, SETTINGS_KEYS, type SettingsFile } from "../policy/settings.ts";
import { findRoleKey, readRoleFields, validateValue } from "./role-fields.ts";
import { readText } from "./text-file.ts";

export interface ParsedSettings {
	readonly values: SettingsFile;
	readonly error?: string;
	readonly warnings: readonly string[];
	/** For another package's file: the errors that refuse only one role, by its name. */
	readonly roleErrors?: ReadonlyMap<string, string>;
}

type Json = Record<string, unknown>;
/** With `role`, a fatal diagnostic in the file of another package refuses only that role. */
export type ReportDiagnostic = (path: string[], message: string, fatal?: boolean, role?: string) => void;
/** Extracts settings from the parsed content of a file. */
export type SettingsReader = (raw: Json, report: ReportDiagnostic) => SettingsFile;

const settingsCache = new Map<string, { text: string; settings: ParsedSettings }>();

/** `readImported` is for the file of another package. */
export function readSettingsFile(file: string, readImported?: SettingsReader): ParsedSettings {
	try {
		const text = readText(file) ?? "";
		const cached = settingsCache.get(file);
		const settings = cached?.text === text ? cached.settings : parseSettings(file, text, readImported);
		settingsCache.set(file, { text, settings });
		return settings;
	} catch (error) {
		return { values: {}, error: `${file} cannot be read: ${getErrorMessage(error)}.`, warnings: [] };
	}
}

export function parseSettings(file: string, text: string, readImported?: SettingsReader): ParsedSettings {
	const formatLocation = (offset: number) => {
		const lines = text.slice(0, offset).split(/\r\n?|\n/);
		return `${file}:${lines.length}:${(lines.at(-1)?.length ?? 0) + 1}`;
	};
	const parseErrors: ParseError[] = [];
	const tree = parseTree(text, parseErrors, { allowTrailingComma: true, allowEmptyContent: true });
	const [error] = parseErrors;
	if (error) {
		const reason = printParseErrorCode(error.error).replace(/(?<=.)[A-Z]/g, " $&");
		return {
			values: {},
			error: `${formatLocation(error.offset)}  not valid JSON: ${reason.toLowerCase()}.`,
			warnings: [],
		};
	}
	if (!tree) return { values: {}, warnings: [] };
	if (tree.type !== "object")
		return { values: {}, error: `${formatLocation(0)}  settings must be one { } object.`, warnings: [] };
	const errors: string[] = [];
	const warnings: string[] = [];
	const roleErrors = new Map<string, string>();
	const report: ReportDiagnostic = (path, message, fatal = true, role = undefined) => {
		const offset = findNodeAtLocation(tree, path)?.parent?.offset ?? 0;
		const located = `${formatLocation(offset)}  ${message}`;
		if (fatal && readImported && role) roleErrors.getOrInsert(role, located);
		else (fatal ? errors : warnings).push(located);
	};
	if (readImported) return { values: readImported(getNodeValue(tree), report), error: errors[0], warnings, roleErrors };
	for (const duplicate of findDuplicateKeys(tree))
		errors.push(`${formatLocation(duplicate.offset)}  "${duplicate.value}" is set twice. Keep one.`);
	const { $schema: _, agents, ...rest } = getNodeValue(tree) as Json;
	const values = { ...readKeys(rest, SETTINGS_KEYS, [], report), agents: readAgents(agents ?? {}, ["agents"], report) };
	if (isRecord(rest.keys)) readKeys(rest.keys, KEY_BINDINGS, ["keys"], report);
	return { values, error: errors[0], warnings };
}

/** Finds duplicate keys, because the later one would silently override the earlier, which may be a limit. */
function findDuplicateKeys(node: Node): Node[] {
	const children = node.children ?? [];
	const keys = node.type === "object" ? children.flatMap((property) => property.children?.[0] ?? []) : [];
	const seen = new Set<string>();
	const isEnv = node.parent?.children?.[0]?.value === "env";
	return [
		...keys.filter((key) => seen.size === seen.add(isEnv ? key.value : key.value.toLowerCase()).size),
		...children.flatMap(findDuplicateKeys),
	];
}

function readKeys(raw: Json, schemas: Record<string, TSchema>, path: string[], report: ReportDiagnostic): Json {
	const values: Json = {};
	for (const [key, value] of Object.entries(raw)) {
		const schema = Object.hasOwn(schemas, key) ? schemas[key] : undefined;
		if (schema) {
			const error = value === null ? undefined : validateValue(schema, value);
			if (error) report([...path, key], `"${key}" ${error}.`);
			else if (value !== null) values[key] = value;
			continue;
		}
		const known = Object.keys(schemas);
		const suggestion =
			findTypoCorrection(key, known) ??
			findTypoCorrection(`default${key}`, known) ??
			findTypoCorrection(key.split(".")[0] ?? "", known);
		if (suggestion) report([...path, key], `unknown key "${key}". Did you mean "${suggestion}"?`);
		else report([...path, key], `unknown key "${key}" is ignored.`, false);
	}
	return values;
}

export function readAgents(agents: unknown, path: string[], report: ReportDiagnostic): SettingsFile["agents"] {
	const key = path.join(".");
	if (!isRecord(agents)) report(path, `"${key}" must be an object that maps role names to their keys.`);
	const entries = Object.entries(isRecord(agents) ? agents : {}).map(([role, raw]) => {
		const name = role.toLowerCase();
		if (!isRecord(raw)) report([...path, role], `"${key}.${role}" must be an object, such as { "model": "sonnet" }.`);
		const { fields, diagnostics } = readRoleFields(isRecord(raw) ? raw : {});
		for (const { key: field, message, fatal } of diagnostics) report([...path, role, field], message, fatal, name);
		const { disallowedTools, ...otherFields } = fields;
		const isImplied =
			disallowedTools && !Object.keys(Object(raw)).some((field) => findRoleKey(field) === "disallowedTools");
		return [name, isImplied ? { ...otherFields, impliedDisallowedTools: disallowedTools } : fields] as const;
	});
	return Object.fromEntries(entries);
}
