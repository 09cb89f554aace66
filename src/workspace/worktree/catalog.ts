// Unapplied work belongs to a repository, so any session can find it here.
import { readFileSync, realpathSync } from "node:fs";
import { join, resolve } from "node:path";
import { listNames } from "../../lib/directories.ts";
import type { UnappliedWork } from "../../runs/changes.ts";
import { readStats } from "../files/paths.ts";
import { emptyTrash } from "../files/remove.ts";
import { Git } from "../git/client.ts";
import { listSubagentBranches } from "./branch.ts";
import { recoverWork } from "./operations.ts";
import { describeChanges } from "./save.ts";
import { type StoredWorktree, WorktreeStore } from "./store.ts";

/** Follows a `.git` file and `commondir` as git does, without the cost of a process. */
function findCommonDir(root: string): string | undefined {
	try {
		const dotGit = realpathSync.native(join(root, ".git"));
		const readPath = (file: string) => readFileSync(file, "utf8").replace(/^gitdir: |\r?\n$/g, "");
		const gitDir = readStats(dotGit)?.isFile() ? resolve(root, readPath(dotGit)) : dotGit;
		const pointer = join(gitDir, "commondir");
		return realpathSync.native(readStats(pointer) ? resolve(gitDir, readPath(pointer)) : gitDir);
	} catch {
		return undefined;
	}
}

function listStoredWorktrees(agentDirectory: string, root: string): StoredWorktree[] {
	const commonDir = findCommonDir(root);
	return commonDir ? new WorktreeStore(agentDirectory).list(commonDir) : [];
}

/** The ids of all worktrees of the repository at `root`, also those whose runs have not ended. */
export function listWorktreeIds(agentDirectory: string, root: string): string[] {
	return listStoredWorktrees(agentDirectory, root).map(({ state }) => state.id);
}

/** The saved, unapplied work for the repository at `root`, from any of its checkouts, oldest first. */
export function listUnappliedWork(agentDirectory: string, root: string): UnappliedWork[] {
	return listStoredWorktrees(agentDirectory, root)
		.filter((worktree) => worktree.state.isSaved && worktree.hasWork)
		.map((worktree) => {
			const { id, agent, task } = worktree.state;
			return { id, agent, task, worktree: worktree.toRecord("unapplied"), changes: describeChanges(worktree) };
		});
}

/** Settles interrupted applies, saves the work of crashed runs, and removes what holds no work. Returns notes. */
export async function recoverWorktrees(agentDirectory: string, root: string, signal: AbortSignal): Promise<string[]> {
	const notes: string[] = [];
	for (const worktree of listStoredWorktrees(agentDirectory, root)) {
		const { id, agent, task, isSaved, pendingApply, changes, applied } = worktree.state;
		const isFullyApplied = changes.length === 0 && applied.length > 0;
		if (isSaved && !pendingApply && worktree.hasWork && !isFullyApplied) continue;
		const reference = { agentDirectory, record: worktree.toRecord("empty"), id, agent, task };
		// A live process holds the lock of a worktree that is in use.
		const status = await recoverWork(reference, signal, { timeoutMs: 0, isNew: true }).catch(() => undefined);
		notes.push(...(status?.notes ?? []));
	}
	await emptyTrash(new WorktreeStore(agentDirectory).trashDirectory);
	return notes;
}

/** The `subagent/…` branches and linked worktree names that have no state here, as release 0.1.0 leaves them. */
export async function listUnknownWorktrees(
	agentDirectory: string,
	root: string,
	signal: AbortSignal,
): Promise<string[]> {
	const commonDir = findCommonDir(root);
	if (!commonDir) return [];
	const branches = await listSubagentBranches(new Git(root, signal));
	const knownBranches = listStoredWorktrees(agentDirectory, root).map(({ state }) => state.branch);
	const adminDirectory = join(commonDir, "worktrees");
	return [
		...branches.filter((branch) => !knownBranches.includes(branch)),
		...listNames(adminDirectory).filter((name) => readStats(join(adminDirectory, name, "pi-deputy-ready"))),
	];
}
