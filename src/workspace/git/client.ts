import { GIT_REPOSITORY_VARIABLES } from "../../lib/git-variables.ts";
import type { BytePath } from "../files/paths.ts";
import { forEachSliced } from "../files/time-slice.ts";
import { type ProcessOptions, type ProcessResult, runProcess } from "../subprocess.ts";

/** Keeps the user's hooks, file system monitor and maintenance out of our git commands. */
const CONFIG_ARGUMENTS = [
	"core.hooksPath=/dev/null",
	// Hooks that the configuration defines ignore `core.hooksPath`. Our commands trigger only these two events.
	"hook.reference-transaction.enabled=false",
	"hook.post-index-change.enabled=false",
	"core.fsmonitor=false",
	"core.splitIndex=false",
	"core.safecrlf=false",
	"core.ignoreStat=false",
	"gc.auto=0",
	"log.showSignature=false",
].flatMap((setting) => ["-c", setting]);

/** These change how git reads a path or where it finds attributes. */
const PATH_VARIABLES = [
	"GIT_LITERAL_PATHSPECS",
	"GIT_GLOB_PATHSPECS",
	"GIT_NOGLOB_PATHSPECS",
	"GIT_ICASE_PATHSPECS",
	"GIT_ATTR_SOURCE",
];

const ENVIRONMENT = {
	...Object.fromEntries([...GIT_REPOSITORY_VARIABLES, ...PATH_VARIABLES].map((name) => [name, undefined])),
	GIT_AUTHOR_NAME: "pi-deputy",
	GIT_AUTHOR_EMAIL: "pi-deputy@localhost",
	GIT_COMMITTER_NAME: "pi-deputy",
	GIT_COMMITTER_EMAIL: "pi-deputy@localhost",
	GIT_TERMINAL_PROMPT: "0",
	LC_ALL: "C",
};

export const GITLINK_MODE = 0o160000;

/** The mode that git records for a file or link with this `st_mode`. */
export function getGitMode({ mode }: { mode: number }): number {
	if ((mode & 0o170000) === 0o120000) return 0o120000;
	return mode & 0o100 ? 0o100755 : 0o100644;
}

/** An entry of a tree or an index. */
export interface TreeEntry {
	readonly mode: number;
	readonly objectId: string;
}

/** For the commands that answer "no" with exit code 1. */
export const ALLOW_NO_MATCH = { isExpectedExit: (exitCode: number) => exitCode === 1 };

type CommandOptions = Pick<ProcessOptions, "input" | "isExpectedExit">;

/** Runs git commands in one directory, with one environment, until `signal` aborts. */
export class Git {
	readonly cwd: string;
	readonly signal: AbortSignal;
	readonly #env: NodeJS.ProcessEnv;

	constructor(cwd: string, signal: AbortSignal, env: NodeJS.ProcessEnv = {}) {
		this.cwd = cwd;
		this.signal = signal;
		this.#env = env;
	}

