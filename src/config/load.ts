import { existsSync } from "node:fs";
import { isAbsolute, join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { getAgentDir } from "@earendil-works/pi-coding-agent";
import { parse } from "jsonc-parser";
import { getErrorMessage } from "../lib/errors.ts";
import { resolveUserPath } from "../lib/paths.ts";
import type { Config } from "../policy/roles.ts";
import { clampRoleCosts, mergeSettings, overlaySettings } from "../policy/settings.ts";
import { mapImportedSources, readImportedSettings, type SettingsLayer } from "./imported-settings.ts";
import {
	type ConfigScope,
	getRoleDirectories,
	getSettingsPath,
	listProjectConfigPaths,
	listProjectDirectories,
} from "./locations.ts";
import type { RoleDirectory, RoleIndex } from "./role-index.ts";
import { readSettingsFile } from "./settings-file.ts";
import { readText } from "./text-file.ts";

const BUILT_IN_ROLES = fileURLToPath(new URL("../../agents", import.meta.url));

interface LoadOptions {
	readonly cwd: string;
	readonly index: RoleIndex;
	readonly packageDirectories: readonly RoleDirectory[];
	isTrusted(directory: string): boolean;
}

/** Reads settings and roles from disk. Never throws: errors and warnings are part of the result. */
export function loadConfig({ cwd, index, packageDirectories, isTrusted }: LoadOptions): Config {
	const readOwnSettings = (scope: ConfigScope, directory: string): SettingsLayer => {
		const file = getSettingsPath(scope, directory);
		return { ...readSettingsFile(file), file, scope };
	};
	const user = readOwnSettings("global", cwd);
	const imported = readImportedSettings("global", cwd);
	const projects: SettingsLayer[] = [];
	const trustedDirectories: string[] = [];
	const untrustedPaths = new Map<string, string[]>();
	const projectDirectories = listProjectDirectories(cwd);
	for (const directory of projectDirectories) {
		const directoryImports = readImportedSettings("project", directory);
		const configuredPaths = listConfiguredDirectories([...imported, user, ...projects], [directory]);
		const paths = [
			...listProjectConfigPaths(directory),
			...directoryImports.map(({ file }) => file),
			...configuredPaths.filter(({ base }) => base).map(({ path }) => path),
		].filter(existsSync);
		if (paths.length === 0) continue;
		if (!isTrusted(directory)) {
			untrustedPaths.set(directory, paths);
			continue;
		}
		trustedDirectories.push(directory);
		imported.push(...directoryImports);
		projects.push(readOwnSettings("project", directory));
	}

	const layers = [...imported, user, ...projects];
	const warnings = layers.flatMap((layer) => layer.warnings);
	for (const { file, values } of projects)
		for (const key of ["judge", "machines"] as const)
			if (values[key]) warnings.push(`${file}: a project cannot set "${key}".`);
	const configuredDirectories = listConfiguredDirectories(layers, projectDirectories).filter(
		({ base, path }) => !base || trustedDirectories.includes(base) || (existsSync(path) && isTrusted(base)),
	);
	const directories: RoleDirectory[] = [
		{ path: BUILT_IN_ROLES, scope: "built-in" },
		...[...packageDirectories, ...configuredDirectories].map((directory) => ({ ...directory, isAdded: true })),
		...getRoleDirectories("global", cwd).map((path) => ({ path, scope: "user" as const })),
		...trustedDirectories
			.flatMap((directory) => getRoleDirectories("project", directory))
			.map((path) => ({ path, scope: "project" as const })),
	];
	// A project's imported files rank below the user's own, but can only tighten the user's limits.
	const importedValues = imported.map(({ scope, values }) => {
		const { allowedModels: _, ...otherValues } = values;
		return scope === "project" ? clampRoleCosts(otherValues, user.values.defaultMaxCost) : values;
	});
	const importedModelLimits = imported
		.filter(({ scope }) => scope === "project")
		.map(({ values: { allowedModels } }) => ({ allowedModels }));
	const userValues = [...importedValues, user.values].reduce(overlaySettings);
	return {
		settings: mergeSettings(userValues, ...importedModelLimits, ...projects.map(({ values }) => values)),
		...index.scan(directories, warnings),
		roleDirectories: directories.map(({ path }) => path),
		router: readRouter(warnings),
		error: layers.find(({ error }) => error)?.error,
		warnings,
		untrustedPaths,
		untrustedWarning: describeUntrustedPaths(cwd, untrustedPaths),
		importedSources: mapImportedSources(imported, [user, ...projects]),
		importedRoleErrors: new Map(imported.flatMap(({ roleErrors = [] }) => [...roleErrors])),
	};
}

/** The `roleDirectories` of all `layers`. A relative entry is resolved against each of `projectDirectories`, its `base`. */
function listConfiguredDirectories(layers: readonly SettingsLayer[], projectDirectories: readonly string[]) {
	return layers.flatMap(({ scope, values: { roleDirectories = [] } }) =>
		roleDirectories.flatMap((entry) => {
			const isRelative = !isAbsolute(entry) && !/^~($|[/\\])/.test(entry);
			return (isRelative ? projectDirectories : [""]).map((base) => ({
				path: resolveUserPath(base, entry),
				scope: isRelative || scope === "project" ? ("project" as const) : ("user" as const),
				base,
				isRequired: !isRelative,
			}));
		}),
	);
}

function describeUntrustedPaths(cwd: string, pathsByDirectory: ReadonlyMap<string, string[]>): string | undefined {
	const [outermostDirectory] = pathsByDirectory.keys();
	if (outermostDirectory === undefined) return undefined;
	const paths = [...pathsByDirectory.values()].flat().map((path) => relative(cwd, path));
	const command = outermostDirectory === cwd ? "/trust" : `/trust in ${outermostDirectory},`;
	return `The project is not trusted, so these were left out: ${paths.join(", ")}. Use ${command} or --approve.`;
}

function readRouter(warnings: string[]): string[] {
	const file = join(getAgentDir(), "router.json");
	try {
		const router = parse(readText(file) ?? "{}");
		const tiers = router?.tiers ?? router;
		const entries = ["frontier", "mid", "base"].flatMap((tier) => tiers?.[tier] ?? []);
		return entries.map((entry) => entry?.model ?? entry).filter((spec) => typeof spec === "string");
	} catch (error) {
		warnings.push(`${file} cannot be read: ${getErrorMessage(error)}.`);
		return [];
	}
}
