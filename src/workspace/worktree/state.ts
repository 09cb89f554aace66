// The stored formats of a worktree: `state.json` and `manifest.json`. The state file is the source of truth about
// unapplied work, for every session and process.
import type { FileChange } from "../../runs/changes.ts";
import type { Change, FileVersion } from "../files/blob-store.ts";
import type { BytePath } from "../files/paths.ts";
import type { Repository } from "../git/repository.ts";

export const STATE_VERSION = 1;

/** What each run sets anew. */
export interface WorktreeSettings {
	/** The `worktreeDependencies` setting. */
	readonly dependencyNames: readonly string[];
	readonly verifyCommand?: string;
	/** The shell of `verifyCommand`: read-only, confined to its directory, or else full. */
	readonly isShellReadOnly?: boolean;
	readonly isShellConfined?: boolean;
	readonly hasNetwork?: boolean;
	/** The name or pattern of the machine that runs the commands. The worktree then gets no dependency directories. */
	readonly machine?: string;
	/** A merged tree for verification, whose changes are never saved. */
	readonly isScratch?: boolean;
}

export interface WorktreeDescriptor extends WorktreeSettings {
	/** Names the worktree's directories and its lock: the child's session id. */
	readonly name: string;
	readonly id: string;
	readonly agent: string;
	readonly task: string;
	/** The root of the checkout that it came from. */
	readonly repository: string;
	readonly commonDir: string;
	readonly path: string;
	readonly cwd: string;
	readonly branch: string;
}

export interface CopiedRepository extends Repository {
	/** `head` plus the parent's uncommitted work. The child's HEAD starts here. */
	readonly baseCommit?: string;
	/** Untracked paths that `baseCommit` lacks: large files and nested repositories. `git clean -x` deletes them. */
	readonly hiddenPaths?: readonly BytePath[];
	/** With `base`: the other child's saved commit, which this child's branch continues. */
	readonly exportParent?: string;
}

/** A branch that we created in one of the user's repositories. */
export interface ExportedBranch {
	readonly prefix: BytePath;
	readonly gitDir: string;
	readonly branch: string;
	readonly tip: string;
}

/** The intent log of an apply. The blob store holds both sides of each write. */
export interface PendingApply {
	readonly writes: readonly Change[];
	/** The paths of the changes that count as applied once all writes are made. */
	readonly paths: readonly BytePath[];
}

export interface WorktreeState extends WorktreeDescriptor {
	readonly version: typeof STATE_VERSION;
	readonly createdAt: number;
	readonly isPopulated: boolean;
	/** False from the start of a run until `changes` describes what the run left. */
	readonly isSaved: boolean;
	/** Outermost first. */
	readonly repositories: readonly CopiedRepository[];
	readonly exports: readonly ExportedBranch[];
	/** Identifies the changes and commits that `exports` holds. */
	readonly exportKey?: string;
	/** The unapplied work. */
	readonly changes: readonly Change[];
	readonly files: readonly FileChange[];
	/** Changes that an apply with `paths` has taken. Their `after` replaces the manifest's version. */
	readonly applied: readonly Change[];
	/** The parent's files that an apply deleted and that the branch lacks. The child may not have meant to delete them. */
	readonly deletedFiles?: readonly Change[];
	/** What the child made that no branch holds: ignored files, special files and git directories. */
	readonly leftovers: readonly BytePath[];
	/** Ignored paths that are not the child's. Only what is written in them after `sinceMs` is. */
	readonly provisioned: readonly { readonly path: BytePath; readonly sinceMs: number }[];
	/** What `worktreeSetup` changed in files that are not ignored. A file that still equals `after` is not the child's. */
	readonly setupChanges?: readonly Change[];
	/** Differs from the parent's present fingerprint once any of its files has changed. */
	readonly parentFingerprint?: string;
	readonly base?: Pick<WorktreeState, "name" | "id" | "branch" | "createdAt">;
	readonly pendingApply?: PendingApply;
	/** An apply failed on the parent's newer files, so the next run starts by merging them, and gets this task. */
	readonly updateTask?: string;
	/** Files in which that merge put conflict markers. */
	readonly unresolvedPaths: readonly BytePath[];
	/** What the migration from a linked git worktree moved aside. */
	readonly migratedArchive?: string;
}

export interface ManifestEntry extends FileVersion {
	readonly path: BytePath;
	/** While the copy has this signature, it need not be hashed again. */
	readonly signature: string;
	readonly birthtimeMs: number;
}

/** The files as the child found them. */
export interface Manifest {
	readonly files: readonly ManifestEntry[];
	/** Paths that may differ from the `head` of their repository. */
	readonly uncommittedPaths: readonly BytePath[];
	/** The commits that the user's refs pointed to. */
	readonly refTips: readonly string[];
	readonly includedPaths: readonly BytePath[];
	readonly dependencyPaths: readonly BytePath[];
	/** All ignored paths of the parent's. */
	readonly ignoredPaths: readonly BytePath[];
}
