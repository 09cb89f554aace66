import { realpathSync } from "node:fs";
import { join, relative } from "node:path";
import { getErrorMessage } from "../../lib/errors.ts";
import { findRepositoryRoot } from "../../lib/paths.ts";
import type { Worktree } from "../../runs/changes.ts";
import { encodePath } from "../files/paths.ts";
import { Git } from "../git/client.ts";
import { inspectRepository } from "../git/repository.ts";
import { listSubagentBranches } from "./branch.ts";
import { listMissingPaths } from "./ignored.ts";
import { getTreesDirectory } from "./locations.ts";

/** The first version with `git add --sparse`. */
const MIN_GIT_VERSION = "2.34";

export interface WorktreeRequest {
	/** The directory in the parent's checkout that the child would otherwise work in. */
	readonly cwd: string;
	readonly agentDirectory: string;
	readonly name: string;
	readonly dependencyNames: readonly string[];
}

export interface WorktreePlan {
	readonly worktree: Omit<Worktree, "branch">;
	/** The ignored paths that the worktree lacks. A directory ends with a slash. */
	readonly missingPaths: readonly string[];
	/** The child ids in the names of existing branches, which may be work that is not migrated yet. */
	readonly branchIds: readonly string[];
}

/** Says where a worktree goes, without creating it. Throws if none can work. */
export async function planWorktree(request: WorktreeRequest, signal: AbortSignal): Promise<WorktreePlan> {
	const { cwd, agentDirectory, name, dependencyNames } = request;
	const root = findRepositoryRoot(cwd);
	if (!root) throw new Error(`A worktree needs a git repository, and ${cwd} is not in one.`);
	const git = new Git(root, signal);
	try {
		const subdirectory = relative(root, realpathSync.native(cwd));
		const [repository] = await Promise.all([inspectRepository(root, "", signal), assertGitVersion(git)]);
		const [missingPaths, branches, ignored] = await Promise.all([
			listMissingPaths(root, repository, dependencyNames, signal),
			listSubagentBranches(git),
			git.filterIgnored(subdirectory ? [encodePath(subdirectory)] : []),
		]);
		if (branches.includes("subagent"))
			throw new Error('a branch named "subagent" prevents subagent/… branches. Rename it');
		if (ignored.size > 0) throw new Error(`git ignores ${subdirectory}, so it would be empty there`);
		const path = join(getTreesDirectory(agentDirectory, root), name);
		const { commonDir, head: base = "" } = repository;
		return {
			worktree: { repository: root, commonDir, path, cwd: join(path, subdirectory), base, state: "empty" },
			missingPaths,
			branchIds: branches.map((branch) => branch.replace(/^subagent\/|-[\da-f]{6}(-[\da-f]{7})?$/g, "")),
		};
	} catch (error) {
		throw new Error(`No worktree can be made of ${root}: ${getErrorMessage(error)}.`);
	}
}

async function assertGitVersion(git: Git): Promise<void> {
	if ((await git.run(["version"])).localeCompare(`git version ${MIN_GIT_VERSION}`, "en", { numeric: true }) < 0)
		throw new Error(`it needs git ${MIN_GIT_VERSION} or later`);
}
