import { chmodSync, lchownSync, mkdirSync, readdirSync, renameSync, rmdirSync, unlinkSync } from "node:fs";
import { type BlobStore, type Change, describeFile, isSameVersion } from "./blob-store.ts";
import {
	type BytePath,
	decodePath,
	findBlockingAncestor,
	getDirectory,
	getSignature,
	joinPath,
	listAncestors,
	locatePath,
	readFileStats,
	readStats,
} from "./paths.ts";
import { forEachSliced } from "./time-slice.ts";

/** The checkout's lock admits one transaction at a time, so one name serves, and recovery can find the file. */
const TEMPORARY_NAME = ".pi-deputy-apply.tmp";

export const reverseChange = ({ path, before, after }: Change): Change => ({ path, before: after, after: before });

/** A target no longer holds the content that the plan was computed from. */
export class ConcurrentEditError extends Error {
	readonly path: BytePath;

	constructor(path: BytePath) {
		super(`${decodePath(path)} was saved while the changes were being applied.`);
		this.path = path;
	}
}

/** Replaces files under `root` one atomic rename at a time. `commit` and `rollBack` can be repeated after a crash. */
export class FileTransaction {
	readonly #root: string;
	readonly #blobs: BlobStore;
	readonly #writes: readonly Change[];

	constructor(root: string, writes: readonly Change[], blobs: BlobStore) {
		this.#root = root;
		this.#blobs = blobs;
		// Deletions go first: they clear the way for file/directory swaps and case-only renames.
		this.#writes = writes.toSorted((first, second) => Number(!!first.after) - Number(!!second.after));
	}

	/** Performs the writes from `startIndex` strictly. An earlier target that has been edited since is left alone. */
	async commit(startIndex = 0): Promise<void> {
		const keptDirectories = listDirectories(this.#writes);
		await forEachSliced(this.#writes.entries(), undefined, async ([index, write]) => {
			if (!(await this.#replaceFile(write, keptDirectories)) && index >= startIndex)
				throw new ConcurrentEditError(write.path);
		});
	}

	/** Continues an interrupted `commit`. Writes are ordered, so all before the last visible one have been made. */
	async resume(): Promise<void> {
		let startIndex = 0;
		await forEachSliced(this.#writes.entries(), undefined, async ([index, { path, after }]) => {
			this.#removeTemporaryFile(path);
			if (isSameVersion((await this.#readTarget(path)).version, after)) startIndex = index + 1;
		});
		await this.commit(startIndex);
	}

	/** Restores each target that still holds what `commit` wrote. */
	async rollBack(): Promise<void> {
		const reversed = this.#writes.toReversed().map(reverseChange);
		const keptDirectories = listDirectories(reversed);
		await forEachSliced(reversed, undefined, (write) => this.#replaceFile(write, keptDirectories));
	}

	async #readTarget(path: BytePath) {
		const stats = readFileStats(this.#root, path);
		return { stats, version: stats && (await describeFile(locatePath(this.#root, path), stats)) };
	}

	/** Returns false, and changes nothing, if the target holds neither `before` nor `after`. */
	async #replaceFile({ path, before, after }: Change, keptDirectories: ReadonlySet<BytePath>): Promise<boolean> {
		const target = locatePath(this.#root, path);
		const { stats, version } = await this.#readTarget(path);
		if (isSameVersion(version, after)) return true;
		if (!isSameVersion(version, before) || findBlockingAncestor(this.#root, path)) return false;
		const isUnchanged = () => {
			const latest = readFileStats(this.#root, path);
			return (latest && getSignature(latest)) === (stats && getSignature(stats));
		};
		using _access = this.#makeWritable(path);
		if (!after) {
			if (!isUnchanged()) return false;
			unlinkSync(target);
			this.#pruneDirectories(path, keptDirectories);
			return true;
		}
		const temporary = locatePath(this.#root, joinPath(getDirectory(path), TEMPORARY_NAME));
		try {
			mkdirSync(locatePath(this.#root, getDirectory(path)), { recursive: true });
			await this.#blobs.writeVersion(after, temporary);
			if (stats && process.getuid?.() === 0 && stats.uid !== 0) lchownSync(temporary, stats.uid, stats.gid);
			// No await from here to the rename.
			if (!isUnchanged()) return false;
			if (readStats(target)?.isDirectory()) this.#removeEmptyTree(path);
			renameSync(temporary, target);
			return true;
		} finally {
			this.#removeTemporaryFile(path);
		}
	}

	#removeTemporaryFile(path: BytePath): void {
		const temporaryPath = joinPath(getDirectory(path), TEMPORARY_NAME);
		if (readFileStats(this.#root, temporaryPath)) unlinkSync(locatePath(this.#root, temporaryPath));
	}

	/** Gives the owner write access to the innermost existing directory above `path`, until the result is disposed. */
	#makeWritable(path: BytePath): Disposable | undefined {
		const locations = ["", ...listAncestors(path)].map((directory) => locatePath(this.#root, directory));
		const location = locations.findLast((candidate) => readStats(candidate));
		const stats = location && readStats(location);
		if (!stats || stats.mode & 0o200) return undefined;
		chmodSync(location, stats.mode | 0o200);
		// A deletion may have pruned the directory.
		return { [Symbol.dispose]: () => void (readStats(location) && chmodSync(location, stats.mode)) };
	}

	/** Throws at the first entry that is not a directory. */
	#removeEmptyTree(directory: BytePath): void {
		const location = locatePath(this.#root, directory);
		for (const entry of readdirSync(location, { withFileTypes: true, encoding: "latin1" }))
			if (entry.isDirectory()) this.#removeEmptyTree(joinPath(directory, entry.name));
		rmdirSync(location);
	}

	/** Removes the directories that a deletion left empty, as git does, but never Pi's working directory. */
	#pruneDirectories(path: BytePath, keptDirectories: ReadonlySet<BytePath>): void {
		try {
			for (const directory of listAncestors(path).reverse()) {
				if (keptDirectories.has(directory) || `${this.#root}/${decodePath(directory)}` === process.cwd()) return;
				rmdirSync(locatePath(this.#root, directory));
			}
		} catch {
			// The directory is not empty.
		}
	}
}

/** The directories that hold the files that `writes` create or replace. */
export function listDirectories(writes: readonly Change[]): Set<BytePath> {
	return new Set(writes.flatMap(({ path, after }) => (after ? listAncestors(path) : [])));
}