	withEnvironment(env: NodeJS.ProcessEnv): Git {
		return new Git(this.cwd, this.signal, { ...this.#env, ...env });
	}

	execute(args: readonly string[], options: CommandOptions = {}): Promise<ProcessResult> {
		const env = { ...process.env, ...ENVIRONMENT, ...this.#env };
		const argv = ["git", "-C", this.cwd, ...CONFIG_ARGUMENTS, ...args];
		return runProcess(`git ${args[0]}`, argv, { ...options, env, signal: this.signal });
	}

	/** Returns stdout without its last newline. */
	async run(args: readonly string[], options?: CommandOptions): Promise<string> {
		return (await this.execute(args, options)).stdout.toString().replace(/\n$/, "");
	}

	/** Returns the NUL-terminated fields of stdout. */
	async listFields(args: readonly string[], options?: CommandOptions): Promise<BytePath[]> {
		return (await this.execute(args, options)).stdout.toString("latin1").split("\0").slice(0, -1);
	}

	/** Runs a command with `-z` that reads `records` from stdin, unless there are none. */
	async sendRecords(args: readonly string[], records: readonly BytePath[], options?: CommandOptions) {
		if (records.length === 0) return [];
		return this.listFields(args, { ...options, input: Buffer.from(`${records.join("\0")}\0`, "latin1") });
	}

	/** Stages the files at `paths` as they are on disk, through the repository's filters. */
	async stagePaths(paths: readonly BytePath[]): Promise<void> {
		await this.sendRecords(["update-index", "--add", "--replace", "-z", "--stdin"], paths);
	}

	/** Removes `paths` from the index, whatever is on disk. */
	async removePaths(paths: readonly BytePath[]): Promise<void> {
		await this.sendRecords(["update-index", "--force-remove", "-z", "--stdin"], paths);
	}

	/** Writes index entries without reading the files. */
	async stageEntries(entries: readonly (readonly [BytePath, TreeEntry])[]): Promise<void> {
		const records = entries.map(([path, { mode, objectId }]) => `${mode.toString(8)} ${objectId}\t${path}`);
		await this.sendRecords(["update-index", "-z", "--index-info"], records);
	}

	/** The entries of `commit` by path, in index order. Without a commit, those of the index. */
	async listEntries(commit?: string): Promise<Map<BytePath, TreeEntry>> {
		const lines = await this.listFields(commit ? ["ls-tree", "-r", "-z", commit] : ["ls-files", "--stage", "-z"]);
		const entries = new Map<BytePath, TreeEntry>();
		await forEachSliced(lines, this.signal, (line) => {
			const tabIndex = line.indexOf("\t");
			const objectId = commit ? line.slice(line.indexOf(" ", 7) + 1, tabIndex) : line.slice(7, tabIndex - 2);
			entries.set(line.slice(tabIndex + 1), { mode: Number.parseInt(line.slice(0, 6), 8), objectId });
		});
		return entries;
	}

	/** The entries that differ between two commits or trees. */
	async listDifferences(
		from: string,
		to: string,
	): Promise<{ path: BytePath; before?: TreeEntry; after?: TreeEntry }[]> {
		const fields = await this.listFields(["diff-tree", "-r", "-z", "--no-renames", from, to]);
		const toEntry = (mode = "", objectId = "") =>
			Number(mode) ? { mode: Number.parseInt(mode, 8), objectId } : undefined;
		return fields.flatMap((path, index) => {
			if (index % 2 === 0) return [];
			const [beforeMode, afterMode, beforeId, afterId] = fields[index - 1]?.slice(1).split(" ") ?? [];
			return [{ path, before: toEntry(beforeMode, beforeId), after: toEntry(afterMode, afterId) }];
		});
	}

	async resolveRevision(revision: string): Promise<string | undefined> {
		return (await this.run(["rev-parse", "-q", "--verify", revision], ALLOW_NO_MATCH)) || undefined;
	}

	async findMergeBase(first: string, second: string): Promise<string | undefined> {
		return (await this.run(["merge-base", first, second], ALLOW_NO_MATCH)) || undefined;
	}

	/** Commits the index on top of `parent`. Returns `parent` itself if the tree is the same. */
	async commitIndex(parent: string | undefined, message: string): Promise<string> {
		const [tree, parentTree] = await Promise.all([
			this.run(["write-tree", "--missing-ok"]),
			parent && this.resolveRevision(`${parent}^{tree}`),
		]);
		if (parent && tree === parentTree) return parent;
		return this.run(["commit-tree", "--no-gpg-sign", ...(parent ? ["-p", parent] : []), "-m", message, tree]);
	}

	/** The members of `paths` that the ignore rules match, whether or not they are tracked. */
	async filterIgnored(paths: readonly BytePath[]): Promise<Set<BytePath>> {
		// `./` keeps a leading colon from being read as pathspec magic.
		const records = paths.map((path) => `./${path}`);
		const matches = await this.sendRecords(["check-ignore", "--no-index", "-z", "--stdin"], records, ALLOW_NO_MATCH);
		return new Set(matches.map((path) => path.slice(2)));
	}
}
