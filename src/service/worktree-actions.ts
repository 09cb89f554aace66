import { join } from "node:path";
import { createLazyImport } from "../lib/async.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { findRepositoryRoot } from "../lib/paths.ts";
import { importOperationsModule } from "../runner/open-workspace.ts";
import type { ApplyOutcome, Conflict, DiffOutcome, DiscardOutcome, WorkReview } from "../runs/changes.ts";
import { formatTruncatedList } from "../runs/changes-text.ts";
import { SubagentError } from "../runs/errors.ts";
import { canEdit } from "../runs/plan.ts";
import { truncateToFile } from "../storage/truncate.ts";
import type { MergedTree } from "../workspace/worktree/merged-tree.ts";
import type { WorkStatus } from "../workspace/worktree/operations.ts";
import type { CallContext } from "./parent-session.ts";
import type { SessionState } from "./session-state.ts";
import { findWork, recordWorktree, type WorkTarget } from "./unapplied-work.ts";

const importVerifyModule = createLazyImport(() => import("./verify-merged-tree.ts"));

export interface ApplyArguments {
	readonly paths?: readonly string[];
	readonly force?: boolean;
}

type Operations = Awaited<ReturnType<typeof importOperationsModule>>;

/** Runs an operation on the work that `reference` names, and records the worktree's new state in its run. */
function useWork<Status extends WorkStatus>(
	state: SessionState,
	reference: string,
	action: string,
	caller: CallContext | undefined,
	operate: (operations: Operations, target: WorkTarget, signal: AbortSignal) => Promise<Status>,
): Promise<Status & { target: WorkTarget }> {
	// Calls in one message take effect in order, so a base and the work on top of it can be applied together.
	return state.runWorktreeAction(async () => {
		const { shutdownSignal } = await state.waitForParent();
		const signal = AbortSignal.any([shutdownSignal, ...(caller?.signal ? [caller.signal] : [])]);
		const target = await findWork(state, reference, action, caller);
		const { run, id } = target;
		if (run) state.busyWorktreeIds.add(id);
		try {
			const status = await operate(await importOperationsModule(), target, signal);
			if (run) recordWorktree(state, run, status);
			return { ...status, target };
		} catch (error) {
			if (error instanceof SubagentError) throw error;
			const message = `The ${action} of ${id} failed, and its work stays unapplied: ${getErrorMessage(error)}`;
			throw new SubagentError(signal.aborted ? "CANCELLED" : "IO_ERROR", message);
		} finally {
			if (run) state.busyWorktreeIds.delete(id);
		}
	});
}

/** Without a `caller` the user applies, which is always permitted. */
export async function applyWork(
	state: SessionState,
	reference: string,
	request: ApplyArguments,
	caller?: CallContext,
): Promise<ApplyOutcome> {
	const parent = await state.waitForParent();
	const { pi, ctx } = parent;
	if (caller && !canEdit(caller.run?.plan.access.tools ?? pi.getActiveTools())) {
		const reason = "you have neither edit nor write, so you may not change files";
		throw new SubagentError("PERMISSION_DENIED", `Not applied: ${reason}. The work stays on its branch.`);
	}
	const status = await useWork(state, reference, "apply", caller, (operations, target, signal) => {
		const { id, record, run } = target;
		if (!run && record.repository !== findRepositoryRoot(ctx.cwd)) {
			const message = `Not applied: ${id} came from the checkout ${record.repository}, and applies only there. Start Pi in it.`;
			throw new SubagentError("INVALID_STATE", message);
		}
		const endWrite = state.writeTracker.begin(record.repository, `the apply of ${id}`);
		const verify = async (tree: MergedTree) =>
			(await importVerifyModule()).verifyMergedTree(parent, id, tree, caller, signal);
		return operations.applyWork(target, { ...request, verify }, signal).finally(endWrite);
	});
	const { target, worktree, files, conflicts = [], changes, archive, notes, verificationFailure } = status;
	if (conflicts.length === 0 && verificationFailure === undefined)
		return { id: target.id, worktree, files, remainingFiles: changes?.files, archive, notes };
	const update = target.run
		? `Discard it, apply other files with paths, or resume ${target.id} with this task: ${worktree.updateTask}`
		: "Discard it, apply other files with paths, or resume the child from its own session.";
	const message = verificationFailure
		? `Not applied: the merged files fail verification. No file was changed.\n${verificationFailure}`
		: `Not applied: conflict in ${formatConflicts(conflicts)}. No file was changed.`;
	throw new SubagentError(
		verificationFailure ? "VERIFICATION_FAILED" : "CONFLICT",
		[message, `The work stays on ${worktree.branch}. ${update}`, ...notes].join("\n"),
	);
}

function formatConflicts(conflicts: readonly Conflict[]): string {
	return formatTruncatedList(
		conflicts.map(({ path, cause }) => `${path} (${cause})`),
		", ",
	);
}

export async function discardWork(
	state: SessionState,
	reference: string,
	caller?: CallContext,
): Promise<DiscardOutcome> {
	const { target, worktree, archive, notes } = await useWork(
		state,
		reference,
		"discard",
		caller,
		(operations, ...rest) => operations.discardWork(...rest),
	);
	return { id: target.id, worktree, archive, notes };
}

export async function diffWork(
	state: SessionState,
	reference: string,
	paths: readonly string[] | undefined,
	caller?: CallContext,
): Promise<DiffOutcome> {
	const { target, worktree, files, patch, stateDirectory } = await useWork(
		state,
		reference,
		"diff",
		caller,
		(operations, work, signal) => operations.diffWork(work, paths, signal),
	);
	if (patch === undefined || !stateDirectory) return { id: target.id, worktree };
	const { text, outputFile } = await truncateToFile(patch, join(stateDirectory, "diff.patch"), worktree.branch);
	return { id: target.id, worktree, files, patch: text, patchFile: outputFile };
}

export async function reviewWork(state: SessionState, reference: string): Promise<WorkReview> {
	const {
		target,
		changes,
		conflicts = [],
	} = await useWork(state, reference, "review", undefined, (operations, ...rest) => operations.reviewWork(...rest));
	const { readFileVersions } = await importOperationsModule();
	return { files: changes?.files ?? [], conflicts, readVersions: (path) => readFileVersions(target, path) };
}
