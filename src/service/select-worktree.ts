import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { getAgentDir } from "@earendil-works/pi-coding-agent";
import { createLazyImport } from "../lib/async.ts";
import { getErrorMessage } from "../lib/errors.ts";
import type { RunSpec } from "../runner/run-spec.ts";
import type { Worktree } from "../runs/changes.ts";
import { SubagentError } from "../runs/errors.ts";
import type { WorktreePlan } from "../workspace/worktree/plan.ts";
import type { AuthorizedRequest } from "./authorize.ts";
import type { CallContext } from "./parent-session.ts";
import type { SessionState } from "./session-state.ts";
import { findWork, reconcileRuns } from "./unapplied-work.ts";

const importPlanModule = createLazyImport(() => import("../workspace/worktree/plan.ts"));

export interface SelectedWorktree extends Omit<WorktreePlan, "worktree"> {
	/** A new worktree gets its branch once the child has an id. */
	readonly record: Omit<Worktree, "branch"> & { readonly branch?: string };
	readonly spec: NonNullable<RunSpec["worktree"]>;
}

export const createBranchName = (id: string) => `subagent/${id}-${randomBytes(3).toString("hex")}`;

/** A resumed child continues in its unapplied work. Otherwise it starts from its `base`, or from the parent's files. */
export async function selectWorktree(
	state: SessionState,
	authorized: AuthorizedRequest,
	sessionId: string,
	caller: CallContext,
): Promise<SelectedWorktree> {
	const { plan, previous, config, parent } = authorized;
	const { worktreeDependencies: dependencyNames } = config.settings;
	const agentDirectory = getAgentDir();
	const signal = AbortSignal.any([parent.shutdownSignal, ...(caller.signal ? [caller.signal] : [])]);
	const { planWorktree } = await importPlanModule();
	const request = {
		cwd: plan.cwd,
		agentDirectory,
		name: sessionId,
		dependencyNames: plan.machine ? [] : dependencyNames,
	};
	const { worktree, ...planned } = await planWorktree(request, signal).catch((error) => {
		if (signal.aborted) throw new SubagentError("CANCELLED", "The call was cancelled before it started.");
		throw new SubagentError("START_FAILED", getErrorMessage(error));
	});
	if (previous) await reconcileRuns(state);
	const earlier = previous && state.getChild(previous.id).progress.worktree;
	if (earlier && (earlier.state === "unapplied" || existsSync(earlier.path)))
		return { record: earlier, ...planned, spec: { agentDirectory, dependencyNames, isNew: false } };
	const base = await findBase(state, plan.base, worktree.repository, caller).catch((error) => {
		// A resumed reviewer's base may have been applied since.
		if (!previous || previous.plan.base !== plan.base) throw error;
		return undefined;
	});
	return { record: worktree, ...planned, spec: { agentDirectory, dependencyNames, isNew: true, base } };
}

async function findBase(state: SessionState, reference: string | undefined, repository: string, caller: CallContext) {
	if (reference === undefined) return undefined;
	const { agentDirectory, record, id, agent, task, run } = await findWork(state, reference, "use as a base", caller);
	const refuse = (reason: string) => new SubagentError("INVALID_STATE", `base "${id}" ${reason}`);
	if (record.state !== "unapplied" || run?.progress.changes?.files.length === 0) {
		const cause =
			{ applied: "it is already applied", discarded: "it was discarded" }[record.state as string] ??
			"it changed no file";
		throw refuse(`has no unapplied changes: ${cause}. Omit base to start from the files as they are.`);
	}
	if (record.repository !== repository) throw refuse(`belongs to the checkout ${record.repository}. Pass that as cwd.`);
	return { agentDirectory, record, id, agent, task };
}
