import { mkdirSync, writeFileSync } from "node:fs";
import { lockWorktree, type WorktreeReference } from "./access.ts";
import { getExpiryMarkerPath } from "./locations.ts";
import { populateWorktree } from "./populate.ts";
import { saveWorktree } from "./save.ts";
import { readBaseWorktree, readCheckout } from "./source.ts";
import type { StoredWorktree } from "./store.ts";
import { clearWorktree, restoreChanges } from "./update.ts";

/** Several children may start on one base at once, and each holds its lock for a copy. */
const BASE_LOCK_TIMEOUT_MS = 120_000;

export function createEmptyDirectory({ state }: StoredWorktree): void {
	mkdirSync(state.path, { recursive: true, mode: 0o700 });
	const markerPath = getExpiryMarkerPath(state.path);
	if (markerPath && !state.isPopulated) writeFileSync(markerPath, "");
	mkdirSync(state.cwd, { recursive: true });
}

/** Fills an empty worktree with the parent's files, and merges its saved changes into them. Returns notes. */
export async function populateFromCheckout(worktree: StoredWorktree, signal: AbortSignal): Promise<string[]> {
	const { repository, dependencyNames, machine } = worktree.state;
	// A machine gets a dependency directory only as any other ignored path, through `.worktreeinclude`.
	const source = await readCheckout(repository, machine ? [] : dependencyNames, signal);
	const notes = await populateWorktree(worktree, source, signal);
	const unresolvedPaths = await restoreChanges(worktree, signal);
	await worktree.update(
		{ isPopulated: true, updateTask: undefined, exportKey: undefined, unresolvedPaths },
		{ fsync: false },
	);
	return notes;
}

/** Fills an empty worktree with the files of another child's. Returns notes, and the directory of that worktree. */
export async function populateFromBase(worktree: StoredWorktree, reference: WorktreeReference, signal: AbortSignal) {
	using locked = await lockWorktree(reference, signal, { timeoutMs: BASE_LOCK_TIMEOUT_MS });
	const base = locked.worktree;
	if (base && !base.hasFiles) {
		await clearWorktree(base, signal);
		createEmptyDirectory(base);
		await populateFromCheckout(base, signal);
	}
	if (base) await saveWorktree(base, signal);
	if (!base?.state.changes.length) throw new Error(`base "${reference.id}" has no unapplied changes`);
	const notes = await populateWorktree(worktree, await readBaseWorktree(base, signal), signal);
	const { name, id, branch, createdAt, path } = base.state;
	await worktree.update({ isPopulated: true, base: { name, id, branch, createdAt } }, { fsync: false });
	return { notes, sourceRoot: path };
}
