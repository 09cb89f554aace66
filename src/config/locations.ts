import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join, relative, resolve, sep } from "node:path";
import { CONFIG_DIR_NAME, getAgentDir } from "@earendil-works/pi-coding-agent";
import { findRepositoryRoot, isPathInside, resolveRealPath } from "../lib/paths.ts";

export type ConfigScope = "global" | "project";

export function getBaseDirectory(scope: ConfigScope, cwd: string): string {
	return scope === "global" ? getAgentDir() : join(cwd, CONFIG_DIR_NAME);
}

export function getSettingsPath(scope: ConfigScope, cwd: string): string {
	return join(getBaseDirectory(scope, cwd), "subagent.json");
}

/** Where new role files go. */
export function getWritableRoleDirectory(scope: ConfigScope, cwd: string): string {
	return join(getBaseDirectory(scope, cwd), "agents");
}

/** `directory` is the project directory. Lowest precedence first. */
export function getRoleDirectories(scope: ConfigScope, directory: string): string[] {
	const root = scope === "global" ? homedir() : directory;
	const shared = [join(root, ".claude", "agents"), join(root, CONFIG_DIR_NAME, "subagents")];
	if (scope === "global") return [...shared, getWritableRoleDirectory(scope, directory)];
	// In the home directory, `shared` belongs to the global scope and requires no trust.
	const isHome = resolve(directory) === resolve(homedir());
	return [join(root, ".agents", "agents"), ...(isHome ? [] : shared), getWritableRoleDirectory(scope, directory)];
}

/** Each directory from the repository root down to `cwd`. A repository that contains the home directory is no project. */
export function listProjectDirectories(cwd: string): string[] {
	const root = findRepositoryRoot(cwd);
	if (root === undefined || isPathInside(root, homedir())) return [cwd];
	const segments = relative(root, resolveRealPath(cwd)).split(sep).filter(Boolean);
	return [...segments.map((_, index) => join(root, ...segments.slice(0, index))), cwd];
}

/** The role directories and the settings file of one project directory, whether or not they exist. */
export function listProjectConfigPaths(directory: string): string[] {
	return [...getRoleDirectories("project", directory), getSettingsPath("project", directory)];
}

export function hasProjectConfig(cwd: string): boolean {
	return listProjectDirectories(cwd).flatMap(listProjectConfigPaths).some(existsSync);
}
