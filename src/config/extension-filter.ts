import { basename, dirname, parse, sep } from "node:path";
import type { Extension } from "@earendil-works/pi-coding-agent";
import { resolveUserPath } from "../lib/paths.ts";
import { globToRegExp } from "../lib/strings.ts";

/** Every name by which `excludeExtensions` can refer to an extension. */
function listNames({ path, sourceInfo: { source, origin, baseDir } }: Extension): string[] {
	const { name, base } = parse(path.replace(/^builtin:|^<inline:(.*)>$/, "$1"));
	const fileNames = name === "index" ? [basename(dirname(path))] : [name, base];
	const packageName = source.replace(/^npm:/, "").replace(/(?<=.)@[^/]*$/, "");
	const isPackage = origin === "package" && baseDir !== undefined;
	return [path, ...fileNames, ...(isPackage ? [source, packageName, basename(baseDir)] : [])];
}

/** `patterns` holds names, `*` patterns, and paths relative to `cwd`. */
export function isExcluded(extension: Extension, patterns: readonly string[], cwd: string): boolean {
	return patterns.some((pattern) => {
		const isUnderPath = /[/\\]/.test(pattern) && (extension.path + sep).startsWith(resolveUserPath(cwd, pattern) + sep);
		return isUnderPath || listNames(extension).some((name) => globToRegExp(pattern).test(name));
	});
}
