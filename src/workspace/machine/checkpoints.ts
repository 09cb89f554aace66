import { formatTruncatedList } from "../../runs/changes-text.ts";
import { type BytePath, decodePath, listAncestors } from "../files/paths.ts";
import { GITLINK_MODE, type TreeEntry } from "../git/client.ts";
import type { StoredWorktree } from "../worktree/store.ts";
import type { Argument, Connection } from "./connection.ts";
import { IgnoredFiles } from "./ignored-files.ts";
import { isSafePath, type RemoteChange, receiveFiles } from "./receive-files.ts";
import { joinFields, RemoteGit, splitFields } from "./remote-git.ts";

/** Git lists the files of a nested repository only if the index has an entry in its directory. */
const PLACEHOLDER_NAME = ".pi-deputy-placeholder";
const EMPTY_BLOB: TreeEntry = { mode: 0o100644, objectId: "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391" };

/** The state of a machine's files that the local worktree has. */
export interface Checkpoint {
	readonly tree: string;
	/** The permission bits that git cannot record. */
	readonly modes: ReadonlyMap<BytePath, number>;
}

const formatPaths = (paths: Iterable<BytePath>) => formatTruncatedList([...paths].map(decodePath), ", ");

/** Copies the changes on a machine into the local worktree that its files came from. */
export class Checkpoints {
	readonly #worktree: StoredWorktree;
	readonly #connection: Connection;
	readonly #git: RemoteGit;
	readonly #ignoredFiles: IgnoredFiles;
	readonly #rejectedPaths = new Set<BytePath>();
	#unreadablePaths: BytePath[] = [];
	/** The `find` tests for the directories whose modes the next scan skips. */
	#skipTests: Argument[] = [];
	#last: Checkpoint;
	/** The tree of the machine's index. Undefined after a failure to update it. */
	#stagedTree: string | undefined;

	constructor(worktree: StoredWorktree, connection: Connection, snapshot: Checkpoint) {
		this.#worktree = worktree;
		this.#connection = connection;
		this.#git = new RemoteGit(connection);
		this.#ignoredFiles = new IgnoredFiles(connection, worktree.state.dependencyNames);
		this.#last = snapshot;
		this.#stagedTree = snapshot.tree;
	}

	/** Declares what has changed so far to be output of the setup command, which stays on the machine. */
	async skipSetupOutput(): Promise<void> {
		const listing = await this.#listChanges();
		this.#last = await this.#stagePaths(listing.paths, listing.modes);
		await this.#ignoredFiles.skipSetupOutput(listing.ignoredEntries);
	}

