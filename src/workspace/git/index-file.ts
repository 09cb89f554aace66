import { hash } from "node:crypto";
import type { FileStats } from "../files/copy-small-file.ts";
import type { BytePath } from "../files/paths.ts";
import type { TreeEntry } from "./client.ts";

const EXTENDED_FLAG = 0x4000;
const SKIP_WORKTREE_FLAG = 0x4000;
const MAX_NAME_LENGTH = 0xfff;

export interface IndexEntry extends TreeEntry {
	readonly path: BytePath;
	/** Marks the file as unmodified for as long as it has these stats. */
	readonly stats?: FileStats;
	readonly skipsWorktree: boolean;
}

/**
 * Encodes one entry of a version 3 index (gitformat-index(5)). No git command records stats without running the clean
 * filter on the file, and without stats `git reset --hard` rewrites every file through the filters.
 */
export function encodeIndexEntry({ path, mode, objectId, stats, skipsWorktree }: IndexEntry): Buffer {
	const flagsOffset = 40 + objectId.length / 2;
	const pathOffset = flagsOffset + (skipsWorktree ? 4 : 2);
	const entry = Buffer.allocUnsafe((pathOffset + path.length + 8) & ~7).fill(0);
	if (stats) {
		const fields = [...splitTime(stats.ctimeMs), ...splitTime(stats.mtimeMs), stats.dev, stats.ino, 0];
		for (const [index, value] of [...fields, stats.uid, stats.gid, stats.size].entries())
			entry.writeUInt32BE(value >>> 0, index * 4);
	}
	entry.writeUInt32BE(mode, 24);
	entry.write(objectId, 40, "hex");
	entry.writeUInt16BE(Math.min(path.length, MAX_NAME_LENGTH) | (skipsWorktree ? EXTENDED_FLAG : 0), flagsOffset);
	if (skipsWorktree) entry.writeUInt16BE(SKIP_WORKTREE_FLAG, flagsOffset + 2);
	entry.write(path, pathOffset, "latin1");
	return entry;
}

/** Git compares nanoseconds only when built with USE_NSEC, and then falls back to the content. */
const splitTime = (timeMs: number) => [Math.floor(timeMs / 1000), Math.floor((timeMs % 1000) * 1e6)];

/** `entries` must be sorted by path. */
export function encodeIndex(entries: readonly Buffer[], objectFormat: string): Buffer {
	const header = Buffer.from("DIRC\0\0\0\x03\0\0\0\0", "latin1");
	header.writeUInt32BE(entries.length, 8);
	const body = Buffer.concat([header, ...entries]);
	return Buffer.concat([body, hash(objectFormat, body, "buffer")]);
}
