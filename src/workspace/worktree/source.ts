import { hash } from "node:crypto";
import type { Stats } from "node:fs";
import { basename } from "node:path";
import type { Change } from "../files/blob-store.ts";
import type { Listing } from "../files/listing.ts";
import { type BytePath, getSignature, joinPath } from "../files/paths.ts";
import { readAllStats, takeSnapshot } from "../files/snapshot.ts";
import { forEachSliced } from "../files/time-slice.ts";
import { openWorkingTree } from "../git/repository.ts";
import { isDependencyPath, selectIgnoredPaths } from "./ignored.ts";
import { listWorktree } from "./list-files.ts";
import type { CopiedRepository, Manifest } from "./state.ts";
import type { StoredWorktree } from "./store.ts";

/** The tree that a worktree is copied from. */
export interface WorktreeSource extends Pick<Manifest, "includedPaths" | "dependencyPaths" | "ignoredPaths"> {
	readonly root: string;
	readonly listing: Listing;
	readonly files: ReadonlyMap<BytePath, Stats>;
	readonly repositories: readonly CopiedRepository[];
	/** With `base`: the worktree at `root`, whose changes stay uncommitted in the copy. */
	readonly base?: StoredWorktree;
	/** Describes the parent's files as they were listed. */
	getParentFingerprint(): Promise<string | undefined>;
	/** Call it after the copy, so that it covers an edit made meanwhile. */
	listUncommittedPaths(): Promise<BytePath[]>;
}

/** Differs whenever one of `files` is written, or the set of files changes. */
export async function computeFingerprint(files: ReadonlyMap<BytePath, Stats>, signal: AbortSignal): Promise<string> {
	const lines: string[] = [];
	await forEachSliced(files, signal, ([path, stats]) => lines.push(`${path}\0${getSignature(stats)}`));
	return hash("sha1", lines.join("\0"));
}

export async function readCheckout(
	root: string,
	dependencyNames: readonly string[],
	signal: AbortSignal,
): Promise<WorktreeSource> {
	const { listing, files: listedFiles } = await takeSnapshot(root, signal);
	const files = new Map(listedFiles);
	const { repositories, tracked } = listing;
	const getParentFingerprint = () => computeFingerprint(listedFiles, signal);
	// A pattern such as `node_modules/` does not match a link to a shared directory, which must not be copied as a link.
	const linkedDependencies = [...files.keys()].filter(
		(path) => files.get(path)?.isSymbolicLink() && !tracked.has(path) && dependencyNames.includes(basename(path)),
	);
	for (const path of linkedDependencies) files.delete(path);
	const ignoredPaths = [...listing.ignored, ...linkedDependencies];
	const selected = await selectIgnoredPaths(root, repositories, ignoredPaths, dependencyNames, signal);
	const listUncommittedPaths = async () => {
		const lists = repositories.map(async (repository) => {
			if (!repository.head) return [];
			const args = ["diff-index", "--name-only", "--no-renames", "--ignore-submodules", "-z", repository.head, "--"];
			const paths = await openWorkingTree(repository, root, signal).listFields(args);
			return paths.map((path) => joinPath(repository.prefix, path));
		});
		return (await Promise.all(lists)).flat();
	};
	return { root, listing, files, repositories, ignoredPaths, ...selected, getParentFingerprint, listUncommittedPaths };
}

/** `base` must be saved and have its files. */
export async function readBaseWorktree(base: StoredWorktree, signal: AbortSignal): Promise<WorktreeSource> {
	const { path: root, repositories, exports, changes, applied, parentFingerprint } = base.state;
	const { includedPaths, ignoredPaths, uncommittedPaths } = await base.readManifest();
	const { listing, dependencyPaths } = await listWorktree(base, signal);
	const getPath = ({ path }: Change) => path;
	return {
		root,
		listing,
		files: await readAllStats(root, listing.files, signal),
		repositories: repositories.map((repository) => ({
			...repository,
			exportParent: exports.find(({ prefix }) => prefix === repository.prefix)?.tip,
		})),
		includedPaths,
		// The worktree of a child on a machine has none of its own.
		dependencyPaths: [
			...new Set([
				...dependencyPaths,
				...ignoredPaths.filter((path) => isDependencyPath(path, base.state.dependencyNames)),
			]),
		],
		ignoredPaths,
		getParentFingerprint: async () => parentFingerprint,
		base,
		listUncommittedPaths: async () => [...uncommittedPaths, ...changes.map(getPath), ...applied.map(getPath)],
	};
}
