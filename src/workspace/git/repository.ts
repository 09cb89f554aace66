import { join } from "node:path";
import { type BytePath, decodePath, isWithin } from "../files/paths.ts";
import { ALLOW_NO_MATCH, Git } from "./client.ts";

/** The user's repository, or a submodule or nested repository in its working tree. */
export interface Repository {
	/** Its directory in the outermost working tree: the empty string for that one. */
	readonly prefix: BytePath;
	readonly gitDir: string;
	readonly commonDir: string;
	readonly objectFormat: string;
	/** Undefined before the first commit. */
	readonly head?: string;
}

/** Rejects unless `prefix` is the top of a working tree. */
export async function inspectRepository(root: string, prefix: BytePath, signal: AbortSignal): Promise<Repository> {
	const git = new Git(join(root, decodePath(prefix)), signal);
	const queries = ["--show-prefix", "--git-dir", "--git-common-dir", "--show-object-format", "-q", "--verify", "HEAD"];
	const output = await git.run(["rev-parse", "--path-format=absolute", ...queries], ALLOW_NO_MATCH);
	const [outerPrefix, gitDir, commonDir, objectFormat, head] = output.split("\n");
	if (outerPrefix !== "" || !gitDir || !commonDir || !objectFormat)
		throw new Error(`${git.cwd} is not the top of a git working tree`);
	return { prefix, gitDir, commonDir, objectFormat, head };
}

/** Git with the configuration and objects of `repository`, and the files under `root`, which may be a copy. */
export function openWorkingTree(repository: Repository, root: string, signal: AbortSignal): Git {
	const directory = join(root, decodePath(repository.prefix));
	return new Git(directory, signal, { GIT_DIR: repository.gitDir, GIT_WORK_TREE: directory });
}

/** Git for the refs and objects of `repository`. It works when the working tree is gone. */
export function openObjectStore({ gitDir }: Pick<Repository, "gitDir">, signal: AbortSignal): Git {
	return new Git(gitDir, signal, { GIT_DIR: gitDir, GIT_WORK_TREE: gitDir });
}

/** The innermost of `repositories` that contains `path`. They are ordered outermost first. */
export function findOwner<Owner extends Repository>(repositories: readonly Owner[], path: BytePath): Owner | undefined {
	return repositories.findLast(({ prefix }) => prefix !== path && isWithin(prefix, path));
}
