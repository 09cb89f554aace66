import { chmodSync, constants, lstatSync, mkdirSync, renameSync, type Stats, symlinkSync, utimesSync } from "node:fs";
import { copyFile, cp } from "node:fs/promises";
import { dirname } from "node:path";
import { runProcess } from "../subprocess.ts";
import { describeContent, describeFile, MAX_BUFFERED_BYTES, readContent } from "./blob-store.ts";
import { type CopiedFile, copySmallFile } from "./copy-small-file.ts";
import { hasErrorCode, type Location } from "./paths.ts";

/** Copies a file or link with its mode and modification time, and hashes the copy. */
export async function copyAndDescribe(
	source: Location,
	sourceStats: Stats,
	destination: Location,
	signal: AbortSignal,
): Promise<CopiedFile> {
	const { mode, size, mtimeMs } = sourceStats;
	if (sourceStats.isSymbolicLink()) {
		const target = readContent(source, sourceStats);
		symlinkSync(target, destination);
		return { version: describeContent(target, mode), stats: lstatSync(destination) };
	}
	if (size <= MAX_BUFFERED_BYTES) return copySmallFile(source, destination, mode, mtimeMs);
	await copyFile(source, destination, constants.COPYFILE_FICLONE);
	chmodSync(destination, mode);
	utimesSync(destination, mtimeMs / 1000, mtimeMs / 1000);
	const stats = lstatSync(destination);
	return { version: await describeFile(destination, stats, signal), stats };
}

/** Copies a file or a directory tree to `destination`, which must not exist. It clones where it can, and never links. */
export async function copyRecursively(source: string, destination: string, signal: AbortSignal): Promise<void> {
	mkdirSync(dirname(destination), { recursive: true });
	const stats = lstatSync(source);
	if (stats.isFile() || stats.isSymbolicLink()) await copyAndDescribe(source, stats, destination, signal);
	else if (process.platform === "win32")
		await cp(source, destination, { recursive: true, preserveTimestamps: true, verbatimSymlinks: true });
	else {
		// GNU cp clones by default since coreutils 9. On macOS -c does, and older releases then fail across volumes.
		const copy = (flags: string, from: string) => runProcess("cp", ["cp", flags, from, destination], { signal });
		if (process.platform !== "darwin") await copy("-RPp", source);
		else await copy("-RPpc", source).catch(() => copy("-RPpf", `${source}/.`));
	}
}

/** Renames `source`. Across file systems it is copied instead, and the caller deletes it. */
export async function movePath(source: Location, destination: Location, signal: AbortSignal): Promise<void> {
	try {
		renameSync(source, destination);
	} catch (error) {
		if (!hasErrorCode(error, "EXDEV", "EACCES")) throw error;
		await copyRecursively(String(source), String(destination), signal);
	}
}
