import { createHash, randomUUID } from "node:crypto";
import {
	chmodSync,
	constants,
	createReadStream,
	mkdirSync,
	readFileSync,
	readlinkSync,
	renameSync,
	rmSync,
	type Stats,
	symlinkSync,
	writeFileSync,
} from "node:fs";
import { copyFile } from "node:fs/promises";
import { join } from "node:path";
import type { Git, TreeEntry } from "../git/client.ts";
import { type BytePath, decodePath, getDirectory, type Location, locatePath, readStats } from "./paths.ts";
import { forEachSliced } from "./time-slice.ts";

/** Larger files are streamed or cloned, not read synchronously. */
export const MAX_BUFFERED_BYTES = 1024 * 1024;
/** Larger files are neither merged nor diffed, so their original content is not kept. */
export const MAX_TEXT_BYTES = 16 * 1024 * 1024;

/** The exact content and mode of a regular file or symbolic link. */
export interface FileVersion {
	/** `st_mode`: the file type and permission bits. */
	readonly mode: number;
	/** The SHA-1 blob id that git gives these bytes when no filter applies. */
	readonly hash: string;
	readonly size: number;
}

/** A missing side means that no file is at `path`. */
export interface Change {
	readonly path: BytePath;
	readonly before?: FileVersion;
	readonly after?: FileVersion;
}

export const isSymlink = ({ mode }: { mode: number }) => (mode & constants.S_IFMT) === constants.S_IFLNK;
export const isSameVersion = (first?: FileVersion, second?: FileVersion) =>
	first?.hash === second?.hash && first?.mode === second?.mode;

/** Keeps only the last change of each path. */
export const keepLatestChanges = (changes: readonly Change[]) => [
	...new Map(changes.map((change) => [change.path, change])).values(),
];

const startHash = (size: number) => createHash("sha1").update(`blob ${size}\0`);

export function describeContent(content: Buffer, mode: number): FileVersion {
	// The permission bits of a link differ between systems and mean nothing.
	const normalizedMode = isSymlink({ mode }) ? constants.S_IFLNK : mode;
	return { mode: normalizedMode, hash: startHash(content.length).update(content).digest("hex"), size: content.length };
}

/** The bytes of a file, or the target of a link. */
export function readContent(location: Location, stats: Stats): Buffer {
	return stats.isSymbolicLink() ? readlinkSync(location, "buffer") : readFileSync(location);
}

export async function describeFile(location: Location, stats: Stats, signal?: AbortSignal): Promise<FileVersion> {
	if (stats.size <= MAX_BUFFERED_BYTES) return describeContent(readContent(location, stats), stats.mode);
	const hash = startHash(stats.size);
	for await (const chunk of createReadStream(location, { signal, highWaterMark: MAX_BUFFERED_BYTES }))
		hash.update(chunk);
	return { mode: stats.mode, hash: hash.digest("hex"), size: stats.size };
}

/** Unfiltered file contents, one plain file for each hash. It is outside the repository: they may be decrypted secrets. */
export class BlobStore {
	readonly directory: string;

	constructor(directory: string) {
		this.directory = directory;
	}

	locate({ hash }: FileVersion): string {
		return join(this.directory, hash);
	}

	/** False also for a blob that a crash or a full disk truncated. */
	has(version: FileVersion): boolean {
		return readStats(this.locate(version))?.size === version.size;
	}

	read(version: FileVersion): Buffer {
		return readFileSync(this.locate(version));
	}

	addContent(content: Buffer, mode: number): FileVersion {
		const version = describeContent(content, mode);
		if (!this.has(version)) writeFileSync(this.locate(version), content, { mode: 0o600 });
		return version;
	}

	async addFile(location: Location, stats: Stats, signal?: AbortSignal): Promise<FileVersion> {
		if (stats.size <= MAX_BUFFERED_BYTES) return this.addContent(readContent(location, stats), stats.mode);
		// The copy is hashed, since the original may change in between.
		const copy = join(this.directory, randomUUID());
		try {
			await copyFile(location, copy, constants.COPYFILE_FICLONE);
			const version = await describeFile(copy, readStats(copy) ?? stats, signal);
			renameSync(copy, this.locate(version));
			return { ...version, mode: stats.mode };
		} finally {
			rmSync(copy, { force: true });
		}
	}

	/** Copies blobs from git's object store as they are. The result has no key for one that is missing there. */
	async addObjects(git: Git, objectIds: readonly string[]): Promise<Map<string, FileVersion>> {
		const versions = new Map<string, FileVersion>();
		if (objectIds.length === 0) return versions;
		const { stdout } = await git.execute(["cat-file", "--batch"], { input: `${objectIds.join("\n")}\n` });
		let offset = 0;
		await forEachSliced(objectIds, git.signal, (objectId) => {
			const contentOffset = stdout.indexOf("\n", offset) + 1;
			const size = Number(stdout.toString("latin1", offset, contentOffset).split(" ")[2]);
			offset = Number.isNaN(size) ? contentOffset : contentOffset + size + 1;
			if (size >= 0) versions.set(objectId, this.addContent(stdout.subarray(contentOffset, offset - 1), 0));
		});
		return versions;
	}

	/** Adds what a checkout of `entry` at `path` would write. */
	async addCheckedOut(git: Git, path: BytePath, entry: TreeEntry): Promise<FileVersion> {
		const options = isSymlink(entry) ? ["blob"] : ["--filters", `--path=${decodePath(path)}`];
		return this.addContent((await git.execute(["cat-file", ...options, entry.objectId])).stdout, entry.mode);
	}

	/** Creates the file at `location`, where nothing may exist. */
	async writeVersion(version: FileVersion, location: Location): Promise<void> {
		if (!this.has(version)) throw new Error(`The saved content ${this.locate(version)} is missing or truncated.`);
		if (isSymlink(version)) return symlinkSync(this.read(version), location);
		if (version.size <= MAX_BUFFERED_BYTES) writeFileSync(location, this.read(version), { flag: "wx", mode: 0o600 });
		else await copyFile(this.locate(version), location, constants.COPYFILE_EXCL | constants.COPYFILE_FICLONE);
		chmodSync(location, version.mode & 0o7777);
	}

	/** Writes one side of `changes` as a tree under `root`, which holds none of their paths yet. */
	writeSide(changes: readonly Change[], side: "before" | "after", root: string, signal: AbortSignal): Promise<void> {
		mkdirSync(root, { recursive: true, mode: 0o700 });
		return forEachSliced(changes, signal, ({ path, [side]: version }) => {
			if (!version) return;
			mkdirSync(locatePath(root, getDirectory(path)), { recursive: true });
			return this.writeVersion(version, locatePath(root, path));
		});
	}
}
