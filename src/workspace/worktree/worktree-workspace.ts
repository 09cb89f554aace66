import { dirname, relative, resolve } from "node:path";
import { raceWithAbort } from "../../lib/async.ts";
import { getErrorMessage } from "../../lib/errors.ts";
import { keepLatestChanges } from "../files/blob-store.ts";
import { decodePath, encodePath } from "../files/paths.ts";
import { listTouchedPaths, type Snapshot, takeSnapshot } from "../files/snapshot.ts";
import type { ToolEffect, Workspace, WorkspaceOutcome } from "../workspace.ts";
import { describeWorktree, type LockedWorktree, lockWorktree, type WorktreeReference } from "./access.ts";
import { removeWorktree } from "./archive.ts";
import { copyDependencies } from "./dependencies.ts";
import { isDependencyPath } from "./ignored.ts";
import { createTreesDirectory } from "./locations.ts";
import { createEmptyDirectory, populateFromBase, populateFromCheckout } from "./prepare.ts";
import { describeChanges, saveWorktree } from "./save.ts";
import { scanWorktree } from "./scan.ts";
import type { WorktreeSettings } from "./state.ts";
import type { StoredWorktree } from "./store.ts";
import { clearWorktree } from "./update.ts";

const MAX_REPORTED_PATHS = 20;

export interface WorktreeSpec extends WorktreeReference, WorktreeSettings {
	/** False if an earlier run of this child may have left work. */
	readonly isNew: boolean;
	/** The child whose unapplied work a new worktree starts from. */
	readonly base?: WorktreeReference;
}

/**
 * Resolves once `record.cwd` exists. The files follow in the background, until `runSignal` aborts.
 * `stopSignal` shortens the wait for git's filters when the work is saved.
 */
export async function openWorktree(
	spec: WorktreeSpec,
	runSignal: AbortSignal,
	stopSignal?: AbortSignal,
): Promise<Workspace> {
	const { dependencyNames, verifyCommand, isShellReadOnly, isShellConfined, hasNetwork, machine, isScratch, isNew } =
		spec;
	const locked = await lockWorktree(spec, runSignal, { isNew });
	try {
		const { store, worktree: existing, notes } = locked;
		createTreesDirectory(spec.agentDirectory, dirname(existing?.state.path ?? spec.record.path));
		if (existing && (!existing.hasFiles || existing.state.updateTask))
			notes.push(...(await clearWorktree(existing, runSignal)));
		const settings = {
			dependencyNames,
			verifyCommand,
			isShellReadOnly,
			isShellConfined,
			hasNetwork,
			machine,
			isScratch,
		};
		await existing?.update({ ...settings, isSaved: false }, { fsync: false });
		const worktree = existing ?? (await store.create({ ...describeWorktree(spec), ...settings }));
		createEmptyDirectory(worktree);
		return new WorktreeWorkspace(worktree, locked, worktree.hasWork ? undefined : spec.base, runSignal, stopSignal);
	} catch (error) {
		locked[Symbol.dispose]();
		throw error;
	}
}

class WorktreeWorkspace implements Workspace {
	readonly #worktree: StoredWorktree;
	readonly #lock: Disposable;
	readonly #notes: string[];
	readonly #stopSignal: AbortSignal | undefined;
	readonly #closing = new AbortController();
	readonly #signal: AbortSignal;
	/** Resolves to the tree that has the dependency directories. */
	readonly #files: Promise<string>;
	readonly #dependencies: Promise<string[]>;
	/** No earlier run has left files or changes. */
	readonly #isFresh: boolean;
	#parentSnapshot: Promise<Snapshot | undefined> | undefined;

	constructor(
		worktree: StoredWorktree,
		locked: LockedWorktree,
		base: WorktreeReference | undefined,
		runSignal: AbortSignal,
		stopSignal: AbortSignal | undefined,
	) {
		this.#worktree = worktree;
		this.#isFresh = !worktree.hasFiles && !worktree.hasWork;
		this.#lock = locked;
		this.#notes = locked.notes;
		this.#stopSignal = stopSignal;
		this.#signal = AbortSignal.any([runSignal, this.#closing.signal]);
		this.#files = this.#populate(base);
		this.#dependencies = this.#files.then((sourceRoot) =>
			worktree.state.machine ? [] : copyDependencies(worktree, [sourceRoot, worktree.state.repository], this.#signal),
		);
		this.#dependencies.catch(() => {});
	}

