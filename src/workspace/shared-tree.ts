import { createLazyImport, raceWithAbort } from "../lib/async.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { findRepositoryRoot } from "../lib/paths.ts";
import type { FileChange } from "../runs/changes.ts";
import type { ToolEffect, Workspace, WorkspaceOutcome } from "./workspace.ts";
import type { WriteTracker } from "./write-tracker.ts";

const importChangeTrackerModule = createLazyImport(() => import("./change-tracker.ts"));

/** Carries change tracking to another process. A `SharedTree` reads what an earlier one left, then sets the functions. */
export interface BaselineHolder {
	readonly savedBaseline?: Buffer;
	serializeBaseline?(): Buffer;
	listOverlapped?(): readonly string[];
	onBaselineCreated?(): void;
}

/** The parent's own files. Changes are tracked from the first tool call that can write, so a reader costs no git call. */
export class SharedTree implements Workspace {
	readonly #root: string;
	readonly #beginWrite: () => () => string[];
	readonly #runSignal: AbortSignal;
	readonly #holder: BaselineHolder;
	readonly #notes: string[] = [];
	#tracking: Promise<((signal: AbortSignal) => Promise<FileChange[]>) | undefined> | undefined;
	#endWrite: (() => string[]) | undefined;

	constructor(
		root: string,
		childId: string,
		writeTracker: WriteTracker,
		runSignal: AbortSignal,
		holder: BaselineHolder = {},
	) {
		const overlapped = new Set(holder.listOverlapped?.());
		holder.listOverlapped = () => [...overlapped];
		this.#holder = holder;
		this.#root = root;
		this.#beginWrite = () => writeTracker.begin(root, childId, overlapped);
		this.#runSignal = runSignal;
		if (holder.savedBaseline) this.#tracking = this.#startTracking();
	}

	async waitForFiles(): Promise<void> {}

	async waitForDependencies(): Promise<readonly string[]> {
		return [];
	}

	runSetup<Result>(setup: () => Promise<Result>): Promise<Result> {
		return setup();
	}

	async prepareToolCall(effect: ToolEffect, signal: AbortSignal): Promise<void> {
		if (effect === "read" || effect === "inspect") return;
		this.#tracking ??= this.#startTracking();
		await raceWithAbort(this.#tracking, signal);
		signal.throwIfAborted();
	}

	async close(signal: AbortSignal): Promise<WorkspaceOutcome> {
		const listChanges = await this.#tracking;
		const files = await listChanges?.(signal).catch((error) => this.#addFailureNote(error));
		const writers = this.#endWrite?.() ?? [];
		const changes = files?.length ? { files, overlapped: writers.length > 0 ? writers : undefined } : undefined;
		return { changes, notes: this.#notes };
	}

	async release(): Promise<void> {
		this.#endWrite?.();
	}

	async #startTracking() {
		if (!findRepositoryRoot(this.#root)) return undefined;
		this.#endWrite = this.#beginWrite();
		try {
			const tracker = await importChangeTrackerModule();
			const { savedBaseline } = this.#holder;
			const baseline = savedBaseline
				? tracker.deserializeBaseline(savedBaseline)
				: await tracker.createBaseline(this.#root, this.#runSignal);
			this.#holder.serializeBaseline = () => tracker.serializeBaseline(baseline);
			this.#holder.onBaselineCreated?.();
			return (signal: AbortSignal) => tracker.listChanges(this.#root, baseline, signal);
		} catch (error) {
			return this.#runSignal.aborted ? undefined : this.#addFailureNote(error);
		}
	}

	#addFailureNote(error: unknown): undefined {
		this.#notes.push(`Its changes cannot be listed: ${getErrorMessage(error)}`);
	}
}
