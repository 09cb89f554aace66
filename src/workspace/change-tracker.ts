import type { Stats } from "node:fs";
import { tmpdir } from "node:os";
import { deserialize, serialize } from "node:v8";
import { createTemporaryDirectory } from "../lib/directories.ts";
import type { FileChange } from "../runs/changes.ts";
import {
	BlobStore,
	type Change,
	type FileVersion,
	isSymlink,
	MAX_BUFFERED_BYTES,
	readContent,
} from "./files/blob-store.ts";
import { summarizeFiles } from "./files/diff.ts";
import {
	type BytePath,
	getSignature,
	isWithinAny,
	joinPath,
	locatePath,
	readStats,
	stripPrefix,
} from "./files/paths.ts";
import { listTouchedPaths, type Snapshot, takeSnapshot } from "./files/snapshot.ts";
import { forEachSliced } from "./files/time-slice.ts";
import { findOwner, openWorkingTree } from "./git/repository.ts";

/** The most content of modified and untracked files that is held in memory to count changed lines. */
const MAX_RETAINED_BYTES = 16 * 1024 * 1024;

/** Smudge filters only refine the line counts, so they must not delay a result. */
const FILTER_TIMEOUT_MS = 2000;

/** Stands for content that is not read. It differs from any other version, and counts no lines. */
const describeStats = (stats: Stats): FileVersion => ({
	mode: stats.mode,
	size: stats.size,
	hash: getSignature(stats),
});

function tryReadContent(root: string, path: BytePath, stats: Stats): Buffer | undefined {
	try {
		return stats.size <= MAX_BUFFERED_BYTES ? readContent(locatePath(root, path), stats) : undefined;
	} catch {
		return undefined; // An unreadable file is still listed, by its stats.
	}
}

/** A checkout at one time, with the content of the files that git cannot supply. */
export interface Baseline {
	readonly snapshot: Snapshot;
	readonly contents: ReadonlyMap<BytePath, Buffer>;
}

/** Keeps only the fields of `Stats` that `listChanges` reads from a baseline. */
export function serializeBaseline({ snapshot, contents }: Baseline): Buffer {
	const pickFields = ({ ino, size, mode, mtimeMs, ctimeMs }: Stats) => ({ ino, size, mode, mtimeMs, ctimeMs });
	const files = new Map(snapshot.files.entries().map(([path, stats]) => [path, pickFields(stats)]));
	return serialize({ snapshot: { ...snapshot, files }, contents });
}

export function deserializeBaseline(bytes: Buffer): Baseline {
	return deserialize(bytes);
}

/** Records the checkout at `root` without writing anything. */
export async function createBaseline(root: string, signal: AbortSignal): Promise<Baseline> {
	const snapshot = await takeSnapshot(root, signal);
	const modifiedPaths = new Set<BytePath>();
	for (const repository of snapshot.listing.repositories) {
		const git = openWorkingTree(repository, root, signal);
		for (const path of await git.listFields(["diff-files", "--name-only", "--ignore-submodules", "-z"]))
			modifiedPaths.add(joinPath(repository.prefix, path));
	}
	const contents = new Map<BytePath, Buffer>();
	let retainedBytes = 0;
	await forEachSliced(snapshot.files, signal, ([path, stats]) => {
		if (modifiedPaths.has(path)) snapshot.listing.tracked.delete(path);
		if (snapshot.listing.tracked.has(path) || retainedBytes > MAX_RETAINED_BYTES) return;
		const content = tryReadContent(root, path, stats);
		if (content) contents.set(path, content);
		retainedBytes += content?.length ?? 0;
	});
	return { snapshot, contents };
}

export async function listChanges(
	root: string,
	{ snapshot: earlier, contents }: Baseline,
	signal: AbortSignal,
): Promise<FileChange[]> {
	const later = await takeSnapshot(root, signal);
	const paths = await listTouchedPaths(earlier, later, signal);
	if (paths.length === 0) return [];
	await using directory = await createTemporaryDirectory(tmpdir());
	const blobs = new BlobStore(directory.path);
	const indexedVersions = await readIndexedVersions(root, earlier, paths, blobs, signal);
	const describe = (stats?: Stats, content?: Buffer) =>
		stats && (content ? blobs.addContent(content, stats.mode) : describeStats(stats));
	const ignoredPaths = new Set(earlier.listing.ignored);
	const changes: Change[] = [];
	await forEachSliced(paths, signal, (path) => {
		const earlierStats = earlier.files.get(path);
		// A file that has only become ignored is not deleted.
		const latest = later.files.get(path) ?? readStats(locatePath(root, path));
		const stats = latest?.isDirectory() ? undefined : latest;
		if (stats && earlierStats && getSignature(stats) === getSignature(earlierStats)) return;
		// Nor is a file that is no longer ignored new.
		if (!earlierStats && isWithinAny(ignoredPaths, path) && (stats?.ctimeMs ?? 0) < earlier.takenAtMs) return;
		const before = indexedVersions.get(path) ?? describe(earlierStats, contents.get(path));
		const after = describe(stats, later.files.has(path) && stats ? tryReadContent(root, path, stats) : undefined);
		if (before?.hash !== after?.hash || earlierStats?.mode !== stats?.mode) changes.push({ path, before, after });
	});
	return await summarizeFiles(blobs, changes, signal);
}

/** Reads the earlier content of unmodified tracked files from git. */
async function readIndexedVersions(
	root: string,
	{ listing, files }: Snapshot,
	paths: readonly BytePath[],
	blobs: BlobStore,
	signal: AbortSignal,
) {
	const versions = new Map<BytePath, FileVersion>();
	const candidates = paths.flatMap((path) => {
		const [stats, entry] = [files.get(path), listing.tracked.get(path)];
		return stats && entry && stats.size <= MAX_BUFFERED_BYTES ? [{ path, stats, entry }] : [];
	});
	for (const [repository, members] of Map.groupBy(candidates, ({ path }) => findOwner(listing.repositories, path))) {
		if (!repository || !readStats(repository.gitDir)) continue;
		const git = openWorkingTree(repository, root, signal);
		const objects = await blobs.addObjects(
			git,
			members.map(({ entry }) => entry.objectId),
		);
		const filter = openWorkingTree(repository, root, AbortSignal.any([signal, AbortSignal.timeout(FILTER_TIMEOUT_MS)]));
		for (const { path, stats, entry } of members) {
			const stored = objects.get(entry.objectId);
			const isFiltered = stored && stored.size !== stats.size && !isSymlink(stats);
			const version = isFiltered
				? await blobs.addCheckedOut(filter, stripPrefix(repository.prefix, path), entry).catch(() => stored)
				: stored;
			if (version) versions.set(path, { ...version, mode: stats.mode });
		}
	}
	return versions;
}