	async waitForFiles(signal: AbortSignal): Promise<void> {
		await raceWithAbort(this.#files, signal);
		signal.throwIfAborted();
	}

	async waitForDependencies(signal: AbortSignal): Promise<readonly string[]> {
		const notes = await raceWithAbort(this.#dependencies, signal);
		signal.throwIfAborted();
		return notes ?? [];
	}

	async prepareToolCall(effect: ToolEffect, signal: AbortSignal, path?: string): Promise<void> {
		const { path: root, cwd, repository, dependencyNames } = this.#worktree.state;
		const namesDependency =
			path !== undefined && isDependencyPath(encodePath(relative(root, resolve(cwd, path))), dependencyNames);
		if (effect === "external")
			this.#parentSnapshot ??= takeSnapshot(repository, this.#signal, true).catch(() => undefined);
		await raceWithAbort(Promise.resolve(this.#parentSnapshot), signal);
		await (effect === "command" || effect === "inspect" || namesDependency
			? this.waitForDependencies(signal)
			: this.waitForFiles(signal));
	}

	async runSetup<Result>(setup: () => Promise<Result>, signal: AbortSignal): Promise<Result> {
		if (this.#worktree.state.isScratch) return setup();
		const earlierChanges = this.#isFresh ? [] : (await scanWorktree(this.#worktree, signal)).changes;
		const childPaths = new Set(earlierChanges.map(({ path }) => path));
		return setup().finally(() => this.#recordSetup(childPaths, new AbortController().signal));
	}

	/** `childPaths` had changed before the setup command ran, so they stay the child's. */
	async #recordSetup(childPaths: ReadonlySet<string>, signal: AbortSignal): Promise<void> {
		const { changes, listing } = await scanWorktree(this.#worktree, signal);
		const { provisioned, leftovers, setupChanges: earlierChanges = [] } = this.#worktree.state;
		const sinceMs = await this.#worktree.readFileClock();
		const generated = listing.ignored.filter((path) => !leftovers.includes(path)).map((path) => ({ path, sinceMs }));
		const refreshed = leftovers.length > 0 ? provisioned : provisioned.map(({ path }) => ({ path, sinceMs }));
		const newChanges = changes.filter(({ path }) => !childPaths.has(path));
		const setupChanges = keepLatestChanges([...earlierChanges, ...newChanges]);
		await this.#worktree.update({ provisioned: [...refreshed, ...generated], setupChanges }, { fsync: false });
	}

	async close(signal: AbortSignal): Promise<WorkspaceOutcome> {
		using _lock = this.#lock;
		const worktree = this.#worktree;
		const parentSnapshot = await raceWithAbort(Promise.resolve(this.#parentSnapshot), signal);
		this.#closing.abort();
		const notes = [...(await this.#dependencies.catch(() => [])), ...this.#notes];
		try {
			if (!worktree.state.isScratch) notes.push(...(await saveWorktree(worktree, signal, this.#stopSignal)));
			if (parentSnapshot) notes.push(...(await this.#describeParentWrites(parentSnapshot, signal).catch(() => [])));
		} catch (error) {
			if (worktree.hasFiles || worktree.hasWork) {
				notes.push(
					`Its work could not be saved and is still in ${worktree.state.path}. apply tries again. ${getErrorMessage(error)}`,
				);
				return { worktree: worktree.toRecord("unapplied"), notes };
			}
		}
		if (worktree.hasWork)
			return { worktree: worktree.toRecord("unapplied"), changes: describeChanges(worktree), notes };
		// The next session's recovery removes whatever a failure leaves.
		await removeWorktree(worktree, "emptied", signal).catch(() => {});
		return { worktree: { ...worktree.toRecord("empty"), tip: undefined }, notes };
	}

	async release(): Promise<void> {
		using _lock = this.#lock;
		this.#closing.abort();
		await this.#dependencies.catch(() => {});
	}

	async #populate(base: WorktreeReference | undefined): Promise<string> {
		const worktree = this.#worktree;
		const { repository } = worktree.state;
		if (worktree.hasFiles) return repository;
		try {
			const { notes, sourceRoot } = base
				? await populateFromBase(worktree, base, this.#signal)
				: { notes: await populateFromCheckout(worktree, this.#signal), sourceRoot: repository };
			this.#notes.push(...notes);
			return sourceRoot;
		} catch (error) {
			throw new Error(`The worktree could not be made: ${getErrorMessage(error)}`, { cause: error });
		}
	}

	async #describeParentWrites(snapshot: Snapshot, signal: AbortSignal): Promise<string[]> {
		const { repository } = this.#worktree.state;
		const paths = await listTouchedPaths(snapshot, await takeSnapshot(repository, signal, true), signal);
		if (paths.length === 0) return [];
		const rest = paths.length > MAX_REPORTED_PATHS ? `, and ${paths.length - MAX_REPORTED_PATHS} more` : "";
		const list = paths.slice(0, MAX_REPORTED_PATHS).map(decodePath).join(", ");
		return [
			`It called a tool that its worktree does not confine, and these files in ${repository} changed afterwards, by that tool or another writer: ${list}${rest}`,
		];
	}
}
