import { existsSync, mkdirSync, readFileSync, statSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import writeFileAtomic from "write-file-atomic";
import { getErrorMessage } from "../../lib/errors.ts";
import type { Worktree } from "../../runs/changes.ts";
import { BlobStore } from "../files/blob-store.ts";
import { hasErrorCode } from "../files/paths.ts";
import { getExpiryMarkerPath, WorktreeLocations } from "./locations.ts";
import { type Manifest, STATE_VERSION, type WorktreeDescriptor, type WorktreeState } from "./state.ts";

/** Loads and creates the state of worktrees. */
export class WorktreeStore extends WorktreeLocations {
	/** Throws for a state file that this release cannot read. */
	load(name: string): StoredWorktree | undefined {
		const file = join(this.getStateDirectory(name), "state.json");
		try {
			const state: WorktreeState = JSON.parse(readFileSync(file, "utf8"));
			if (state.version !== STATE_VERSION) throw new Error(`its version is ${state.version}, not ${STATE_VERSION}`);
			return new StoredWorktree(this, state);
		} catch (error) {
			if (hasErrorCode(error, "ENOENT", "ENOTDIR")) return undefined;
			throw new Error(`${file} cannot be read: ${getErrorMessage(error)}`);
		}
	}

	/** The worktrees of the repository at `commonDir`, from any of its checkouts, oldest first. */
	list(commonDir: string): StoredWorktree[] {
		const worktrees = this.listStateNames().flatMap((name) => {
			try {
				return this.load(name) ?? [];
			} catch {
				return []; // Its own session reports the error. It must not hide other work.
			}
		});
		return worktrees
			.filter(({ state }) => state.commonDir === commonDir)
			.sort((first, second) => first.state.createdAt - second.state.createdAt);
	}

	getBlobStore(name: string): BlobStore {
		return new BlobStore(join(this.getStateDirectory(name), "blobs"));
	}

	async create(descriptor: WorktreeDescriptor, initial: Partial<WorktreeState> = {}): Promise<StoredWorktree> {
		const worktree = new StoredWorktree(this, {
			version: STATE_VERSION,
			...descriptor,
			createdAt: Date.now(),
			isPopulated: false,
			isSaved: false,
			repositories: [],
			exports: [],
			changes: [],
			files: [],
			applied: [],
			leftovers: [],
			provisioned: [],
			unresolvedPaths: [],
			...initial,
		});
		mkdirSync(worktree.blobs.directory, { recursive: true, mode: 0o700 });
		await worktree.update({}, { fsync: false });
		return worktree;
	}
}

/** One worktree's state. Only the holder of its lock may change it. */
export class StoredWorktree {
	readonly store: WorktreeStore;
	readonly directory: string;
	readonly blobs: BlobStore;
	/** Holds the objects of the base commits, whatever happens to the private repositories. */
	readonly objectDirectory: string;
	/** Holds an incomplete copy, on the worktree's file system. */
	readonly stagingDirectory: string;
	#state: WorktreeState;
	#manifest: Manifest | undefined;

	constructor(store: WorktreeStore, state: WorktreeState) {
		this.store = store;
		this.directory = store.getStateDirectory(state.name);
		this.blobs = store.getBlobStore(state.name);
		this.objectDirectory = join(this.directory, "objects");
		this.stagingDirectory = `${state.path}.partial`;
		this.#state = state;
	}

	get state(): WorktreeState {
		return this.#state;
	}

	/** Whether the directory is complete, so that a missing file is the child's deletion. */
	get hasFiles(): boolean {
		const { isPopulated, path } = this.#state;
		return isPopulated && existsSync(path) && existsSync(getExpiryMarkerPath(path) ?? path);
	}

	get hasWork(): boolean {
		return this.#state.changes.length > 0 || this.#state.leftovers.length > 0;
	}

	async update(patch: Partial<WorktreeState>, { fsync = true } = {}): Promise<void> {
		const state = { ...this.#state, ...patch };
		await writeFileAtomic(join(this.directory, "state.json"), JSON.stringify(state), { fsync, mode: 0o600 });
		this.#state = state;
	}

	async readManifest(): Promise<Manifest> {
		this.#manifest ??= JSON.parse(await readFile(join(this.directory, "manifest.json"), "utf8")) as Manifest;
		return this.#manifest;
	}

	/** It need not be atomic: nothing reads it until `isPopulated` is set. */
	async writeManifest(manifest: Manifest): Promise<void> {
		await writeFile(join(this.directory, "manifest.json"), JSON.stringify(manifest));
		this.#manifest = manifest;
	}

	/** Returns a time that is at least the `ctime` of every earlier write, and less than that of every later one. */
	async readFileClock(): Promise<number> {
		const file = join(this.directory, "clock");
		const touch = () => writeFile(file, "0").then(() => statSync(file).ctimeMs);
		const timeMs = await touch();
		while ((await touch()) === timeMs) await sleep(1);
		return timeMs;
	}

	/** The summary that the journal keeps. */
	toRecord(status: Worktree["state"]): Worktree {
		const { repository, commonDir, path, cwd, branch, repositories, exports, updateTask } = this.#state;
		const tip = exports.find(({ prefix }) => prefix === "")?.tip;
		const base = repositories[0]?.exportParent ?? repositories[0]?.baseCommit ?? "";
		return { repository, commonDir, path, cwd, branch, base, tip, updateTask, state: status };
	}
}
