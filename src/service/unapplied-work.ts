// Finds the worktree that an id names: one of this session's children, or work that another session left.
import { basename, join } from "node:path";
import { getAgentDir } from "@earendil-works/pi-coding-agent";
import { createLazyImport } from "../lib/async.ts";
import { listNames } from "../lib/directories.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { findRepositoryRoot } from "../lib/paths.ts";
import { importOperationsModule, SAVE_TIMEOUT_MS } from "../runner/open-workspace.ts";
import type { UnappliedWork, Worktree } from "../runs/changes.ts";
import { findNamedChildren, getLatestRuns, normalizeName } from "../runs/child-ids.ts";
import { SubagentError } from "../runs/errors.ts";
import { isActive, type Run } from "../runs/run.ts";
import { findLockOwnerPid } from "../storage/run-locks.ts";
import type { WorkspaceOutcome } from "../workspace/workspace.ts";
import type { WorktreeReference } from "../workspace/worktree/access.ts";
import { WorktreeLocations } from "../workspace/worktree/locations.ts";
import type { CallContext } from "./parent-session.ts";
import type { SessionState } from "./session-state.ts";

const importCatalogModule = createLazyImport(() => import("../workspace/worktree/catalog.ts"));
const importArchiveModule = createLazyImport(() => import("../workspace/worktree/archive.ts"));
const importSavedRunsModule = createLazyImport(() => import("../storage/saved-runs.ts"));

/** Branches and linked worktrees for which the saved sessions have been searched. */
const searchedNames = new Set<string>();

export interface WorkTarget extends WorktreeReference {
	/** Absent for another session's work. */
	readonly run?: Run;
}

function createReference({ id, plan: { agent, task } }: Run, record: Worktree): WorktreeReference {
	return { agentDirectory: getAgentDir(), record, id, agent, task };
}

/** False unless some worktree has state, which keeps the worktree modules off the path of other calls. */
function hasStoredWorktrees(root: string | undefined): root is string {
	return root !== undefined && new WorktreeLocations(getAgentDir()).listStateNames().length > 0;
}

/** The ids that a new child in `cwd` must not take. */
export async function listReservedIds(cwd: string): Promise<string[]> {
	const root = findRepositoryRoot(cwd);
	return hasStoredWorktrees(root) ? (await importCatalogModule()).listWorktreeIds(getAgentDir(), root) : [];
}

/** Completes or rolls back an interrupted apply, and saves the work of crashed runs. Returns notes for the user. */
export async function recoverRepository(cwd: string): Promise<string[]> {
	const root = findRepositoryRoot(cwd);
	if (!hasStoredWorktrees(root)) return [];
	return (await importCatalogModule()).recoverWorktrees(getAgentDir(), root, AbortSignal.timeout(SAVE_TIMEOUT_MS));
}

/** Saves or migrates the worktree of a run that no process owns. Never rejects: unsaved work counts as unapplied. */
export async function recoverWorktree(run: Run): Promise<WorkspaceOutcome> {
	const { worktree, changes } = run.progress;
	if (!worktree) return { notes: [] };
	try {
		const { recoverWork } = await importOperationsModule();
		return await recoverWork(createReference(run, worktree), AbortSignal.timeout(SAVE_TIMEOUT_MS));
	} catch (error) {
		const note = `Its work could not be saved and is still in ${worktree.path}. apply tries again. ${getErrorMessage(error)}`;
		return { worktree: { ...worktree, state: "unapplied" }, changes, notes: [note] };
	}
}

/** Updates this session's unapplied runs that have no state: another session settled them, or they await migration. */
export async function reconcileRuns(state: SessionState): Promise<void> {
	for (const run of getLatestRuns(state.supervisor.listRuns())) {
		const record = run.progress.worktree;
		if (isActive(run) || record?.state !== "unapplied" || state.busyWorktreeIds.has(run.id)) continue;
		const stateDirectory = new WorktreeLocations(getAgentDir()).getStateDirectory(basename(record.path));
		if (listNames(stateDirectory).includes("state.json")) continue;
		recordWorktree(state, run, await recoverWorktree(run));
	}
}

