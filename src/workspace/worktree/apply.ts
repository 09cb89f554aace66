import { hash } from "node:crypto";
import { chmodSync } from "node:fs";
import { getErrorMessage } from "../../lib/errors.ts";
import type { Conflict, FileChange } from "../../runs/changes.ts";
import { SubagentError } from "../../runs/errors.ts";
import type { Change } from "../files/blob-store.ts";
import { waitForLock } from "../files/lock.ts";
import { type MergePlan, planMerge } from "../files/merge.ts";
import { type BytePath, decodePath, isWithin, locatePath, readStats } from "../files/paths.ts";
import { takeSnapshot } from "../files/snapshot.ts";
import { ConcurrentEditError, FileTransaction, listDirectories } from "../files/transaction.ts";
import { findOwner } from "../git/repository.ts";
import { selectFiles } from "./selection.ts";
import { computeFingerprint } from "./source.ts";
import type { PendingApply, WorktreeState } from "./state.ts";
import type { StoredWorktree } from "./store.ts";
import { buildConflictTask, buildVerificationTask, isUnresolved } from "./update.ts";

/**
 * Checks the tree that `writes` would produce, and returns the output of a failure. It is called if the parent's files have
 * changed since the worktree was made, or if only some of the changes are applied.
 */
type MergeVerifier = (writes: readonly Change[]) => Promise<string | undefined>;

export interface ApplyResult {
	readonly files: readonly FileChange[];
	/** If there are any, no file was changed. */
	readonly conflicts: readonly Conflict[];
	/** If set, no file was changed. */
	readonly verificationFailure?: string;
}

/** Admits one apply at a time to a checkout, across processes. */
function lockCheckout({ store, state }: StoredWorktree, signal: AbortSignal) {
	return waitForLock(store.locksDirectory, hash("sha1", state.repository), Number.POSITIVE_INFINITY, signal);
}

/** Computes the writes that apply `changes` to the parent's files as they are now. */
export async function planApply(worktree: StoredWorktree, changes: readonly Change[], signal: AbortSignal) {
	const { state, blobs } = worktree;
	const unresolved = changes.filter((change) => isUnresolved(worktree, change));
	const plan: MergePlan =
		unresolved.length > 0
			? {
					writes: [],
					conflicts: unresolved.map((change) => ({ change, cause: "the child has not resolved its conflict" })),
				}
			: await planMerge(state.repository, changes, blobs, signal);
	const conflicts = plan.conflicts.map(({ change, cause }): Conflict => ({ path: decodePath(change.path), cause }));
	return { writes: plan.writes, conflicts };
}

/** Brings `changes` of a saved and locked worktree into the parent's working tree, all or nothing. */
export async function applyChanges(
	worktree: StoredWorktree,
	changes: readonly Change[],
	verifyMerge: MergeVerifier | undefined,
	signal: AbortSignal,
): Promise<ApplyResult> {
	using _lock = await lockCheckout(worktree, signal);
	const { writes, conflicts } = await planApply(worktree, changes, signal);
	if (conflicts.length > 0) {
		await worktree.update({ updateTask: buildConflictTask(conflicts) });
		return { files: [], conflicts };
	}
	const isVerified = verifyMerge && writes.length > 0 && (await needsVerification(worktree, changes, signal));
	const verificationFailure = isVerified ? await verifyMerge(writes) : undefined;
	signal.throwIfAborted();
	if (verificationFailure !== undefined) {
		await worktree.update({ updateTask: buildVerificationTask(`${worktree.state.verifyCommand}`) });
		return { files: [], conflicts, verificationFailure };
	}

	const files = selectFiles(worktree.state, changes);
	const pendingApply = { writes, paths: changes.map(({ path }) => path) };
	const newDirectories = listNewDirectories(worktree, writes);
	await worktree.update({ pendingApply });
	try {
		await runTransaction(worktree, pendingApply, "commit");
		copyDirectoryModes(worktree, newDirectories);
		return { files, conflicts: [] };
	} catch (error) {
		if (!(error instanceof ConcurrentEditError)) throw error;
		const path = decodePath(error.path);
		throw new SubagentError(
			"CONFLICT",
			`Not applied: conflict in ${path} (it was saved during the apply). No file was changed. Apply again to merge with it.`,
		);
	}
}

function listNewDirectories({ state }: StoredWorktree, writes: readonly Change[]): BytePath[] {
	const directories = [...listDirectories(writes)];
	return directories.filter((path) => !readStats(locatePath(state.repository, path))?.isDirectory());
}

/** The files are in place by now, so a file system without modes is no failure. */
function copyDirectoryModes({ state }: StoredWorktree, directories: readonly BytePath[]): void {
	try {
		for (const path of directories) {
			const stats = readStats(locatePath(state.path, path));
			if (stats?.isDirectory()) chmodSync(locatePath(state.repository, path), stats.mode);
		}
	} catch {
		// The directories keep the default mode.
	}
}

async function needsVerification(
	{ state }: StoredWorktree,
	changes: readonly Change[],
	signal: AbortSignal,
): Promise<boolean> {
	if (changes.length < state.changes.length) return true;
	const { files } = await takeSnapshot(state.repository, signal);
	return (await computeFingerprint(files, signal)) !== state.parentFingerprint;
}

/** Completes an apply that a crash interrupted, or else rolls it back. Returns a note that says which. */
export async function recoverApply(worktree: StoredWorktree, signal: AbortSignal): Promise<string[]> {
	const { pendingApply, id } = worktree.state;
	if (!pendingApply) return [];
	using _lock = await lockCheckout(worktree, signal);
	try {
		await runTransaction(worktree, pendingApply, "resume");
		return [`The interrupted apply of ${id} was completed.`];
	} catch (error) {
		if (worktree.state.pendingApply) throw error;
		return [`The interrupted apply of ${id} was rolled back: ${getErrorMessage(error)}`];
	}
}

/** Whether the history of the outermost repository's branch has the parent's file at `path`. */
function isOnBranch({ repositories, exportKey }: WorktreeState, path: BytePath): boolean {
	const owner = findOwner(repositories, path);
	return !!exportKey && owner?.prefix === "" && !owner.hiddenPaths?.some((hiddenPath) => isWithin(hiddenPath, path));
}

/** The intent log is removed by the same atomic write that records the outcome. An abort does not interrupt this. */
async function runTransaction(
	worktree: StoredWorktree,
	{ writes, paths }: PendingApply,
	step: "commit" | "resume",
): Promise<void> {
	const { repository, changes, applied, deletedFiles = [] } = worktree.state;
	const transaction = new FileTransaction(repository, writes, worktree.blobs);
	try {
		await transaction[step]();
	} catch (error) {
		await transaction.rollBack().catch((rollbackError) => {
			throw new Error(
				`${getErrorMessage(error)}. Some files are written, and the next apply or start restores or completes them. The rollback failed: ${getErrorMessage(rollbackError)}`,
			);
		});
		await worktree.update({ pendingApply: undefined });
		throw error;
	}
	const appliedPaths = new Set(paths);
	const isApplied = ({ path }: Change) => appliedPaths.has(path);
	const remaining = changes.filter((change) => !isApplied(change));
	await worktree.update({
		pendingApply: undefined,
		updateTask: undefined,
		applied: [...applied.filter((change) => !isApplied(change)), ...changes.filter(isApplied)],
		deletedFiles: [...deletedFiles, ...writes.filter(({ path, after }) => !after && !isOnBranch(worktree.state, path))],
		changes: remaining,
		files: selectFiles(worktree.state, remaining),
	});
}
