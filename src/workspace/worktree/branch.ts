// The refs that a worktree has in the user's repositories.
import { existsSync } from "node:fs";
import { basename } from "node:path";
import { ALLOW_NO_MATCH, type Git } from "../git/client.ts";
import { openObjectStore } from "../git/repository.ts";
import type { StoredWorktree } from "./store.ts";

export type ArchiveReason = "applied" | "discarded" | "emptied" | "updated";

const getArchivePrefix = (branch: string, reason: ArchiveReason) => `refs/pi-deputy/${reason}/${basename(branch)}`;
const getPinRef = ({ state }: StoredWorktree) => `refs/pi-deputy/base/${state.name}`;

/** Keeps `git gc` from pruning the history and the original files that the worktree reads from the user's objects. */
export async function pinBase(worktree: StoredWorktree, signal: AbortSignal): Promise<void> {
	for (const repository of worktree.state.repositories) {
		if (repository.head)
			await openObjectStore(repository, signal).run(["update-ref", getPinRef(worktree), repository.head]);
	}
}

export async function unpinBase(worktree: StoredWorktree, signal: AbortSignal): Promise<void> {
	for (const { commonDir } of worktree.state.repositories.filter(({ commonDir }) => existsSync(commonDir))) {
		await openObjectStore({ gitDir: commonDir }, signal).run(["update-ref", "-d", getPinRef(worktree)], ALLOW_NO_MATCH);
	}
}

/** Points `branch` at `tip`. If the user has it checked out or has moved it from `expectedTip`, a new name is returned. */
export async function moveBranch(
	git: Git,
	branch: string,
	tip: string,
	expectedTip: string | undefined,
): Promise<string> {
	const currentTip = await git.resolveRevision(`refs/heads/${branch}`);
	if (currentTip === tip) return branch;
	const forceBranch = (name: string) => git.run(["branch", "--force", "--no-track", name, tip]).then(() => name);
	const forceAlternative = () => forceBranch(`${branch}-${tip.slice(0, 7)}`);
	return currentTip && currentTip !== expectedTip ? forceAlternative() : forceBranch(branch).catch(forceAlternative);
}

/** Keeps each exported commit under a hidden ref, and returns the outermost repository's. */
export async function archiveBranches(
	worktree: StoredWorktree,
	reason: ArchiveReason,
	signal: AbortSignal,
): Promise<string | undefined> {
	let archiveRef: string | undefined;
	for (const exported of worktree.state.exports.filter(({ gitDir }) => existsSync(gitDir))) {
		const { prefix, branch, tip } = exported;
		const git = openObjectStore(exported, signal);
		// The user may have deleted the branch, and git its commit.
		if (!(await git.resolveRevision(`${tip}^{commit}`))) continue;
		const ref = `${getArchivePrefix(branch, reason)}-${tip.slice(0, 7)}`;
		await git.run(["update-ref", ref, tip]);
		if (prefix === "") archiveRef = ref;
		// A branch that the user has committed to is theirs, and git refuses to delete one that is checked out.
		if (reason !== "updated" && (await git.resolveRevision(`refs/heads/${branch}`)) === tip)
			await git.run(["branch", "-D", branch], ALLOW_NO_MATCH);
	}
	return archiveRef;
}

/** The commits that the hidden refs of `branch` keep for `reason`. */
export async function listArchivedTips(git: Git, branch: string, reason: ArchiveReason): Promise<string[]> {
	const output = await git.run(["for-each-ref", "--format=%(objectname)", `${getArchivePrefix(branch, reason)}-*`]);
	return output.split("\n").filter(Boolean);
}

/** The `subagent/…` branches, or a branch named `subagent` itself. */
export async function listSubagentBranches(git: Git): Promise<string[]> {
	const output = await git.run(["for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/subagent"]);
	return output.split("\n").filter(Boolean);
}
