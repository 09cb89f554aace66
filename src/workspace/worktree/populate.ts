import { chmodSync, lstatSync, mkdirSync, unlinkSync } from "node:fs";
import { join } from "node:path";
import { getErrorMessage } from "../../lib/errors.ts";
import { type Change, MAX_TEXT_BYTES } from "../files/blob-store.ts";
import { copyAndDescribe, copyRecursively } from "../files/copy.ts";
import type { CopiedFile } from "../files/copy-small-file.ts";
import { copyInParallel } from "../files/parallel-copy.ts";
import {
	type BytePath,
	decodePath,
	getSignature,
	hasErrorCode,
	locatePath,
	readStats,
	stripPrefix,
} from "../files/paths.ts";
import { settleAll } from "../files/settle.ts";
import { forEachSliced } from "../files/time-slice.ts";
import { FileTransaction, reverseChange } from "../files/transaction.ts";
import type { TreeEntry } from "../git/client.ts";
import { findOwner, openObjectStore } from "../git/repository.ts";
import { createBaseCommit } from "./base-commit.ts";
import { pinBase } from "./branch.ts";
import { createPrivateRepository, openPrivateRepository } from "./private-repository.ts";
import type { WorktreeSource } from "./source.ts";
import type { CopiedRepository, ManifestEntry } from "./state.ts";
import type { StoredWorktree } from "./store.ts";

type HeadEntries = ReadonlyMap<BytePath, TreeEntry>;

/** Copies `source` into the empty directory of `worktree` and writes its manifest. Returns notes on what is left out. */
export async function populateWorktree(
	worktree: StoredWorktree,
	source: WorktreeSource,
	signal: AbortSignal,
): Promise<string[]> {
	const { path: root } = worktree.state;
	const { repositories, includedPaths, dependencyPaths, ignoredPaths } = source;
	await worktree.update({ repositories }, { fsync: false });
	mkdirSync(join(worktree.objectDirectory, "pack"), { recursive: true });
	const listHead = (repository: CopiedRepository): Promise<HeadEntries> | HeadEntries =>
		repository.head ? openObjectStore(repository, signal).listEntries(repository.head) : new Map();
	await createDirectories(source, root, signal);
	const unreadablePaths = [...source.listing.unreadable];
	const [files, headEntries, refTips, notes, parentFingerprint] = await settleAll([
		copyFiles(source, root, unreadablePaths, signal),
		settleAll(repositories.map(listHead)),
		settleAll(
			repositories.map((repository) => createPrivateRepository(repository, root, worktree.objectDirectory, signal)),
		),
		copyIncludedPaths(source, root, signal),
		source.getParentFingerprint(),
		pinBase(worktree, signal),
	]);
	if (unreadablePaths.length > 0)
		notes.push(`The worktree lacks these unreadable paths: ${unreadablePaths.slice(0, 10).map(decodePath).join(", ")}`);

	const [uncommittedPaths, manifestFiles] = await settleAll([
		source.listUncommittedPaths(),
		storeOriginals(worktree, files, headEntries, signal),
	]);
	const manifest = {
		files: manifestFiles,
		uncommittedPaths,
		refTips: refTips.flat(),
		includedPaths,
		dependencyPaths,
		ignoredPaths,
	};
	const [committed] = await settleAll([
		commitBase(worktree, source, files, headEntries, new Set(uncommittedPaths), signal),
		worktree.writeManifest(manifest),
	]);
	const sinceMs = await worktree.readFileClock();
	const provisioned = includedPaths.map((path) => ({ path, sinceMs }));
	await worktree.update({ repositories: committed, provisioned, parentFingerprint, applied: [] }, { fsync: false });
	return notes;
}

function createDirectories(source: WorktreeSource, root: string, signal: AbortSignal): Promise<void> {
	return forEachSliced(source.listing.directories, signal, (path) => {
		mkdirSync(locatePath(root, path), { recursive: true });
		const mode = readStats(locatePath(source.root, path))?.mode;
		if (mode !== undefined) chmodSync(locatePath(root, path), mode | 0o700);
	});
}

