import { existsSync, readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { type BytePath, decodePath, joinPath } from "../files/paths.ts";
import type { Git } from "../git/client.ts";
import { openWorkingTree } from "../git/repository.ts";
import { openPrivateRepository } from "./private-repository.ts";
import type { CopiedRepository } from "./state.ts";
import type { StoredWorktree } from "./store.ts";

/** Reads what the child did with git in one private repository. It may be damaged or gone, which never blocks a save. */
export class ChildRepository {
	readonly worktree: StoredWorktree;
	/** The user's repository that it was copied from. */
	readonly source: CopiedRepository;
	readonly gitDir: string;
	/** Git with the user's configuration that can also read the child's objects. It must not write objects. */
	readonly reader: Git;
	/** `reader`, with the child's index. */
	readonly #indexReader: Git;
	readonly #privateGit: Git;

	constructor(worktree: StoredWorktree, source: CopiedRepository, signal: AbortSignal) {
		const { path: root } = worktree.state;
		this.worktree = worktree;
		this.source = source;
		this.gitDir = join(root, decodePath(source.prefix), ".git");
		const alternates = [worktree.objectDirectory, join(this.gitDir, "objects")]
			.filter(existsSync)
			.map((path) => (path.includes(delimiter) ? JSON.stringify(path) : path));
		this.reader = openWorkingTree(source, root, signal).withEnvironment({
			GIT_ALTERNATE_OBJECT_DIRECTORIES: alternates.join(delimiter),
		});
		this.#indexReader = this.reader.withEnvironment({ GIT_INDEX_FILE: join(this.gitDir, "index") });
		this.#privateGit = openPrivateRepository(source, root, signal);
	}

	/** Resolves to undefined if `read` fails. Only an abort rejects. */
	tryRead<Value>(read: Promise<Value>): Promise<Value | undefined> {
		return read.catch(() => void this.reader.signal.throwIfAborted());
	}

	/** Runs a git command with `-z` on the child's index. */
	queryIndex(args: readonly string[]): Promise<BytePath[] | undefined> {
		return this.tryRead(this.#indexReader.listFields(args));
	}

	readHead(): Promise<string | undefined> {
		return this.tryRead(this.#privateGit.resolveRevision("HEAD^{commit}"));
	}

	/** The new paths in the child's index. They count as its work even if the ignore rules match them. */
	async listStagedAdditions(): Promise<BytePath[]> {
		const { prefix, baseCommit } = this.source;
		const args = ["diff-index", "--cached", "--name-only", "--diff-filter=A", "-z", `${baseCommit}`, "--"];
		return (await this.queryIndex(args))?.map((path) => joinPath(prefix, path)) ?? [];
	}

	/** Whether there is a stash, or a commit that `savedCommits` do not reach. */
	async hasUnsavedCommits(savedCommits: readonly string[]): Promise<boolean> {
		const input = `${[...this.#listDetachedTips(), ...savedCommits.map((commit) => `^${commit}`)].join("\n")}\n`;
		const tips = ["--branches", "--tags", "--glob=refs/stas[h]", "HEAD", "--stdin"];
		const args = ["rev-list", "--max-count=1", "--ignore-missing", ...tips];
		return Boolean(await this.tryRead(this.#privateGit.run(args, { input })));
	}

	/** The child starts on a detached HEAD, so only the reflog has the commits that it made before a checkout. */
	#listDetachedTips(): string[] {
		try {
			const reflog = readFileSync(join(this.gitDir, "logs/HEAD"), "latin1");
			return reflog.match(/(?<=\tcheckout: moving from )[\da-f]{40,64}(?= to )/g) ?? [];
		} catch {
			return [];
		}
	}
}

/** In the order of `state.repositories`. */
export function openChildRepositories(worktree: StoredWorktree, signal: AbortSignal): ChildRepository[] {
	return worktree.state.repositories.map((source) => new ChildRepository(worktree, source, signal));
}
