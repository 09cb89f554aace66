// After a failed apply, the next run starts from the parent's newer files with the child's work merged in. The merge is
// ours and not `git merge`, which would pass every merged file through the filters.
import type { Conflict } from "../../runs/changes.ts";
import { type Change, MAX_TEXT_BYTES } from "../files/blob-store.ts";
import { PARENT_LABEL, planMerge } from "../files/merge.ts";
import { isWithin, joinPath } from "../files/paths.ts";
import { removeTrees } from "../files/remove.ts";
import { FileTransaction } from "../files/transaction.ts";
import { archiveFiles } from "./archive.ts";
import { archiveBranches } from "./branch.ts";
import { saveWorktree } from "./save.ts";
import type { StoredWorktree } from "./store.ts";

/** Holds the child's version of each file whose conflict cannot be shown with markers. */
const CONFLICTS_DIRECTORY = ".subagent-conflicts";

const MAX_NAMED_CONFLICTS = 20;
const UPDATE_NOTICE = "The parent's newer files are now merged into your worktree";

export function buildConflictTask(conflicts: readonly Conflict[]): string {
	const paths = conflicts
		.slice(0, MAX_NAMED_CONFLICTS)
		.map(({ path }) => path)
		.join(", ");
	return `${UPDATE_NOTICE}, and conflict with your changes in ${paths}. Run \`git diff --check\`, then resolve every conflict marker, keeping both sides' intent. If ${CONFLICTS_DIRECTORY}/ exists, it has your version of each file that cannot hold markers: merge those and delete it.`;
}

export function buildVerificationTask(command: string): string {
	return `${UPDATE_NOTICE}, and the verify command fails on the result. Run \`${command}\`, then fix the failure, keeping both sides' intent.`;
}

/** Saves the work and deletes the directory, so that it can be populated again. Returns notes. */
export async function clearWorktree(worktree: StoredWorktree, signal: AbortSignal): Promise<string[]> {
	await saveWorktree(worktree, signal);
	await archiveBranches(worktree, "updated", signal);
	const directory = await archiveFiles(worktree, [], signal);
	await worktree.update({ isPopulated: false, leftovers: [] });
	await removeTrees([worktree.state.path], worktree.store.trashDirectory);
	return directory ? [`The ignored files of its earlier run were moved to ${directory}.`] : [];
}

/** Merges the saved changes into a newly populated worktree, and returns the paths that now hold conflict markers. */
export async function restoreChanges({ state, blobs }: StoredWorktree, signal: AbortSignal): Promise<string[]> {
	const { writes, conflicts } = await planMerge(state.path, state.changes, blobs, signal);
	const conflictWrites = conflicts.flatMap(({ change: { path, after }, markedWrite }): Change[] => {
		if (markedWrite) return [markedWrite];
		return after ? [{ path: joinPath(CONFLICTS_DIRECTORY, path), after }] : [];
	});
	await new FileTransaction(state.path, [...writes, ...conflictWrites], blobs).commit();
	return [...new Set([...state.unresolvedPaths, ...conflicts.flatMap(({ markedWrite }) => markedWrite?.path ?? [])])];
}

/** Whether `change` still holds a conflict that `restoreChanges` left for the child. */
export function isUnresolved({ state, blobs }: StoredWorktree, { path, after }: Change): boolean {
	if (!after) return false;
	if (isWithin(CONFLICTS_DIRECTORY, path)) return true;
	return (
		state.unresolvedPaths.includes(path) &&
		after.size <= MAX_TEXT_BYTES &&
		blobs.read(after).includes(`<<<<<<< ${PARENT_LABEL}`)
	);
}
