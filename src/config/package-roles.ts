import { join, resolve } from "node:path";
import { DefaultPackageManager, getAgentDir, parseArgs, SettingsManager } from "@earendil-works/pi-coding-agent";
import type { RoleDirectory } from "./role-index.ts";
import { readJsonIfValid } from "./text-file.ts";

interface PackageManifest {
	readonly pi?: { readonly subagents?: { readonly agents?: unknown } };
	readonly "pi-subagents"?: { readonly agents?: unknown };
}

/** The role directories that installed packages, and those given with `-e`, declare in package.json. */
export function listPackageRoleDirectories(
	cwd: string,
	{ hasPackages, projectTrusted }: { hasPackages: boolean; projectTrusted: boolean },
): RoleDirectory[] {
	const agentDir = getAgentDir();
	const settingsManager = hasPackages
		? SettingsManager.create(cwd, agentDir, { projectTrusted })
		: SettingsManager.inMemory();
	const packageManager = new DefaultPackageManager({ cwd, agentDir, settingsManager });
	const installed = packageManager.listConfiguredPackages();
	const { extensions = [] } = parseArgs(process.argv.slice(2));
	// Pi installs these in its "temporary" scope, which the method's type omits.
	const given = extensions.map((source) => ({
		installedPath: packageManager.getInstalledPath(source, "temporary" as "user"),
		scope: "user",
	}));
	return [...installed, ...given].flatMap(({ installedPath, scope }) => {
		if (!installedPath) return [];
		const manifest = readJsonIfValid(join(installedPath, "package.json")) as PackageManifest | undefined;
		return [manifest?.pi?.subagents?.agents, manifest?.["pi-subagents"]?.agents]
			.flat()
			.filter((path) => typeof path === "string")
			.map((path) => ({
				path: resolve(installedPath, path),
				scope: scope === "project" ? "project" : "package",
				isRequired: true,
			}));
	});
}
