// Published packages that the benchmarks run beside. They are installed once, into the temporary directory.
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, renameSync } from "node:fs";
import { tmpdir, userInfo } from "node:os";
import { join } from "node:path";
import { logProgress } from "./report.mjs";

const PUBLISHED_EXTENSIONS = [
	["pi-mcp-adapter", "7.0.1"],
	["@gotgenes/pi-permission-system", "20.7.3"],
	["@juicesharp/rpiv-todo", "2.16.0"],
	["@aliou/pi-processes", "0.12.0"],
	["pi-prompt-template-model", "0.12.2"],
];

/** Returns the package's directory. */
export function installNpmPackage(name, version) {
	const spec = `${name}@${version}`;
	const directory = join(tmpdir(), `deputy-bench-${userInfo().uid}-${spec.replace(/\W+/g, "-")}`);
	if (!existsSync(directory)) {
		logProgress(`installing ${spec} into ${directory}`);
		// Install into a staging directory and rename it, so that a partial install is never used.
		const stagingDirectory = mkdtempSync(`${directory}-`);
		const flags = ["--ignore-scripts", "--legacy-peer-deps", "--no-audit", "--no-fund"];
		execFileSync("npm", ["install", spec, "--prefix", stagingDirectory, ...flags], {
			stdio: ["ignore", "ignore", "inherit"],
		});
		renameSync(stagingDirectory, directory);
	}
	return join(directory, "node_modules", name);
}

/** Harness options for a home with five published extensions. The permission extension allows every call. */
export const createExtensionSetup = () => ({
	piSettings: { packages: PUBLISHED_EXTENSIONS.map(([name, version]) => installNpmPackage(name, version)) },
	files: {
		"~/.pi/agent/extensions/pi-permission-system/config.json": { permission: { "*": "allow", bash: { "*": "allow" } } },
	},
});
