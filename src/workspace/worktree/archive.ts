import { cpSync, mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { listNames } from "../../lib/directories.ts";
import type { Archive } from "../../runs/changes.ts";
import type { Change } from "../files/blob-store.ts";
import { movePath } from "../files/copy.ts";
import { decodePath, getDirectory, joinPath, locatePath, readStats } from "../files/paths.ts";
import { removeTrees } from "../files/remove.ts";
import { forEachSliced } from "../files/time-slice.ts";
import { type ArchiveReason, archiveBranches, unpinBase } from "./branch.ts";
import { getExpiryMarkerPath, type WorktreeLocations } from "./locations.ts";
import type { StoredWorktree } from "./store.ts";

/** In an archive, holds the parent's version of each of `state.deletedFiles`. */
const DELETED_DIRECTORY = "subagent-deleted";

export function getArchivePath({ archiveDirectory }: WorktreeLocations, branch: string): string {
	mkdirSync(archiveDirectory, { recursive: true, mode: 0o700 });
	return join(archiveDirectory, `${basename(branch)}-${Date.now().toString(36)}`);
}

/** Moves what no branch holds out of a saved worktree, and adds the `after` side of `savedFiles`. */
export async function archiveFiles(
	worktree: StoredWorktree,
	savedFiles: readonly Change[],
	signal: AbortSignal,
): Promise<string | undefined> {
	const { path: root, branch, leftovers, repositories } = worktree.state;
	const written = savedFiles.filter(({ after }) => after && worktree.blobs.has(after));
	const movedPaths = leftovers.filter((path) => worktree.hasFiles && readStats(locatePath(root, path)));
	if (written.length + movedPaths.length === 0) return undefined;
	const directory = getArchivePath(worktree.store, branch);
	await worktree.blobs.writeSide(written, "after", directory, signal);
	for (const { prefix } of repositories)
		if (movedPaths.includes(joinPath(prefix, ".git")))
			copyBaseObjects(worktree, join(root, decodePath(prefix), ".git"));
	await forEachSliced(movedPaths, signal, async (path) => {
		mkdirSync(locatePath(directory, getDirectory(path)), { recursive: true });
		await movePath(locatePath(root, path), locatePath(directory, path), signal);
	});
	return directory;
}

/** Makes the private repository at `gitDir` independent of `objectDirectory`, which is deleted with the worktree's state. */
function copyBaseObjects({ objectDirectory }: StoredWorktree, gitDir: string): void {
	const alternatesFile = join(gitDir, "objects/info/alternates");
	// The child may have replaced the repository.
	if (!readStats(alternatesFile)) return;
	cpSync(join(objectDirectory, "pack"), join(gitDir, "objects/pack"), { recursive: true, force: false });
	writeFileSync(alternatesFile, readFileSync(alternatesFile, "utf8").replace(`${objectDirectory}\n`, ""));
}

/** Archives what a saved worktree holds, and only then deletes its directory and state. */
export async function removeWorktree(
	worktree: StoredWorktree,
	reason: ArchiveReason,
	signal: AbortSignal,
): Promise<Archive> {
	const ref = await archiveBranches(worktree, reason, signal);
	await unpinBase(worktree, signal);
	const { changes, deletedFiles = [] } = worktree.state;
	const originals = new Map(deletedFiles.map(({ path, before }) => [joinPath(DELETED_DIRECTORY, path), before]));
	const savedFiles = [
		...(reason === "discarded" ? changes : []),
		...originals.entries().map(([path, after]) => ({ path, after })),
	];
	// From here on an abort would leave files in a directory that no result names.
	const directory = await archiveFiles(worktree, savedFiles, new AbortController().signal);
	await worktree.update({ isPopulated: false }, { fsync: false }).catch(() => {});
	const { path } = worktree.state;
	const paths = [path, getExpiryMarkerPath(path), worktree.stagingDirectory, worktree.directory];
	await removeTrees(
		paths.filter((candidate) => candidate !== undefined),
		worktree.store.trashDirectory,
	);
	return { ref, directory: directory ?? worktree.state.migratedArchive };
}

/** Deletes all but the `keepCount` newest archive directories. */
export async function pruneArchives(
	{ archiveDirectory, trashDirectory }: WorktreeLocations,
	keepCount: number,
): Promise<void> {
	const paths = listNames(archiveDirectory).map((name) => join(archiveDirectory, name));
	const getTime = (path: string) => statSync(path, { throwIfNoEntry: false })?.ctimeMs ?? 0;
	await removeTrees(paths.sort((first, second) => getTime(second) - getTime(first)).slice(keepCount), trashDirectory);
}
