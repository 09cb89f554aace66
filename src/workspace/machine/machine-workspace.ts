import { basename, posix } from "node:path";
import { createMutex, raceWithAbort } from "../../lib/async.ts";
import { getErrorMessage } from "../../lib/errors.ts";
import type { Worktree } from "../../runs/changes.ts";
import type { ToolEffect, Workspace, WorkspaceOutcome } from "../workspace.ts";
import { WorktreeStore } from "../worktree/store.ts";
import { Checkpoints } from "./checkpoints.ts";
import type { Connection } from "./connection.ts";
import { sendSnapshot } from "./send-snapshot.ts";

export interface MachineOptions {
	readonly agentDirectory: string;
	readonly record: Worktree;
	/** Ends the preparation. */
	readonly signal: AbortSignal;
	/** The files are only for a check, so nothing comes back. */
	readonly isScratch?: boolean;
}

/**
 * A copy of a local worktree on a machine. Each checkpoint writes the machine's changes into the worktree, so saving,
 * `diff`, `apply`, `base` and recovery are the worktree's own.
 */
export class MachineWorkspace implements Workspace {
	readonly connection: Connection;
	/** The tree's root and the child's directory, on the machine. */
	readonly root: string;
	readonly cwd: string;
	/** The number of files that were sent. */
	fileCount = 0;
	readonly #local: Workspace;
	readonly #isScratch: boolean;
	readonly #closing = new AbortController();
	readonly #checkpoints: Promise<Checkpoints>;
	readonly #runExclusively = createMutex();
	#latestSave = Promise.resolve();
	#hasWritten = false;
	#isDirty = false;

	constructor(local: Workspace, connection: Connection, options: MachineOptions) {
		const { agentDirectory, record } = options;
		const signal = AbortSignal.any([options.signal, this.#closing.signal]);
		this.connection = connection;
		this.root = posix.join(connection.info.directory, "work");
		this.cwd = this.root + record.cwd.slice(record.path.length);
		this.#local = local;
		this.#isScratch = options.isScratch ?? false;
		this.#checkpoints = local.waitForFiles(signal).then(async () => {
			const worktree = new WorktreeStore(agentDirectory).load(basename(record.path));
			if (!worktree) throw new Error(`The worktree ${record.path} has no state.`);
			const snapshot = await sendSnapshot(worktree, connection, signal).catch((error) => {
				throw new Error(
					`The files could not be sent to the machine ${connection.machineName}: ${getErrorMessage(error)}`,
				);
			});
			this.fileCount = snapshot.fileCount;
			return new Checkpoints(worktree, connection, snapshot);
		});
		this.#checkpoints.catch(() => {});
	}

	async waitForFiles(signal: AbortSignal): Promise<void> {
		await raceWithAbort(this.#checkpoints, signal);
		signal.throwIfAborted();
	}

	/** Dependency directories stay here. The machine's `setup` command installs its own. */
	async waitForDependencies(signal: AbortSignal): Promise<readonly string[]> {
		await this.waitForFiles(signal);
		return [];
	}

	async prepareToolCall(effect: ToolEffect, signal: AbortSignal): Promise<void> {
		await this.waitForFiles(signal);
		await raceWithAbort(this.#latestSave, signal);
		if (effect === "external") await this.#local.prepareToolCall(effect, signal);
		if (this.#isScratch || (effect !== "write" && effect !== "command")) return;
		this.#isDirty = true;
		this.#hasWritten = true;
	}

	async runSetup<Result>(setup: () => Promise<Result>): Promise<Result> {
		const checkpoints = await this.#checkpoints;
		return this.#runExclusively(() => setup().finally(() => this.#isScratch || checkpoints.skipSetupOutput()));
	}

	/** Call it between turns. Unless a tool call may have written since the last checkpoint, it only waits for that one. */
	saveCheckpoint(): Promise<void> {
		if (this.#isDirty) this.#latestSave = this.#runExclusively(async () => (await this.#checkpoints).save());
		this.#isDirty = false;
		return this.#latestSave;
	}

	async close(signal: AbortSignal): Promise<WorkspaceOutcome> {
		this.#closing.abort();
		const saving = this.#hasWritten ? this.#runExclusively(() => this.#saveLastCheckpoint()) : Promise.resolve([]);
		await raceWithAbort(saving, signal);
		await this.disconnect();
		const notes = await saving;
		const outcome = await this.#local.close(signal);
		return { ...outcome, notes: [...notes, ...outcome.notes] };
	}

	/** Ends the machine's processes and deletes its copy, without saving. The local worktree stays open. */
	async disconnect(): Promise<void> {
		this.#closing.abort();
		await this.connection.close();
		await this.#checkpoints.catch(() => {});
	}

	async #saveLastCheckpoint(): Promise<string[]> {
		try {
			await this.connection.killProcesses();
			const checkpoints = await this.#checkpoints;
			await checkpoints.save();
			return checkpoints.listNotes();
		} catch (error) {
			return [`Its work is saved up to its last checkpoint, and anything later is lost: ${getErrorMessage(error)}`];
		}
	}
}
