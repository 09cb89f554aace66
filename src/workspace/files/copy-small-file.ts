import type { Stats } from "node:fs";
import type { FileVersion } from "./blob-store.ts";
import type { Location } from "./paths.ts";

/** The fields of `Stats`, without the methods, which cannot cross to another thread. */
export type FileStats = Pick<
	Stats,
	"dev" | "ino" | "mode" | "uid" | "gid" | "size" | "mtimeMs" | "ctimeMs" | "birthtimeMs"
>;

export interface CopiedFile {
	/** Describes the copy, whatever happened to the source meanwhile. */
	readonly version: FileVersion;
	readonly stats: FileStats;
}

/**
 * Copies a regular file with its mode and modification time, and hashes the bytes that it wrote.
 * Worker threads run this function's source text, so it must not refer to anything outside itself.
 */
export function copySmallFile(source: Location, destination: Location, mode: number, mtimeMs: number): CopiedFile {
	const fs = process.getBuiltinModule("node:fs");
	const content = fs.readFileSync(source);
	const blob = Buffer.concat([Buffer.from(`blob ${content.length}\0`), content]);
	const version = { mode, hash: process.getBuiltinModule("node:crypto").hash("sha1", blob), size: content.length };
	const descriptor = fs.openSync(destination, "wx", mode);
	try {
		fs.writeFileSync(descriptor, content);
		fs.futimesSync(descriptor, mtimeMs / 1000, mtimeMs / 1000);
		const stats = fs.fstatSync(descriptor);
		if (stats.mode === mode) return { version, stats };
		// The umask has removed some bits.
		fs.fchmodSync(descriptor, mode);
		return { version, stats: fs.fstatSync(descriptor) };
	} finally {
		fs.closeSync(descriptor);
	}
}
