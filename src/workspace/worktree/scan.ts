import { chmodSync, readdirSync, type Stats } from "node:fs";
import { type Change, type FileVersion, isSameVersion, MAX_TEXT_BYTES } from "../files/blob-store.ts";
import {
	type BytePath,
	getSignature,
	hasErrorCode,
	isWithin,
	joinPath,
	locatePath,
	readStats,
} from "../files/paths.ts";
import { forEachSliced } from "../files/time-slice.ts";
import { findOwner, openObjectStore } from "../git/repository.ts";
import {
	changesAttributes,
	listInitializedSubmodules,
	omitRestoredFiles,
	omitSparseChanges,
	rebaseOnAncestor,
} from "./checkouts.ts";
import { type ChildRepository, openChildRepositories } from "./child-repository.ts";
import { isDependencyPath } from "./ignored.ts";
import { listWorktree } from "./list-files.ts";
import type { ManifestEntry } from "./state.ts";
import type { StoredWorktree } from "./store.ts";

/** What a new file gets under the usual umasks. */
const DEFAULT_MODES = [0o100644, 0o100664, 0o100755, 0o100775];

/** Compares the worktree with its manifest, and puts both sides of each change in the blob store. */
export async function scanWorktree(worktree: StoredWorktree, signal: AbortSignal) {
	const children = openChildRepositories(worktree, signal);
	const [{ listing }, heads] = await Promise.all([
		listWorktree(worktree, signal),
		Promise.all(children.map((child) => child.readHead())),
	]);
	const { differences, editedPaths } = await compareWithManifest(worktree, listing.files, signal);
	let changes: Change[] = [];
	let leftovers = [...listing.ignored, ...listing.special, ...(await listEditedProvisionedPaths(worktree, signal))];
	for (const [index, child] of children.entries()) {
		let owned = differences.filter(({ path }) => findOwner(worktree.state.repositories, path) === child.source);
		// The parent has no repository for such a submodule, so its files could only be applied as untracked ones.
		for (const { prefix, isEdited } of await listInitializedSubmodules(child, listing.special, owned)) {
			owned = owned.filter(({ path }) => !isWithin(prefix, path));
			leftovers = leftovers.filter((path) => !isWithin(prefix, path) || !listing.special.includes(path));
			// The outer git directory holds the submodule's objects.
			if (isEdited) leftovers.push(prefix, joinPath(child.source.prefix, ".git"));
		}
		changes = changes.concat(await selectEdits(child, heads[index], owned, editedPaths));
	}
	return { changes: changes.sort((first, second) => (first.path < second.path ? -1 : 1)), leftovers, heads, listing };
}

/** Git replaces each file that it writes, so `editedPaths` has those that cannot be the result of a checkout. */
async function compareWithManifest(worktree: StoredWorktree, files: readonly BytePath[], signal: AbortSignal) {
	const { path: root, applied, setupChanges = [] } = worktree.state;
	const entries = new Map((await worktree.readManifest()).files.map((entry) => [entry.path, entry]));
	const appliedVersions = new Map(applied.map(({ path, after }) => [path, after]));
	const setupVersions = new Map(setupChanges.map(({ path, after }) => [path, after]));
	const presentPaths = new Set(files);
	const differences: Change[] = [];
	const editedPaths = new Set(appliedVersions.keys());
	await forEachSliced(new Set([...files, ...entries.keys(), ...appliedVersions.keys()]), signal, async (path) => {
		const entry = entries.get(path);
		const stats = presentPaths.has(path) ? readStats(locatePath(root, path)) : undefined;
		if (stats && getSignature(stats) === entry?.signature) return;
		if (stats?.birthtimeMs && stats.birthtimeMs === entry?.birthtimeMs) editedPaths.add(path);
		const original = entry && { mode: entry.mode, hash: entry.hash, size: entry.size };
		const before = appliedVersions.has(path) ? appliedVersions.get(path) : original;
		const after = stats && restoreMode(await storeFile(worktree, path, stats, signal), stats, entry);
		const isFromSetup = setupVersions.has(path) && isSameVersion(setupVersions.get(path), after);
		if (!isFromSetup && !isSameVersion(before, after)) differences.push({ path, before, after });
	});
	return { differences, editedPaths };
}

/** Removes from the `differences` of one repository what its checkouts caused, and stores the originals of the rest. */
async function selectEdits(
	child: ChildRepository,
	head: string | undefined,
	differences: Change[],
	editedPaths: ReadonlySet<BytePath>,
): Promise<Change[]> {
	const { blobs } = child.worktree;
	const changes = await omitSparseChanges(child, differences);
	const borrowed = changes.flatMap(({ before }) =>
		before && before.size <= MAX_TEXT_BYTES && !blobs.has(before) ? [before.hash] : [],
	);
	if (readStats(child.source.gitDir))
		await blobs.addObjects(openObjectStore(child.source, child.reader.signal), borrowed);
	const { replaced = [], edited = [] } = Object.groupBy(changes, ({ path }) =>
		editedPaths.has(path) ? "edited" : "replaced",
	);
	// With new attributes, a checkout is how a child converts files.
	const unrestored = changesAttributes(changes) ? replaced : await omitRestoredFiles(child, replaced);
	return [...edited, ...(await rebaseOnAncestor(child, head, unrestored))];
}

async function storeFile(
	{ state, blobs }: StoredWorktree,
	path: BytePath,
	stats: Stats,
	signal: AbortSignal,
): Promise<FileVersion> {
	const location = locatePath(state.path, path);
	try {
		return await blobs.addFile(location, stats, signal);
	} catch (error) {
		if (!hasErrorCode(error, "EACCES")) throw error;
		chmodSync(location, stats.mode | 0o400);
		return await blobs.addFile(location, stats, signal).finally(() => chmodSync(location, stats.mode));
	}
}

/** Git and some editors replace a file with one of the default mode. Of that, only the executable bit is a change. */
function restoreMode(version: FileVersion, stats: Stats, entry: ManifestEntry | undefined): FileVersion {
	const isReplaced = entry && stats.birthtimeMs !== entry.birthtimeMs && DEFAULT_MODES.includes(version.mode);
	return isReplaced && ((entry.mode ^ version.mode) & 0o170100) === 0 ? { ...version, mode: entry.mode } : version;
}

/** The files that the child wrote among the included paths and the setup command's output. */
async function listEditedProvisionedPaths({ state }: StoredWorktree, signal: AbortSignal): Promise<BytePath[]> {
	const editedPaths: BytePath[] = [];
	const queue = [...state.provisioned];
	await forEachSliced(queue, signal, ({ path, sinceMs }) => {
		const location = locatePath(state.path, path);
		try {
			const stats = isDependencyPath(path, state.dependencyNames) ? undefined : readStats(location);
			if (stats?.isDirectory())
				for (const name of readdirSync(location, "latin1")) queue.push({ path: joinPath(path, name), sinceMs });
			else if (stats && stats.ctimeMs > sinceMs) editedPaths.push(path);
		} catch (error) {
			if (!hasErrorCode(error, "EACCES")) throw error;
		}
	});
	return editedPaths;
}
