import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { CopiedFile } from "../files/copy-small-file.ts";
import { type BytePath, joinPath, stripPrefix } from "../files/paths.ts";
import { forEachSliced } from "../files/time-slice.ts";
import { GITLINK_MODE, getGitMode, type TreeEntry } from "../git/client.ts";
import { encodeIndex, encodeIndexEntry } from "../git/index-file.ts";
import { findOwner, type Repository } from "../git/repository.ts";
import { excludePaths, openPrivateRepository } from "./private-repository.ts";
import type { StoredWorktree } from "./store.ts";

/** A larger untracked file stays out of the base commit, and so out of the user's repository. */
const MAX_UNTRACKED_BYTES = 1024 * 1024;
const MAX_UNTRACKED_TOTAL_BYTES = 16 * 1024 * 1024;

export interface BaseFiles {
	readonly repositories: readonly Repository[];
	/** The files in the worktree, by path from its root. */
	readonly files: ReadonlyMap<BytePath, CopiedFile>;
	/** Tracked paths that may differ from `head`. Another tracked path without a file is outside the sparse patterns. */
	readonly uncommittedPaths: ReadonlySet<BytePath>;
}

function matchesEntry({ version }: CopiedFile, entry: TreeEntry): boolean {
	return version.hash === entry.objectId && getGitMode(version) === entry.mode;
}

/**
 * Commits the parent's uncommitted work in the private copy of `repository`, and points its HEAD and index there, so that
 * the child's `git stash` or `git reset --hard` keeps that work. Its submodules must have been committed first.
 */
export async function createBaseCommit(
	worktree: StoredWorktree,
	repository: Repository,
	headEntries: ReadonlyMap<BytePath, TreeEntry>,
	{ repositories, files, uncommittedPaths }: BaseFiles,
	signal: AbortSignal,
): Promise<{ baseCommit: string; hiddenPaths: BytePath[] }> {
	const { prefix, head, objectFormat } = repository;
	const git = openPrivateRepository(repository, worktree.state.path, signal);
	const nestedPaths = new Set(
		repositories
			.filter((nested) => findOwner(repositories, nested.prefix) === repository)
			.map((nested) => stripPrefix(prefix, nested.prefix)),
	);
	const entries: Buffer[] = [];
	const removedPaths: BytePath[] = [];
	const stagedPaths: BytePath[] = [];
	await forEachSliced(headEntries, signal, ([path, entry]) => {
		const file = files.get(joinPath(prefix, path));
		const isGitlink = entry.mode === GITLINK_MODE && !file;
		const isUncommitted = uncommittedPaths.has(joinPath(prefix, path)) && !(file && matchesEntry(file, entry));
		if (isGitlink && nestedPaths.delete(path)) stagedPaths.push(path);
		else if (isUncommitted) (file ? stagedPaths : removedPaths).push(path);
		const skipsWorktree = !file && !isGitlink && !isUncommitted;
		entries.push(encodeIndexEntry({ ...entry, path, stats: isUncommitted ? undefined : file?.stats, skipsWorktree }));
	});
	writeFileSync(join(git.cwd, ".git/index"), encodeIndex(entries, objectFormat));

	const excludedPaths = [...nestedPaths];
	const untracked = files
		.entries()
		.filter(([path]) => !headEntries.has(stripPrefix(prefix, path)) && findOwner(repositories, path) === repository);
	let totalBytes = 0;
	for (const [path, { version }] of [...untracked].sort(
		([, first], [, second]) => first.version.size - second.version.size,
	)) {
		totalBytes += version.size;
		const isSmall = version.size <= MAX_UNTRACKED_BYTES && totalBytes <= MAX_UNTRACKED_TOTAL_BYTES;
		(isSmall ? stagedPaths : excludedPaths).push(stripPrefix(prefix, path));
	}
	excludePaths(git, excludedPaths);

	let baseCommit = head;
	if (!baseCommit || removedPaths.length + stagedPaths.length > 0) {
		await git.removePaths(removedPaths);
		await git.stagePaths(stagedPaths);
		baseCommit = await git.commitIndex(head, "Uncommitted work, as the subagent found it");
	}
	if (baseCommit !== head) {
		// The pack also holds objects that the user has only staged, which `git gc` may prune from their repository.
		const input = `${baseCommit}\n${head ? `^${head}\n` : ""}`;
		await git.execute(["pack-objects", "--revs", "-q", join(worktree.objectDirectory, "pack/pack")], { input });
	}
	writeFileSync(join(git.cwd, ".git/HEAD"), `${baseCommit}\n`);
	return { baseCommit, hiddenPaths: excludedPaths.map((path) => joinPath(prefix, path)) };
}
