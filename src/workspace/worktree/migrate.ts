// Release 0.1.0 kept work in a linked git worktree and on its branch, with the base commit in the journal. The same
// import recovers work from its branch when the worktree's state has been deleted.
import { existsSync, mkdirSync } from "node:fs";
import { basename, join } from "node:path";
import type { Worktree } from "../../runs/changes.ts";
import {
	type BlobStore,
	type Change,
	type FileVersion,
	isSymlink,
	MAX_TEXT_BYTES,
	readContent,
} from "../files/blob-store.ts";
import { movePath } from "../files/copy.ts";
import { summarizeFiles } from "../files/diff.ts";
import { addWithAncestors, listTree } from "../files/listing.ts";
import { type BytePath, locatePath, readStats } from "../files/paths.ts";
import { removeTrees } from "../files/remove.ts";
import { ALLOW_NO_MATCH, GITLINK_MODE, Git, type TreeEntry } from "../git/client.ts";
import { inspectRepository, openWorkingTree } from "../git/repository.ts";
import { getArchivePath } from "./archive.ts";
import { listArchivedTips, moveBranch } from "./branch.ts";
import type { WorktreeDescriptor } from "./state.ts";
import type { StoredWorktree, WorktreeStore } from "./store.ts";

const getAdminDirectory = ({ commonDir, path }: Worktree) => join(commonDir, "worktrees", basename(path));

/** Without the marker the checkout was incomplete, and missing files are not the child's deletions. */
const hasLinkedWorktree = (record: Worktree) =>
	existsSync(join(getAdminDirectory(record), "pi-deputy-ready")) && existsSync(record.path);

/** Creates the state of a worktree that has none. Returns undefined if it left no work. The caller holds its lock. */
export async function migrateWorktree(
	store: WorktreeStore,
	record: Worktree,
	descriptor: WorktreeDescriptor,
	signal: AbortSignal,
): Promise<StoredWorktree | undefined> {
	const repository = await inspectRepository(record.repository, "", signal);
	const git = openWorkingTree(repository, record.repository, signal);
	const branchTip = await git.resolveRevision(`refs/heads/${record.branch}`);
	const linked = hasLinkedWorktree(record)
		? await commitLinkedWorktree(record, branchTip ?? record.tip ?? record.base, signal)
		: undefined;
	const tip = linked?.tip ?? branchTip;
	const base = linked?.base ?? record.base;
	if (!tip || !base) {
		if (existsSync(getAdminDirectory(record)))
			await removeTrees([record.path, getAdminDirectory(record)], store.trashDirectory);
		return undefined;
	}
	// A branch that the user has checked out or committed to outlives its apply.
	const archivedTips = await Promise.all([
		listArchivedTips(git, record.branch, "applied"),
		listArchivedTips(git, record.branch, "discarded"),
	]);
	if (!linked && archivedTips.flat().some((archivedTip) => archivedTip === tip || archivedTip === record.tip))
		return undefined;

	const blobs = store.getBlobStore(descriptor.name);
	mkdirSync(blobs.directory, { recursive: true, mode: 0o700 });
	const changes = await readChanges(git, blobs, base, tip, linked && record.path);
	const hasBranch = changes.length > 0 || branchTip !== undefined;
	const branch = hasBranch ? await moveBranch(git, record.branch, tip, branchTip) : record.branch;
	const migratedArchive = (linked?.hasLeftovers ?? existsSync(record.path)) ? getArchivePath(store, branch) : undefined;
	if (migratedArchive) await movePath(record.path, migratedArchive, signal);
	await removeTrees([getAdminDirectory(record), record.path], store.trashDirectory);
	return store.create(
		{ ...descriptor, branch },
		{
			isSaved: true,
			repositories: [{ ...repository, baseCommit: base }],
			exports: hasBranch ? [{ prefix: "", gitDir: repository.gitDir, branch, tip }] : [],
			exportKey: tip,
			changes,
			files: await summarizeFiles(blobs, changes, signal),
			migratedArchive,
		},
	);
}

/** Commits the files of a linked worktree, as release 0.1.0 did at the end of a run. */
async function commitLinkedWorktree(record: Worktree, savedTip: string, signal: AbortSignal) {
	const git = new Git(record.path, signal, { GIT_DIR: getAdminDirectory(record), GIT_WORK_TREE: record.path });
	const knownPaths = new Set<BytePath>();
	for (const path of (await git.listEntries(record.base)).keys()) addWithAncestors(knownPaths, path);
	const openScope = (directory: BytePath) => (directory === "" ? { git, knownPaths } : undefined);
	const listing = await listTree(record.path, { openScope, repairsPermissions: true }, signal);
	await git.run(["add", "--update", "--sparse"]);
	await git.stagePaths(listing.files);

	const head = await git.resolveRevision("HEAD");
	const isAncestor = async (ancestor?: string, commit?: string) =>
		ancestor && commit && (await git.findMergeBase(ancestor, commit)) === ancestor;
	const continuesSavedTip = await isAncestor(savedTip, head);
	const tip = await git.commitIndex(continuesSavedTip ? head : savedTip, "Work of a subagent");
	// After a conflict the child merged the commit `conflict`, which is the base once no marker is left.
	const hasMerged =
		(await isAncestor(record.conflict, head)) ||
		(record.conflict && record.conflict === (await git.resolveRevision("MERGE_HEAD")));
	const isResolved =
		hasMerged && (await git.run(["grep", "-l", "-F", `>>>>>>> ${record.conflict}`, tip], ALLOW_NO_MATCH)) === "";
	const ancestor = head && !continuesSavedTip ? await git.findMergeBase(record.base, head) : undefined;
	const base = (isResolved ? record.conflict : ancestor) ?? record.base;
	return { base, tip, hasLeftovers: listing.ignored.length + listing.special.length > 0 };
}

/** Converts the difference between two commits to the bytes that a checkout has, or that `directory` holds. */
async function readChanges(
	git: Git,
	blobs: BlobStore,
	base: string,
	tip: string,
	directory: string | undefined,
): Promise<Change[]> {
	const readFile = (root: string, path: BytePath) => {
		const stats = readStats(locatePath(root, path));
		return stats?.isFile() && stats.size <= MAX_TEXT_BYTES ? readContent(locatePath(root, path), stats) : undefined;
	};
	const checkOut = (path: BytePath, entry?: TreeEntry) =>
		entry && entry.mode !== GITLINK_MODE ? blobs.addCheckedOut(git, path, entry) : undefined;
	const changes: Change[] = [];
	for (const { path, ...entries } of await git.listDifferences(base, tip)) {
		const content = directory && entries.after && readFile(directory, path);
		const before = await checkOut(path, entries.before);
		const after =
			content && entries.after ? blobs.addContent(content, entries.after.mode) : await checkOut(path, entries.after);
		// Under `text=auto` the commits have LF where the user's file has CRLF.
		const current = readFile(git.cwd, path)?.toString("latin1") ?? "";
		const hasOnlyCrlf = current.includes("\r\n") && !/\0|(?<!\r)\n/.test(current);
		const needsCrlf = before && !isSymlink(before) && hasOnlyCrlf && !blobs.read(before).includes("\r\n");
		const toCrlf = (version?: FileVersion) =>
			version && needsCrlf
				? blobs.addContent(
						Buffer.from(blobs.read(version).toString("latin1").replace(/\r?\n/g, "\r\n"), "latin1"),
						version.mode,
					)
				: version;
		if (before || after) changes.push({ path, before: toCrlf(before), after: toCrlf(after) });
	}
	return changes;
}
