import { basename } from "node:path";
import type { Worktree } from "../../runs/changes.ts";
import { SubagentError } from "../../runs/errors.ts";
import { waitForLock } from "../files/lock.ts";
import { recoverApply } from "./apply.ts";
import { migrateWorktree } from "./migrate.ts";
import type { WorktreeDescriptor } from "./state.ts";
import { type StoredWorktree, WorktreeStore } from "./store.ts";

/** Long enough for a listing in another session to finish its save. */
const LOCK_TIMEOUT_MS = 5000;

/** Identifies a child's worktree, whether or not it exists. */
export interface WorktreeReference {
	readonly agentDirectory: string;
	readonly record: Worktree;
	readonly id: string;
	readonly agent: string;
	readonly task: string;
}

export interface LockedWorktree extends Disposable {
	readonly store: WorktreeStore;
	/** Undefined if it has no state and left no branch. */
	readonly worktree: StoredWorktree | undefined;
	/** Says what became of an interrupted apply. */
	readonly notes: string[];
}

export interface LockOptions {
	/** True skips the migration. */
	readonly isNew?: boolean;
	readonly timeoutMs?: number;
}

export function describeWorktree({ record, id, agent, task }: WorktreeReference): WorktreeDescriptor {
	const { repository, commonDir, path, cwd, branch } = record;
	return {
		name: basename(path),
		id,
		agent,
		task: task.slice(0, 500),
		repository,
		commonDir,
		path,
		cwd,
		branch,
		dependencyNames: [],
	};
}

/** Locks a worktree and loads it. A worktree of release 0.1.0 is migrated, and an interrupted apply is settled. */
export async function lockWorktree(
	reference: WorktreeReference,
	signal: AbortSignal,
	{ isNew = false, timeoutMs = LOCK_TIMEOUT_MS }: LockOptions = {},
): Promise<LockedWorktree> {
	const { agentDirectory, record, id } = reference;
	const store = new WorktreeStore(agentDirectory);
	store.hideFromGit();
	const descriptor = describeWorktree(reference);
	const lock = await waitForLock(store.locksDirectory, descriptor.name, timeoutMs, signal);
	if (!lock)
		throw new SubagentError(
			"INVALID_STATE",
			`The worktree of ${id} is in use by a run, an apply or a discard. Wait until that has ended.`,
		);
	try {
		const worktree =
			store.load(descriptor.name) ?? (isNew ? undefined : await migrateWorktree(store, record, descriptor, signal));
		const notes = worktree ? await recoverApply(worktree, signal) : [];
		return { store, worktree, notes, [Symbol.dispose]: lock[Symbol.dispose] };
	} catch (error) {
		lock[Symbol.dispose]();
		throw error;
	}
}