	async save(): Promise<void> {
		const last = this.#last;
		// A background process may have changed a file while git read it.
		const next = await this.#stageChanges().catch(() => this.#stageChanges());
		const differences = next.tree === last.tree ? [] : await this.#git.listDifferences(last.tree, next.tree);
		const entries = new Map(differences.map(({ path, after }) => [path, after]));
		const modePaths = [...next.modes.keys(), ...last.modes.keys()].filter(
			(path) => next.modes.get(path) !== last.modes.get(path) && !entries.has(path),
		);
		for (const [path, entry] of modePaths.length > 0 ? await this.#git.listEntries() : [])
			if (next.modes.get(path) !== last.modes.get(path)) entries.set(path, entry);
		const changes: RemoteChange[] = [];
		for (const [path, entry] of entries) {
			if (!isSafePath(path) || entry?.mode === GITLINK_MODE) this.#rejectedPaths.add(path);
			else changes.push({ path, entry });
		}
		await receiveFiles(this.#worktree, this.#connection, changes, next.modes);
		this.#last = next;
	}

	/** Notes on what the last checkpoint left out. */
	listNotes(): string[] {
		const omissions = [
			["These ignored paths were too large to bring back", [...this.#ignoredFiles.droppedPaths]],
			["These files on the machine were unreadable, so their changes are lost", this.#unreadablePaths],
			["These paths from the machine were unsafe and left out", [...this.#rejectedPaths]],
		] as const;
		return omissions.flatMap(([text, paths]) => (paths.length > 0 ? `${text}: ${formatPaths(paths)}` : []));
	}

	/** One such path would fail the whole checkpoint. A file that has become a FIFO or socket counts as deleted. */
	async #excludeUnstageablePaths(paths: Set<BytePath>): Promise<Set<BytePath>> {
		const input = joinFields(paths);
		const fields = splitFields(await this.#connection.runOperation(["list_unstageable_paths"], { input }));
		const selectPaths = (prefix: string) =>
			fields.filter((field) => field.startsWith(prefix)).map((field) => field.slice(prefix.length));
		const specialPaths = selectPaths("special ");
		this.#unreadablePaths = selectPaths("unreadable ");
		await this.#git.removePaths(specialPaths);
		return paths.difference(new Set([...specialPaths, ...this.#unreadablePaths]));
	}

	async #stageChanges(): Promise<Checkpoint> {
		const { paths, ignoredEntries, modes } = await this.#listChanges();
		const ignoredFiles = await this.#ignoredFiles.selectFiles(ignoredEntries, paths);
		const keptPaths = paths.filter((path) => !this.#ignoredFiles.hasOutgrownLimit(path));
		return this.#stagePaths([...keptPaths, ...ignoredFiles], modes);
	}

	/** What differs from the machine's index, also in nested repositories. */
	async #listChanges() {
		const enteredDirectories = new Set<BytePath>();
		for (;;) {
			const fields = splitFields(await this.#connection.runOperation(["list_changes", ...this.#skipTests]));
			const takeSection = () => fields.splice(0, fields.indexOf("") + 1).slice(0, -1);
			const [paths, ignoredEntries] = [takeSection(), takeSection()];
			this.#skipTests = this.#ignoredFiles.buildSkipTests(ignoredEntries);
			const nested = paths.filter((path) => path.endsWith("/") && !enteredDirectories.has(path));
			if (nested.length === 0) return { paths, ignoredEntries, modes: parseModes(fields) };
			await this.#git.stageEntries(nested.map((directory) => [directory + PLACEHOLDER_NAME, EMPTY_BLOB]));
			for (const directory of nested) enteredDirectories.add(directory);
		}
	}

	/** Brings `paths` up to date in the machine's index. */
	async #stagePaths(paths: readonly BytePath[], modes: Checkpoint["modes"]): Promise<Checkpoint> {
		this.#unreadablePaths = [];
		if (paths.length === 0 && this.#stagedTree) return { tree: this.#stagedTree, modes };
		// Git refuses to look at a path behind a link, or at a directory, so such entries are removed by name.
		const ancestors = new Set(paths.flatMap(listAncestors));
		const isRetry = !this.#stagedTree;
		const hasReplacedPath = isRetry || paths.some((path) => ancestors.has(path));
		this.#stagedTree = undefined;
		const deleted = hasReplacedPath
			? await this.#git.listFields(["diff-files", "-z", "--name-only", "--diff-filter=D"])
			: [];
		await this.#git.removePaths(deleted);
		const remaining = new Set(paths).difference(new Set(deleted));
		const input = joinFields(isRetry ? await this.#excludeUnstageablePaths(remaining) : remaining);
		this.#stagedTree = String(await this.#connection.runOperation(["stage_paths"], { input })).trim();
		return { tree: this.#stagedTree, modes };
	}
}

/** Each field is one permission bit of a path: `400 ./PATH`. */
function parseModes(fields: readonly BytePath[]): Map<BytePath, number> {
	const modes = new Map<BytePath, number>();
	for (const field of fields) {
		const path = field.slice("400 ./".length);
		modes.set(path, (modes.get(path) ?? 0) | Number.parseInt(field.slice(0, 3), 8));
	}
	return modes;
}
