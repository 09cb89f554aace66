// What a user or a model can do with the work of an ended run, from any session.
import { existsSync } from "node:fs";
import { basename } from "node:path";
import { getErrorMessage } from "../../lib/errors.ts";
import type { Archive, Changes, Conflict, FileChange, Worktree } from "../../runs/changes.ts";
import { SubagentError } from "../../runs/errors.ts";
import type { Change } from "../files/blob-store.ts";
import { createPatch } from "../files/diff.ts";
import { decodePath } from "../files/paths.ts";
import { openObjectStore } from "../git/repository.ts";
import { type LockOptions, lockWorktree, type WorktreeReference } from "./access.ts";
import { type ApplyResult, applyChanges, planApply } from "./apply.ts";
import { removeWorktree } from "./archive.ts";
import { listArchivedTips } from "./branch.ts";
import { type MergedTree, verifyMergedTree } from "./merged-tree.ts";
import { describeChanges, saveWorktree } from "./save.ts";
import { selectChanges, selectFiles } from "./selection.ts";
import { type StoredWorktree, WorktreeStore } from "./store.ts";

const MAX_SHOWN_BYTES = 512 * 1024;

/** The state of a worktree after an operation. */
export interface WorkStatus {
	readonly worktree: Worktree;
	/** What is still unapplied. */
	readonly changes?: Changes;
	/** Set if the operation removed the worktree. */
	readonly archive?: Archive;
	readonly notes: readonly string[];
}

export interface ApplyRequest {
	readonly paths?: readonly string[];
	/** Skips the verification, and applies work whose base was discarded. */
	readonly force?: boolean;
	/** Runs the child's `verify` command in `tree`, and returns the output of a failure. */
	readonly verify?: (tree: MergedTree) => Promise<string | undefined>;
}

/** Its branch may remain, if the user has made it theirs. A directory remains only from release 0.1.0. */
const isSettled = ({ state, path }: Worktree) => ["applied", "discarded"].includes(state) && !existsSync(path);

/** Locks and saves the worktree, so that `use` sees edits made in it since the run. `use` is skipped if it is gone. */
async function useWorktree<Result>(
	reference: WorktreeReference,
	signal: AbortSignal,
	use: (worktree: StoredWorktree, notes: string[]) => Promise<Result & Partial<WorkStatus>>,
	lockOptions?: LockOptions,
): Promise<Partial<Result> & WorkStatus> {
	using locked = await lockWorktree(reference, signal, { isNew: isSettled(reference.record), ...lockOptions });
	const { worktree, notes } = locked;
	const empty: Partial<Result> = {};
	if (!worktree) return { ...empty, worktree: await describeRemovedWorktree(reference.record, signal), notes };
	if (!worktree.state.isScratch) notes.push(...(await saveWorktree(worktree, signal)));
	const result = await use(worktree, notes);
	return { worktree: worktree.toRecord("unapplied"), changes: describeChanges(worktree), notes, ...result };
}

/** Another session may have applied or discarded the work since this session's journal recorded it. */
async function describeRemovedWorktree(record: Worktree, signal: AbortSignal): Promise<Worktree> {
	if (record.state !== "unapplied") return record;
	const git = openObjectStore({ gitDir: record.commonDir }, signal);
	for (const state of ["applied", "discarded"] as const)
		if ((await listArchivedTips(git, record.branch, state)).length > 0) return { ...record, state };
	return { ...record, state: "empty" };
}

async function finishWorktree(worktree: StoredWorktree, state: "applied" | "discarded" | "empty", signal: AbortSignal) {
	const archive = await removeWorktree(worktree, state === "empty" ? "emptied" : state, signal);
	return { worktree: worktree.toRecord(state), changes: undefined, archive };
}

/** Saves what a crashed run left, or finishes what a crashed apply left. */
export function recoverWork(
	reference: WorktreeReference,
	signal: AbortSignal,
	options?: LockOptions,
): Promise<WorkStatus> {
	const removeIfSettled = async (worktree: StoredWorktree, notes: string[]): Promise<Partial<WorkStatus>> => {
		const { changes, applied, migratedArchive } = worktree.state;
		if (applied.length > 0 && changes.length === 0) return finishWorktree(worktree, "applied", signal);
		if (worktree.hasWork) return {};
		if (migratedArchive) notes.push(`The ignored files of ${reference.id} are in ${migratedArchive}`);
		return finishWorktree(worktree, "empty", signal);
	};
	return useWorktree(reference, signal, removeIfSettled, options);
}

