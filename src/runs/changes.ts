export interface FileChange {
	readonly path: string;
	/** Git's letter: A, M, D or T. */
	readonly status: string;
	readonly added: number;
	readonly removed: number;
}

export interface Changes {
	readonly files: readonly FileChange[];
	readonly branch?: string;
	/** What the child made or edited that no branch holds: ignored files, special files and git directories. */
	readonly ignored?: readonly string[];
	/** Other writers that were at work in the same tree. */
	readonly overlapped?: readonly string[];
}

/** What the journal records of a worktree. The worktree's own state file is the source of truth about its work. */
export interface Worktree {
	/** The root of the checkout that it came from. */
	readonly repository: string;
	readonly commonDir: string;
	readonly path: string;
	/** The parent's subdirectory, inside the worktree. */
	readonly cwd: string;
	readonly branch: string;
	/** The commit that the work on `branch` starts from. */
	readonly base: string;
	/** The child's saved work. */
	readonly tip?: string;
	/** Written only by release 0.1.0: the commit of the parent's files at the last conflict. */
	readonly conflict?: string;
	/** After a failed apply: the task that has the child update its work. */
	readonly updateTask?: string;
	readonly state: "unapplied" | "applied" | "discarded" | "empty";
}

export interface UnappliedWork {
	readonly id: string;
	readonly agent: string;
	readonly task: string;
	readonly worktree: Worktree;
	readonly changes: Changes;
	readonly isFromOtherSession?: boolean;
}

export interface Conflict {
	readonly path: string;
	readonly cause: string;
}

export interface WorkReview {
	readonly files: readonly FileChange[];
	/** What would stop an apply now. */
	readonly conflicts: readonly Conflict[];
	/** A file's text before and after the work, unless it is binary or large. */
	readVersions(path: string): string[] | undefined;
}

/** Where the content of a removed worktree is kept. */
export interface Archive {
	readonly ref?: string;
	readonly directory?: string;
}

export interface DiscardOutcome {
	readonly id: string;
	readonly worktree: Worktree;
	/** Set if this call removed the worktree. */
	readonly archive?: Archive;
	readonly notes: readonly string[];
}

export interface ApplyOutcome extends DiscardOutcome {
	/** Absent when there was nothing to apply. */
	readonly files?: readonly FileChange[];
	readonly remainingFiles?: readonly FileChange[];
}

export interface DiffOutcome {
	readonly id: string;
	readonly worktree: Worktree;
	/** Absent when nothing is unapplied. */
	readonly files?: readonly FileChange[];
	readonly patch?: string;
	/** Holds the whole patch, if `patch` is truncated. */
	readonly patchFile?: string;
}

export function summarizeChanges(files: readonly FileChange[]): string {
	const total = (side: "added" | "removed") => files.reduce((sum, file) => sum + file[side], 0);
	return `${files.length} ${files.length === 1 ? "file" : "files"} +${total("added")} −${total("removed")}`;
}