/** Journals the state of an ended run's worktree, unless the run has it already. */
export function recordWorktree(
	state: SessionState,
	{ key, progress }: Run,
	{ worktree, changes }: WorkspaceOutcome,
): void {
	const isRecorded =
		JSON.stringify([worktree, changes ?? progress.changes]) === JSON.stringify([progress.worktree, progress.changes]);
	if (worktree && !isRecorded) state.supervisor.dispatch(key, { type: "worktreeUpdated", worktree, changes });
}

/** Release 0.1.0 recorded the base commit of a branch only in the journal of the session that made it. */
async function migrateOtherSessions(root: string, sessionDirectory: string, signal: AbortSignal): Promise<void> {
	const unknownNames = await (await importCatalogModule()).listUnknownWorktrees(getAgentDir(), root, signal);
	const names = unknownNames.filter((name) => !searchedNames.has(name));
	if (names.length === 0) return;
	const { listSessionFiles, readSavedRuns } = await importSavedRunsModule();
	for (const file of await listSessionFiles(join(getAgentDir(), "sessions"), sessionDirectory)) {
		signal.throwIfAborted();
		for (const run of getLatestRuns(await readSavedRuns(file))) {
			const { worktree } = run.progress;
			const isMatch = worktree && (names.includes(worktree.branch) || names.includes(basename(worktree.path)));
			if (isMatch && findLockOwnerPid(run) === undefined) await recoverWorktree(run);
		}
	}
	for (const name of names) searchedNames.add(name);
}

/** The unapplied work of every session for the parent's repository, oldest first. */
export async function listUnappliedWork(state: SessionState, signal = AbortSignal.timeout(SAVE_TIMEOUT_MS)) {
	const { ctx } = await state.waitForParent();
	const root = findRepositoryRoot(ctx.cwd);
	if (!root) return [];
	const catalog = await importCatalogModule();
	for (const note of await recoverRepository(root)) state.dialogs.notify(note, "warning");
	await reconcileRuns(state);
	await migrateOtherSessions(root, ctx.sessionManager.getSessionDir(), signal).catch(() => signal.throwIfAborted());
	const ownPaths = new Set(state.supervisor.listRuns().map(({ progress }) => progress.worktree?.path));
	return catalog
		.listUnappliedWork(getAgentDir(), root)
		.map((work): UnappliedWork => ({ ...work, isFromOtherSession: !ownPaths.has(work.worktree.path) }));
}

/** Resolves `reference`, which is anything that `getChild` accepts, or the id or branch of another session's work. */
export async function findWork(
	state: SessionState,
	reference: string,
	action: string,
	caller?: CallContext,
): Promise<WorkTarget> {
	const allWork = caller?.run ? [] : await listUnappliedWork(state, caller?.signal);
	const others = allWork.filter(
		({ id, worktree, isFromOtherSession }) =>
			isFromOtherSession && (worktree.branch === reference || id === normalizeName(reference)),
	);
	const [other] = others;
	// An id outranks a name: the child named `w` got the id `w-2` so that `w` stays the other session's.
	const own = findNamedChildren(state.listChildren({ run: caller?.run }), reference).find(({ id }) => id === other?.id);
	if (other && (own || others.length > 1)) {
		const choices = [
			...(own ? [own.progress.worktree?.branch ?? `${own.id} of this session`] : []),
			...others.map(({ worktree }) => worktree.branch),
		];
		throw new SubagentError(
			"INVALID_ARGUMENT",
			`"${reference}" is ambiguous. Use one of these branches as the id: ${choices.join(", ")}.`,
		);
	}
	if (other) return { ...other, agentDirectory: getAgentDir(), record: other.worktree };

	const run = state.getChild(reference, caller);
	const refuse = (reason: string) => new SubagentError("INVALID_STATE", `${run.id} ${reason}`);
	if (isActive(run)) throw refuse(`is still running. Wait for it or stop it, then ${action}.`);
	if (!run.progress.worktree)
		throw refuse(`had no worktree, so there is nothing to ${action}: it worked in the shared tree.`);
	return { ...createReference(run, run.progress.worktree), run };
}

/** Enforces `keepRuns` on the directories that hold what removed worktrees left. */
export async function pruneWorktreeArchives(keepCount: number): Promise<void> {
	const locations = new WorktreeLocations(getAgentDir());
	if (listNames(locations.archiveDirectory).length > keepCount)
		await (await importArchiveModule()).pruneArchives(locations, keepCount);
}
