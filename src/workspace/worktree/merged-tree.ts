import { randomUUID } from "node:crypto";
import { join, relative } from "node:path";
import type { Worktree } from "../../runs/changes.ts";
import type { ToolAccess } from "../../runs/plan.ts";
import type { Change } from "../files/blob-store.ts";
import { FileTransaction } from "../files/transaction.ts";
import type { Workspace } from "../workspace.ts";
import type { WorktreeReference } from "./access.ts";
import { getTreesDirectory } from "./locations.ts";
import type { StoredWorktree } from "./store.ts";
import { openWorktree } from "./worktree-workspace.ts";

/** The parent's files with the changes applied, in a worktree of its own. */
export interface MergedTree {
	readonly command: string;
	/** The session of the child that made the changes. */
	readonly sessionId: string;
	readonly access: Pick<ToolAccess, "shell" | "network">;
	/** The name or pattern of the machine on which `command` must run. */
	readonly machine?: string;
	readonly record: Worktree;
	readonly workspace: Workspace;
}

/** Calls `verify` on a temporary copy of the parent's files that has `writes`, and returns its result. */
export async function verifyMergedTree(
	reference: WorktreeReference,
	worktree: StoredWorktree,
	writes: readonly Change[],
	verify: (tree: MergedTree) => Promise<string | undefined>,
	signal: AbortSignal,
): Promise<string | undefined> {
	const { state, blobs } = worktree;
	const path = join(getTreesDirectory(reference.agentDirectory, state.repository), randomUUID());
	const record = { ...worktree.toRecord("empty"), path, cwd: join(path, relative(state.path, state.cwd)) };
	const { name: sessionId, verifyCommand, dependencyNames, machine, hasNetwork: network = false } = state;
	const shell = state.isShellReadOnly ? "read-only" : state.isShellConfined ? "workspace" : "full";
	const spec = { ...reference, record, isNew: true, isScratch: true, dependencyNames, machine };
	const workspace = await openWorktree(spec, signal);
	try {
		await workspace.waitForDependencies(signal);
		await new FileTransaction(path, writes, blobs).commit();
		return await verify({
			command: `${verifyCommand}`,
			sessionId,
			access: { shell, network },
			machine,
			record,
			workspace,
		});
	} finally {
		await workspace.close(new AbortController().signal);
	}
}
