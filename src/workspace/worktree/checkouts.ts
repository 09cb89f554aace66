// Git writes files when a child changes its sparse patterns, restores a file, checks out a commit or initializes a
// submodule. Those are not edits.
import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Change, FileVersion } from "../files/blob-store.ts";
import { type BytePath, getDirectory, isWithin, joinPath, stripPrefix } from "../files/paths.ts";
import { GITLINK_MODE, getGitMode, type TreeEntry } from "../git/client.ts";
import { findOwner } from "../git/repository.ts";
import type { ChildRepository } from "./child-repository.ts";
import { openPrivateRepository } from "./private-repository.ts";

export const changesAttributes = (changes: readonly Change[]) =>
	changes.some(({ path }) => /(^|\/)\.gitattributes$/.test(path));

/** Whether `version` is what a checkout of `entry` at `path` writes. */
async function equalsCheckout(child: ChildRepository, path: BytePath, entry: TreeEntry, version?: FileVersion) {
	if (!version || getGitMode(version) !== entry.mode) return false;
	if (entry.objectId === version.hash) return true;
	return (await child.tryRead(child.worktree.blobs.addCheckedOut(child.reader, path, entry)))?.hash === version.hash;
}

/** Removes from `changes` the files that left the child's sparse patterns, and the unedited ones that entered them. */
export async function omitSparseChanges(child: ChildRepository, changes: Change[]): Promise<Change[]> {
	const isSparse = existsSync(join(child.gitDir, "info/sparse-checkout"));
	if (!isSparse || changes.every(({ before, after }) => before && after)) return changes;
	const [taggedPaths = [], baseEntries] = await Promise.all([
		child.queryIndex(["ls-files", "-t", "-z"]),
		child.reader.listEntries(child.source.baseCommit),
	]);
	const skippedPaths = new Set(taggedPaths.filter((line) => line.startsWith("S ")).map((line) => line.slice(2)));
	// With `base`, the base commit still has the files that the other child deleted.
	const uncommittedPaths = new Set((await child.worktree.readManifest()).uncommittedPaths);
	const isCheckedOut = async ({ path: fullPath, before, after }: Change) => {
		const path = stripPrefix(child.source.prefix, fullPath);
		if (!after) return skippedPaths.has(path);
		const entry = before || uncommittedPaths.has(fullPath) ? undefined : baseEntries.get(path);
		return entry && equalsCheckout(child, path, entry, after);
	};
	const edits: Change[] = [];
	for (const change of changes) if (!(await isCheckedOut(change))) edits.push(change);
	return edits;
}

/**
 * Removes from `changes` the files that the child restored with git. They lack what git never stored, such as a notebook's
 * outputs or CRLF. `changes` are files that have been replaced, and are measured from the manifest.
 */
export async function omitRestoredFiles(child: ChildRepository, changes: Change[]): Promise<Change[]> {
	const { worktree, source } = child;
	const modified = changes.filter(({ before, after }) => before && before.mode === after?.mode);
	if (modified.length === 0) return changes;
	// The index has the stats of a file that git wrote, and not of one that another program converted.
	const dirtyPaths = await child.queryIndex(["diff-files", "--name-only", "--ignore-submodules", "-z"]);
	if (!dirtyPaths) return changes;
	const editedPaths = new Set([
		...dirtyPaths.map((path) => joinPath(source.prefix, path)),
		// With `base`, restoring a file reverts the other child's work.
		...(worktree.state.base ? (await worktree.readManifest()).uncommittedPaths : []),
	]);
	const candidates = modified.filter(({ path }) => !editedPaths.has(path));
	if (candidates.length === 0) return changes;
	const baseEntries = await child.reader.listEntries(source.baseCommit);
	const restored = new Set<Change>();
	for (const change of candidates) {
		const path = stripPrefix(source.prefix, change.path);
		const entry = baseEntries.get(path);
		if (!entry || entry.objectId === change.before?.hash) continue;
		if (await equalsCheckout(child, path, entry, change.after)) restored.add(change);
	}
	return changes.filter((change) => !restored.has(change));
}

/**
 * A child that checks out another commit has not deleted the parent's newer or uncommitted work. So where the base commit
 * differs from the common ancestor, a change is measured from the ancestor's version.
 */
export async function rebaseOnAncestor(child: ChildRepository, head: string | undefined, changes: Change[]) {
	const { worktree, reader, source } = child;
	const { prefix, baseCommit } = source;
	if (!head || !baseCommit || head === baseCommit) return changes;
	const ancestor = await child.tryRead(reader.findMergeBase(baseCommit, head));
	if (!ancestor || ancestor === baseCommit) return changes;
	const differences = await reader.listDifferences(ancestor, baseCommit);
	const ancestorEntries = new Map(differences.map(({ path, before }) => [path, before]));
	const rebased: Change[] = [];
	for (const change of changes) {
		const path = stripPrefix(prefix, change.path);
		const entry = ancestorEntries.get(path);
		const before =
			entry && entry.mode !== GITLINK_MODE ? await worktree.blobs.addCheckedOut(reader, path, entry) : undefined;
		if (!ancestorEntries.has(path)) rebased.push(change);
		else if (before?.hash !== change.after?.hash) rebased.push({ ...change, before });
	}
	return rebased;
}

/**
 * The submodules of `child` that the child initialized and the parent has not. `specialPaths` has the `.git` entry of each.
 * `isEdited` says whether the files of one differ from the commit that the base commit records.
 */
export async function listInitializedSubmodules(
	child: ChildRepository,
	specialPaths: readonly BytePath[],
	changes: readonly Change[],
) {
	const { worktree, reader, source } = child;
	const { path: root, repositories } = worktree.state;
	const prefixes = specialPaths
		.filter((path) => path.endsWith("/.git"))
		.map(getDirectory)
		.filter((prefix) => findOwner(repositories, prefix) === source);
	const baseEntries = prefixes.length > 0 ? await child.tryRead(reader.listEntries(source.baseCommit)) : undefined;
	const submodules: { prefix: BytePath; isEdited: boolean }[] = [];
	for (const prefix of prefixes) {
		const gitlink = baseEntries?.get(stripPrefix(source.prefix, prefix));
		if (gitlink?.mode !== GITLINK_MODE) continue;
		const git = openPrivateRepository({ ...source, prefix }, root, reader.signal);
		const entries = await child.tryRead(git.listEntries(gitlink.objectId));
		const files = changes.filter(({ path }) => isWithin(prefix, path));
		const isEdited =
			files.length !== entries?.size ||
			files.some(({ path, after }) => entries.get(stripPrefix(prefix, path))?.objectId !== after?.hash);
		submodules.push({ prefix, isEdited });
	}
	return submodules;
}
