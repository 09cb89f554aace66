// Reads the settings of the packages that this one replaces. Their files are never written.
import { homedir } from "node:os";
import { join } from "node:path";
import { CONFIG_DIR_NAME } from "@earendil-works/pi-coding-agent";
import { isRecord } from "../lib/objects.ts";
import { resolveUserPath } from "../lib/paths.ts";
import { overlaySettings, SETTINGS_KEYS, type SettingsFile } from "../policy/settings.ts";
import { type ConfigScope, getBaseDirectory } from "./locations.ts";
import { validateValue } from "./role-fields.ts";
import { type ParsedSettings, type ReportDiagnostic, readAgents, readSettingsFile } from "./settings-file.ts";
import { readText } from "./text-file.ts";

export interface SettingsLayer extends ParsedSettings {
	readonly file: string;
	readonly scope: ConfigScope;
}

const SHARED_KEYS = [
	"defaultModel",
	"defaultThinking",
	"defaultMaxTurns",
	"defaultTimeoutMs",
	"maxConcurrent",
	"env",
] as const;
const IMPORTED_KEYS = new Map<string, keyof typeof SETTINGS_KEYS>([
	...SHARED_KEYS.map((key) => [key, key] as const),
	["agentScanDirs", "roleDirectories"],
	["modelScope", "allowedModels"],
]);
/** The keys for which other packages write `false`, `0` or `""` to mean "not set". */
const CLEARABLE_KEY = /^(default)?(model|fallbackModels|maxTurns|timeoutMs)$|^defaultThinking$/i;

/** The files of one scope that hold settings, lowest precedence first. `directory` is the project directory. */
export function readImportedSettings(scope: ConfigScope, directory: string): SettingsLayer[] {
	const isGlobal = scope === "global";
	const base = getBaseDirectory(scope, directory);
	const getRoot = (variable: string, defaultRoot: string) =>
		resolveUserPath("", (isGlobal && process.env[variable]) || defaultRoot);
	const earlierFile = join(
		getRoot("PI_CONFIG_DIR", join(homedir(), CONFIG_DIR_NAME)),
		"byte-pi-subagent",
		"config.json",
	);
	const piFile = join(base, "settings.json");
	const files = [
		...(isGlobal ? [earlierFile] : []),
		join(base, "subagents.json"),
		...(hasSubagentSection(piFile) ? [piFile] : []),
		join(getRoot("PI_PKG_CFG_DIR", join(base, "pi-pkg-cfg")), "pi-subagent", "settings.json"),
	];
	const readPiSections = (raw: Record<string, unknown>, report: ReportDiagnostic) =>
		["subagents", "subagent"].map((key) => readSection(raw[key], [key], report)).reduce(overlaySettings);
	const readWholeFile = (raw: unknown, report: ReportDiagnostic) => readSection(raw, [], report);
	return files
		.map((file) => ({ ...readSettingsFile(file, file === piFile ? readPiSections : readWholeFile), file, scope }))
		.filter(({ values, error, warnings }) => error || warnings.length > 0 || Object.keys(values).length > 0);
}

/** An error elsewhere in Pi's settings is for Pi to report. */
function hasSubagentSection(file: string): boolean {
	try {
		return /"subagents?"\s*:/.test(readText(file) ?? "");
	} catch {
		return false;
	}
}

function readSection(section: unknown, path: string[], report: ReportDiagnostic): SettingsFile {
	let values: SettingsFile = {};
	for (const [rawKey, rawValue] of Object.entries(omitClearedValues(section) ?? {})) {
		const keyPath = [...path, rawKey];
		const key = IMPORTED_KEYS.get(rawKey);
		if (rawKey === "agents" || rawKey === "agentOverrides") {
			const roles = isRecord(rawValue) && Object.entries(rawValue);
			const agents = roles && Object.fromEntries(roles.map(([name, raw]) => [name, omitClearedValues(raw) ?? raw]));
			values = overlaySettings(values, { agents: readAgents(agents || rawValue, keyPath, report) });
		} else if (key) {
			const value = key === "allowedModels" ? getEnforcedModels(rawValue, keyPath, report) : rawValue;
			const error = value !== undefined && validateValue(SETTINGS_KEYS[key], value);
			if (error) report(keyPath, `"${rawKey}" ${error}.`);
			else if (value !== undefined) Object.assign(values, { [key]: value });
		} else report(keyPath, `"${rawKey}" of another subagent package is ignored.`, false);
	}
	return values;
}

function omitClearedValues(raw: unknown): Record<string, unknown> | undefined {
	const isCleared = ([key, value]: [string, unknown]) => value === null || (!value && CLEARABLE_KEY.test(key));
	return isRecord(raw) ? Object.fromEntries(Object.entries(raw).filter((entry) => !isCleared(entry))) : undefined;
}

function getEnforcedModels(modelScope: unknown, path: string[], report: ReportDiagnostic): unknown {
	if (!isRecord(modelScope) || modelScope.enforce !== true) return undefined;
	for (const role of Object.keys(modelScope.agents ?? {})) {
		const message = "a model scope for one role cannot be honoured here. Use allowedModels instead.";
		report([...path, "agents", role], message, true, role.toLowerCase());
	}
	return modelScope.allow;
}

/** Maps each key, or `agents.<role>.<key>`, to the imported file that sets it, unless one of `ownLayers` does. */
export function mapImportedSources(imported: SettingsLayer[], ownLayers: SettingsLayer[]): Map<string, string> {
	const listKeys = ({ values: { agents = {}, ...values } }: SettingsLayer) => [
		...Object.keys(values),
		...Object.entries(agents).flatMap(([role, fields]) => Object.keys(fields).map((key) => `agents.${role}.${key}`)),
	];
	const sources = new Map(imported.flatMap((layer) => listKeys(layer).map((key) => [key, layer.file])));
	for (const key of ownLayers.flatMap(listKeys)) sources.delete(key);
	return sources;
}
