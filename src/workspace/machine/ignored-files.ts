import { type BytePath, isWithinAny, listAncestors } from "../files/paths.ts";
import { isDependencyPath } from "../worktree/ignored.ts";
import type { Argument, Connection } from "./connection.ts";
import { joinFields, splitFields, toArguments } from "./remote-git.ts";

/** New ignored files are mostly build output, so only this much of them comes back. */
const MAX_IGNORED_KB = 64 * 1024;
const MAX_IGNORED_PATHS = 1000;

/** Selects the ignored files that a checkpoint includes: those that the child wrote, outside dependency directories. */
export class IgnoredFiles {
	/** The paths that were over the limit in the last `selectFiles`. */
	droppedPaths: ReadonlySet<BytePath> = new Set();
	readonly #connection: Connection;
	readonly #dependencyNames: readonly string[];
	/** Git stops listing a path once it is staged, but it must still be measured. */
	readonly #newPaths = new Set<BytePath>();
	readonly #selectedFiles = new Set<BytePath>();
	#setupPaths = new Set<BytePath>();

	constructor(connection: Connection, dependencyNames: readonly string[]) {
		this.#connection = connection;
		this.#dependencyNames = dependencyNames;
	}

	/** The `find` tests for the dependency directories in `entries`. One that git does not ignore is part of the work. */
	buildSkipTests(entries: readonly BytePath[]): Argument[] {
		const directories = entries.filter((path) => path.endsWith("/") && isDependencyPath(path, this.#dependencyNames));
		const patterns = directories
			.slice(0, MAX_IGNORED_PATHS)
			.map((path) => path.slice(0, -1).replace(/[*?[\\]/g, "\\$&"));
		return toArguments(patterns).flatMap((pattern) => ["-o", "-path", pattern]);
	}

	/** Only files that change later in `entries`, which git lists as ignored, are the child's. */
	async skipSetupOutput(entries: readonly BytePath[]): Promise<void> {
		this.#setupPaths = new Set(this.#toPaths(entries));
		if (this.#setupPaths.size > 0) await this.#connection.runOperation(["mark_setup_end"]);
	}

	/** Returns the files of the smallest paths, up to the limit. `entries` are those that git lists as ignored. */
	async selectFiles(entries: readonly BytePath[], changedPaths: readonly BytePath[]): Promise<BytePath[]> {
		// Git refuses a path behind a link, and lists a directory only with a trailing slash.
		const nonDirectories = new Set([...entries, ...changedPaths]);
		for (const path of this.#newPaths)
			if (listAncestors(path).some((ancestor) => nonDirectories.has(ancestor))) this.#newPaths.delete(path);
		for (const path of this.#toPaths(entries))
			if (!isWithinAny(this.#newPaths, path) && !isWithinAny(this.#setupPaths, path)) this.#newPaths.add(path);
		const setupFiles = await this.#listEditedSetupFiles();
		if (this.#newPaths.size + setupFiles.length > MAX_IGNORED_PATHS) await this.#forgetDeletedPaths();
		const paths = [...this.#newPaths, ...setupFiles];
		const sizes = await this.#measureIncludedFiles(paths.slice(0, MAX_IGNORED_PATHS));
		let totalKb = 0;
		const keptPaths = sizes
			.sort((first, second) => first.sizeKb - second.sizeKb)
			.flatMap(({ path, sizeKb }) => {
				totalKb += sizeKb;
				return totalKb <= MAX_IGNORED_KB ? [path] : [];
			});
		this.droppedPaths = new Set(paths).difference(new Set(keptPaths));
		if (keptPaths.length === 0) return [];
		const files = await this.#findFiles(["find_files", ...toArguments(keptPaths), ...this.#getPruneExpression(), "-o"]);
		for (const path of files) this.#selectedFiles.add(path);
		return files;
	}

	/** Whether an earlier checkpoint included `path`, which has since grown past the limit. */
	hasOutgrownLimit(path: BytePath): boolean {
		return this.#selectedFiles.has(path) && isWithinAny(this.droppedPaths, path);
	}

	#toPaths(entries: readonly BytePath[]): BytePath[] {
		const paths = entries.map((path) => path.replace(/\/$/, ""));
		// Git also lists a directory that holds nothing but ignored entries.
		const ancestors = new Set(paths.flatMap(listAncestors));
		return paths.filter((path) => !ancestors.has(path) && !isDependencyPath(path, this.#dependencyNames));
	}

	#getPruneExpression(): string[] {
		return ["(", "-name", ".git", ...this.#dependencyNames.flatMap((name) => ["-o", "-name", name]), ")", "-prune"];
	}

	async #forgetDeletedPaths(): Promise<void> {
		if (this.#newPaths.size === 0) return;
		const reply = await this.#connection.runOperation(["list_missing_paths"], { input: joinFields(this.#newPaths) });
		for (const path of splitFields(reply)) this.#newPaths.delete(path);
	}

	async #listEditedSetupFiles(): Promise<BytePath[]> {
		if (this.#setupPaths.size === 0) return [];
		const files = await this.#findFiles(["find_files_since_setup", ".", ...this.#getPruneExpression(), "-o"]);
		return files.filter((path) => isWithinAny(this.#setupPaths, path));
	}

	async #findFiles(argv: readonly (string | Buffer)[]): Promise<BytePath[]> {
		return splitFields(await this.#connection.runOperation(argv)).map((path) => path.slice("./".length));
	}

	/** If `paths` exceed the limit, subtracts their dependency and git directories, which stay on the machine. */
	async #measureIncludedFiles(paths: readonly BytePath[]) {
		const sizes = await this.#measurePaths(paths);
		if (sizes.reduce((sum, { sizeKb }) => sum + sizeKb, 0) <= MAX_IGNORED_KB) return sizes;
		const prunedPaths = await this.#findFiles(["find_paths", ...toArguments(paths), ...this.#getPruneExpression()]);
		const prunedSizes = await this.#measurePaths(prunedPaths.slice(0, MAX_IGNORED_PATHS));
		return sizes.map(({ path, sizeKb }) => {
			const inside = prunedSizes.filter((pruned) => pruned.path.startsWith(`${path}/`));
			return {
				path,
				sizeKb: Math.max(
					inside.reduce((rest, pruned) => rest - pruned.sizeKb, sizeKb),
					0,
				),
			};
		});
	}

	/** A name may hold a newline, so the lines of `du` are matched in order. It omits a missing path or a second link. */
	async #measurePaths(paths: readonly BytePath[]) {
		if (paths.length === 0) return [];
		let output = (await this.#connection.runOperation(["measure_paths", ...toArguments(paths)])).toString("latin1");
		return paths.map((path) => {
			const [prefix = "", size] = /^(\d+)\s+/.exec(output) ?? [];
			const line = `${prefix}./${path}\n`;
			if (!output.startsWith(line)) return { path, sizeKb: 0 };
			output = output.slice(line.length);
			return { path, sizeKb: Number(size) };
		});
	}
}