/** The conflicts that would stop an apply now. */
export function reviewWork(reference: WorktreeReference, signal: AbortSignal) {
	return useWorktree<{ conflicts: readonly Conflict[] }>(reference, signal, async (worktree) => {
		const { conflicts } = await planApply(worktree, worktree.state.changes, signal);
		return { conflicts };
	});
}

export function diffWork(reference: WorktreeReference, paths: readonly string[] | undefined, signal: AbortSignal) {
	type Diff = { files: readonly FileChange[]; patch: string; stateDirectory: string };
	return useWorktree<Diff>(reference, signal, async (worktree) => {
		const changes = selectChanges(worktree.state, paths);
		const patch = await createPatch(worktree.blobs, changes, signal);
		return { files: selectFiles(worktree.state, changes), patch, stateDirectory: worktree.directory };
	});
}

/** A file before and after the saved work, or undefined if it is binary or too large to show. */
export function readFileVersions({ agentDirectory, record }: WorktreeReference, path: string): string[] | undefined {
	const worktree = new WorktreeStore(agentDirectory).load(basename(record.path));
	const change = worktree?.state.changes.find((candidate) => decodePath(candidate.path) === path);
	if (!worktree || !change) return undefined;
	const versions = [change.before, change.after];
	if (versions.some((version) => version && (version.size > MAX_SHOWN_BYTES || !worktree.blobs.has(version))))
		return undefined;
	const contents = versions.map((version) => (version ? worktree.blobs.read(version) : Buffer.alloc(0)));
	return contents.some((content) => content.includes(0)) ? undefined : contents.map(String);
}

export function discardWork(reference: WorktreeReference, signal: AbortSignal): Promise<WorkStatus> {
	return useWorktree(reference, signal, (worktree) => finishWorktree(worktree, "discarded", signal));
}

export function applyWork(reference: WorktreeReference, request: ApplyRequest, signal: AbortSignal) {
	const { paths, force, verify } = request;
	return useWorktree<ApplyResult>(reference, signal, async (worktree, notes) => {
		const { repository, id } = worktree.state;
		if (!existsSync(repository))
			throw new SubagentError(
				"INVALID_STATE",
				`Not applied: ${id} applies only to its checkout, and ${repository} no longer exists.`,
			);
		await assertBaseApplied(worktree, force, signal);
		const { verifyCommand, changes } = worktree.state;
		const verifyMerge =
			verify && verifyCommand && !force
				? (writes: readonly Change[]) => verifyMergedTree(reference, worktree, writes, verify, signal)
				: undefined;
		const selected = changes.length > 0 ? selectChanges(worktree.state, paths) : [];
		const result = await applyChanges(worktree, selected, verifyMerge, signal);
		if (worktree.state.changes.length > 0) return result;
		try {
			return { ...result, ...(await finishWorktree(worktree, "applied", new AbortController().signal)) };
		} catch (error) {
			notes.push(`Its worktree ${worktree.state.path} could not be removed: ${getErrorMessage(error)}`);
			return { ...result, worktree: worktree.toRecord("applied"), changes: undefined };
		}
	});
}

async function assertBaseApplied(
	{ state, store }: StoredWorktree,
	force: boolean | undefined,
	signal: AbortSignal,
): Promise<void> {
	const { base, id, commonDir } = state;
	if (!base) return;
	const stored = store.load(base.name)?.state;
	if (stored?.createdAt === base.createdAt && stored.changes.length > 0)
		throw new SubagentError(
			"INVALID_STATE",
			`Not applied: the work of ${id} is on top of its base ${base.id}, which is unapplied. Apply ${base.id} first.`,
		);
	if (
		!force &&
		(await listArchivedTips(openObjectStore({ gitDir: commonDir }, signal), base.branch, "discarded")).length > 0
	)
		throw new SubagentError(
			"INVALID_STATE",
			`Not applied: the work of ${id} is on top of its base ${base.id}, which was discarded. Pass force to apply only its own changes.`,
		);
}
