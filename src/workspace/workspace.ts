import type { Changes, Worktree } from "../runs/changes.ts";

/**
 * What a tool call can do to files.
 * - `read`: a file tool that only reads.
 * - `write`: a file tool that writes in the workspace.
 * - `inspect`: a command of a read-only shell.
 * - `command`: any other shell command.
 * - `external`: a tool that the workspace does not confine, such as an MCP server's.
 */
export type ToolEffect = "read" | "write" | "inspect" | "command" | "external";

/** What a run leaves when its workspace closes. */
export interface WorkspaceOutcome {
	readonly changes?: Changes;
	readonly worktree?: Worktree;
	readonly notes: readonly string[];
}

/** The files that one run works on. Opening one starts its preparation, which overlaps the child's first request. */
export interface Workspace {
	/** Resolves once the files are complete. Rejects with the reason if they cannot be made. */
	waitForFiles(signal: AbortSignal): Promise<void>;

	/** Resolves once the dependency directories are copied too, with a note for each that is missing. */
	waitForDependencies(signal: AbortSignal): Promise<readonly string[]>;

	/** Resolves once a tool call with `effect` may run. `path` is the call's file argument, if it has one. */
	prepareToolCall(effect: ToolEffect, signal: AbortSignal, path?: string): Promise<void>;

	/** Runs `setup`. What it writes is not the child's work, also if it rejects. */
	runSetup<Result>(setup: () => Promise<Result>, signal: AbortSignal): Promise<Result>;

	/**
	 * Ends the preparation, saves the work and releases the workspace. Call it once, after the run's commands have ended.
	 * It never rejects, and nothing is running when it resolves. After `signal` aborts, unsaved work stays in place.
	 */
	close(signal: AbortSignal): Promise<WorkspaceOutcome>;

	/** Called instead of `close` when another process will continue the run. Without it, `close` is called. */
	release?(): Promise<void>;
}
