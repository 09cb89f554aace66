import { existsSync, readFileSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { type ExtensionAPI, getPackageDir } from "@earendil-works/pi-coding-agent";
import { isPathInside } from "../lib/paths.ts";
import { getExtensionRunner } from "./live-extensions.ts";

export type ExtensionFlags = readonly [name: string, value: string | boolean][];

/** Pi's standalone binary has no script, only a virtual path. */
const isStandaloneBinary = () => /\$bunfs|~BUN/.test(process.argv[1] ?? "");

/** False in an SDK host. */
export function isPiCommandLine(): boolean {
	const script = process.argv[1] ?? "";
	return (
		isStandaloneBinary() || (existsSync(script) && isPathInside(realpathSync(getPackageDir()), realpathSync(script)))
	);
}

/** The arguments with which Pi loads the extensions at `paths`, and no other resources. */
export function formatExtensionArgs(paths: readonly string[]): string[] {
	return [
		...["--no-extensions", "--no-skills", "--no-prompt-templates", "--no-themes", "--no-context-files"],
		...paths.flatMap((path) => ["-e", path]),
	];
}

/**
 * Sets `flags` as if they were on this Pi's command line, where every user of the machine could read a key in one.
 * Call it while the first extension loads.
 */
export function applyExtensionFlags(pi: ExtensionAPI, flags: ExtensionFlags): void {
	// Pi sets flags after all extensions have loaded, so one that needs its flag earlier parses `process.argv`.
	process.argv.push(
		...flags.flatMap(([name, value]) => (typeof value === "string" ? [`--${name}`, value] : `--${name}`)),
	);
	pi.on("session_start", () => {
		for (const [name, value] of flags) getExtensionRunner(pi).setFlagValue(name, value);
	});
}

/** The arguments with which `process.execPath` starts Pi. `process.argv[1]` may be an SDK host's own script. */
export function getPiScriptArgs(): string[] {
	if (isStandaloneBinary()) return [];
	const { bin } = JSON.parse(readFileSync(join(getPackageDir(), "package.json"), "utf8"));
	return Object.values<string>(bin)
		.slice(0, 1)
		.map((script) => join(getPackageDir(), script));
}
