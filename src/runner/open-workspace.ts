import { createLazyImport } from "../lib/async.ts";
import { getErrorMessage } from "../lib/errors.ts";
import type { Run, RunEvent } from "../runs/run.ts";
import type { RunContext } from "../runs/supervisor.ts";
import { SharedTree } from "../workspace/shared-tree.ts";
import type { Workspace, WorkspaceOutcome } from "../workspace/workspace.ts";
import type { MachineRun } from "./machine-run.ts";
import type { RunEnvironment, RunSpec } from "./run-spec.ts";

export const SAVE_TIMEOUT_MS = 120_000;
const importWorktreeModule = createLazyImport(() => import("../workspace/worktree/worktree-workspace.ts"));
export const importOperationsModule = createLazyImport(() => import("../workspace/worktree/operations.ts"));
const importMachineModule = createLazyImport(() => import("./machine-run.ts"));

export interface OpenedWorkspace {
	readonly workspace: Workspace;
	/** Set if the workspace is on a machine. */
	readonly machineRun?: MachineRun;
}

/** Opens the run's workspace. If a worktree's files then cannot be made, the run fails as a refusal. */
export async function openWorkspace(
	spec: RunSpec,
	context: RunContext,
	environment: RunEnvironment,
): Promise<OpenedWorkspace> {
	const { run, signal, dispatch } = context;
	const { id, plan, progress } = run;
	if (!spec.worktree || !progress.worktree)
		return {
			workspace: new SharedTree(run.workspaceRoot, id, environment.writeTracker, signal, environment.continuity),
		};
	// Otherwise the ignored files that the child has written would count as output of the repeated setup command.
	if (spec.worktreeSetup) await recoverContinuedWork(spec, run, environment);
	const { openWorktree } = await importWorktreeModule();
	const worktreeSpec = { ...spec.worktree, record: progress.worktree, id, agent: plan.agent, task: plan.task };
	const openLocal = () =>
		openWorktree(worktreeSpec, signal, context.stopSignal).catch((error) => {
			throw new Error(`The worktree could not be made: ${getErrorMessage(error)}`);
		});
	const machineRun =
		spec.machines && (await (await importMachineModule()).MachineRun.open(spec, context, worktreeSpec, openLocal));
	const workspace = machineRun?.workspace ?? (await openLocal());
	workspace.waitForFiles(signal).then(
		() => dispatch({ type: "worktreeReady" }),
		(error) =>
			dispatch({ type: "closed", cause: { status: "failed", reason: getErrorMessage(error), isStartupFailure: true } }),
	);
	return { workspace, machineRun };
}

/** Saves what an earlier process left in the worktree of a continued run. The worktree must not be open. */
export async function recoverContinuedWork(
	{ worktree }: RunSpec,
	{ id, plan: { agent, task }, progress }: Run,
	{ continuity }: RunEnvironment,
): Promise<WorkspaceOutcome> {
	if (!continuity.isContinued || !worktree || !progress.worktree) return { notes: [] };
	const reference = { agentDirectory: worktree.agentDirectory, record: progress.worktree, id, agent, task };
	return (await importOperationsModule()).recoverWork(reference, AbortSignal.timeout(SAVE_TIMEOUT_MS));
}

export function toWorkspaceEvents({ changes, worktree, notes }: WorkspaceOutcome): RunEvent[] {
	const closed: RunEvent[] = changes || worktree ? [{ type: "workspaceClosed", changes, worktree }] : [];
	return [...closed, ...toNoteEvents(notes)];
}

export function toNoteEvents(notes: readonly string[]): RunEvent[] {
	return notes.map((text) => ({ type: "noteAdded", text }));
}