async function copyFiles(source: WorktreeSource, root: string, unreadablePaths: BytePath[], signal: AbortSignal) {
	const files = await copyInParallel(source.root, root, source.files, signal);
	const remaining = source.files.entries().filter(([path]) => !files.has(path));
	await forEachSliced(remaining, signal, async ([path, stats]) => {
		try {
			// A worker may have failed half way through this file.
			if (readStats(locatePath(root, path))) unlinkSync(locatePath(root, path));
			files.set(path, await copyAndDescribe(locatePath(source.root, path), stats, locatePath(root, path), signal));
		} catch (error) {
			if (hasErrorCode(error, "EACCES", "EPERM")) unreadablePaths.push(path);
			else if (readStats(locatePath(source.root, path))) throw error;
		}
	});
	return files;
}

async function copyIncludedPaths(source: WorktreeSource, root: string, signal: AbortSignal): Promise<string[]> {
	const notes: string[] = [];
	await forEachSliced(source.includedPaths.map(decodePath), signal, (path) =>
		copyRecursively(join(source.root, path), join(root, path), signal).catch((error) => {
			if (signal.aborted || /no space left|quota/i.test(getErrorMessage(error))) throw error;
			notes.push(`${path}, which .worktreeinclude lists, is not complete in the worktree: ${getErrorMessage(error)}`);
		}),
	);
	return notes;
}

/** Keeps the original bytes for the three-way merge, unless the pinned `head` has exactly those. */
async function storeOriginals(
	worktree: StoredWorktree,
	files: ReadonlyMap<BytePath, CopiedFile>,
	headEntries: readonly HeadEntries[],
	signal: AbortSignal,
) {
	const { path: root, repositories } = worktree.state;
	const entries: ManifestEntry[] = [];
	await forEachSliced(files, signal, async ([path, { version, stats }]) => {
		entries.push({ path, ...version, signature: getSignature(stats), birthtimeMs: stats.birthtimeMs });
		const owner = findOwner(repositories, path);
		const entry = owner && headEntries[repositories.indexOf(owner)]?.get(stripPrefix(owner.prefix, path));
		if (entry?.objectId !== version.hash && version.size <= MAX_TEXT_BYTES)
			await worktree.blobs.addFile(locatePath(root, path), lstatSync(locatePath(root, path)), signal);
	});
	return entries;
}

/** Creates the base commits, innermost first. The changes of `source.base` are taken out meanwhile, so they stay uncommitted. */
async function commitBase(
	worktree: StoredWorktree,
	{ base, repositories }: WorktreeSource,
	copies: ReadonlyMap<BytePath, CopiedFile>,
	headEntries: readonly HeadEntries[],
	uncommittedPaths: ReadonlySet<BytePath>,
	signal: AbortSignal,
) {
	const { path: root } = worktree.state;
	const { blobs } = base ?? worktree;
	const changes: Change[] = base?.state.changes.filter(({ before }) => !before || blobs.has(before)) ?? [];
	const files = new Map(copies);
	await new FileTransaction(root, changes.map(reverseChange), blobs).commit();
	for (const { path, before } of changes) {
		if (before) files.set(path, { version: before, stats: lstatSync(locatePath(root, path)) });
		else files.delete(path);
	}
	const committed: CopiedRepository[] = [];
	for (const [index, repository] of [...repositories.entries()].reverse()) {
		const baseFiles = { repositories, files, uncommittedPaths };
		const commit = await createBaseCommit(worktree, repository, headEntries[index] ?? new Map(), baseFiles, signal);
		committed.unshift({ ...repository, ...commit });
	}
	await new FileTransaction(root, changes, blobs).commit();
	for (const repository of repositories) {
		const addedPaths = changes
			.filter(({ path, before }) => !before && findOwner(repositories, path) === repository)
			.map(({ path }) => stripPrefix(repository.prefix, path));
		// `git diff` shows a new file only if the index has an entry for it.
		const git = openPrivateRepository(repository, root, signal).withEnvironment({ GIT_LITERAL_PATHSPECS: "1" });
		await git.sendRecords(
			["add", "--intent-to-add", "--force", "--sparse", "--pathspec-from-file=-", "--pathspec-file-nul"],
			addedPaths,
		);
	}
	return committed;
}
