import { homedir } from "node:os";
import { join, sep } from "node:path";
import { isDirectory, isPathInside, resolveUserPath } from "../lib/paths.ts";
import { DIALECTS } from "../policy/dialects.ts";
import type { Config } from "../policy/roles.ts";
import { listProjectDirectories } from "./locations.ts";
import { readJsonIfValid } from "./text-file.ts";

/** A plugin has one installation in version 1 of the file, and a list of them in version 2. */
type InstalledPlugins = { plugins?: Record<string, { installPath?: unknown } | null> };

/** Names other products' agent directories that exist but are not read, with the setting that adds them. */
export function suggestRoleDirectories(cwd: string, config: Config): string[] {
	const { roleDirectories: configured = [] } = config.settings;
	const usedPaths = [config.roleDirectories ?? [], ...(config.untrustedPaths?.values() ?? [])].flat();
	const isUnused = (path: string) => isDirectory(path) && !usedPaths.some((used) => isPathInside(used, path));
	const bases = listProjectDirectories(cwd);
	const candidates = [...DIALECTS, { product: "Claude Code plugins", directories: listPluginDirectories() }];
	const found = candidates.flatMap(({ product, directories = [] }) => {
		const entries = directories.filter((entry) => bases.some((base) => isUnused(resolveUserPath(base, entry))));
		return entries.length > 0 ? [{ product, entries }] : [];
	});
	if (found.length === 0) return [];
	const products = found.map(({ product }) => product).join(", ");
	const setting = JSON.stringify([...new Set([...configured, ...found.flatMap(({ entries }) => entries)])]);
	return [`Found agent files of ${products}. To use them, put this in subagent.json: "roleDirectories": ${setting}`];
}

function listPluginDirectories(): string[] {
	const file = join(process.env.CLAUDE_CONFIG_DIR || join(homedir(), ".claude"), "plugins", "installed_plugins.json");
	return Object.values((readJsonIfValid(file) as InstalledPlugins | undefined)?.plugins ?? {})
		.flat()
		.flatMap((plugin) => (typeof plugin?.installPath === "string" ? [join(plugin.installPath, "agents")] : []))
		.map((path) => (path.startsWith(homedir() + sep) ? `~${path.slice(homedir().length)}` : path));
}
