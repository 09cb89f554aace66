import { lstatSync, readFileSync, type Stats, statSync } from "node:fs";
import { SubagentError } from "../runs/errors.ts";

const MAX_FILE_BYTES = 256 * 1024;
const UTF8 = new TextDecoder("utf-8", { fatal: true });

/** Follows symlinks. Returns undefined if there is no such path, and throws if it is a dangling symlink. */
export function statIfExists(path: string): Stats | undefined {
	const stats = lstatSync(path, { throwIfNoEntry: false });
	return stats?.isSymbolicLink() ? statSync(path) : stats;
}

/** A small text file's content, without its BOM, or undefined when there is no such file. */
export function readText(file: string): string | undefined {
	const stats = statIfExists(file);
	if (!stats) return undefined;
	if (!stats.isFile()) throw new SubagentError("INVALID_CONFIG", "it is not a file");
	if (stats.size > MAX_FILE_BYTES)
		throw new SubagentError("INVALID_CONFIG", `it is over the limit of ${MAX_FILE_BYTES / 1024} KB`);
	const bytes = readFileSync(file);
	try {
		return UTF8.decode(bytes);
	} catch {
		throw new SubagentError("INVALID_CONFIG", "it is not UTF-8 text. Save it as UTF-8");
	}
}

/** Parses another program's JSON file. Returns undefined if it is missing or invalid. */
export function readJsonIfValid(file: string): unknown {
	try {
		return JSON.parse(readText(file) ?? "");
	} catch {
		return undefined;
	}
}
