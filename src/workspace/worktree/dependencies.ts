import {
	chmodSync,
	existsSync,
	lstatSync,
	mkdirSync,
	readdirSync,
	readFileSync,
	readlinkSync,
	realpathSync,
	renameSync,
	symlinkSync,
	unlinkSync,
	writeFileSync,
} from "node:fs";
import { basename, dirname, join, resolve, sep } from "node:path";
import { getErrorMessage } from "../../lib/errors.ts";
import { MAX_BUFFERED_BYTES } from "../files/blob-store.ts";
import { copyRecursively } from "../files/copy.ts";
import { decodePath, encodePath, readStats } from "../files/paths.ts";
import { removeTrees } from "../files/remove.ts";
import { settleAll } from "../files/settle.ts";
import { forEachSliced } from "../files/time-slice.ts";
import type { StoredWorktree } from "./store.ts";

/** The text files in which installers write absolute paths: launchers, editable installs and pnpm's metadata. */
const PATH_BEARING_FILE =
	/\/(\.?bin\/[^/]+|pyvenv\.cfg|\.modules\.yaml|\.pnpm-workspace-state[^/]*|_?_editable_[^/]*\.py|direct_url\.json|[^/]+\.(pth|egg-link))$/;

/** Pairs of a source directory and its counterpart in the worktree, most specific first. */
type Relocations = readonly (readonly [string, string])[];

/**
 * Gives the worktree a private copy of each dependency directory that it lacks, from the first of `sourceRoots` that has
 * it. Returns a note for each failure.
 */
export async function copyDependencies(
	worktree: StoredWorktree,
	sourceRoots: readonly string[],
	signal: AbortSignal,
): Promise<string[]> {
	const { state, stagingDirectory, store } = worktree;
	const notes: string[] = [];
	for (const path of (await worktree.readManifest()).dependencyPaths.map(decodePath)) {
		const sourceRoot = sourceRoots.find((root) => existsSync(join(root, path)));
		const destination = join(state.path, path);
		if (!sourceRoot || readStats(destination)) continue;
		const original = join(sourceRoot, path);
		try {
			// Through a link to a shared directory, `npm ci` would empty the parent's.
			const source = state.dependencyNames.includes(basename(path)) ? realpathSync(original) : original;
			// The copy is renamed into place, so that an interrupted one is never taken for complete.
			const staged = join(stagingDirectory, basename(path));
			await removeTrees(readStats(staged) ? [stagingDirectory] : [], store.trashDirectory);
			const [, candidates] = await settleAll([
				copyRecursively(source, staged, signal),
				listRelocatable(source, signal),
			]);
			const relocations: Relocations = [
				[source, destination],
				[sourceRoot, state.path],
			];
			await forEachSliced(candidates, signal, (file) =>
				relocateFile(file, staged + file.slice(source.length), relocations),
			);
			mkdirSync(dirname(destination), { recursive: true });
			const stats = lstatSync(staged);
			// A directory can be moved only if it is writable.
			if (stats.isDirectory()) chmodSync(staged, stats.mode | 0o200);
			renameSync(staged, destination);
		} catch (error) {
			signal.throwIfAborted();
			notes.push(`The worktree lacks ${path}, which could not be copied: ${getErrorMessage(error).split("\n").at(-1)}`);
			await removeTrees([stagingDirectory], store.trashDirectory);
		}
	}
	await removeTrees([stagingDirectory], store.trashDirectory);
	return notes;
}

/** The links under `root`, and the files that may hold an absolute path. */
async function listRelocatable(root: string, signal: AbortSignal): Promise<string[]> {
	const candidates: string[] = [];
	const directories: string[] = [];
	const visit = (path: string, entry: { isDirectory(): boolean; isSymbolicLink(): boolean }) => {
		if (entry.isDirectory()) directories.push(path);
		else if (entry.isSymbolicLink() || PATH_BEARING_FILE.test(path)) candidates.push(path);
	};
	visit(root, lstatSync(root));
	await forEachSliced(directories, signal, (directory) => {
		for (const entry of readdirSync(directory, { withFileTypes: true })) visit(`${directory}/${entry.name}`, entry);
	});
	return candidates;
}

function relocatePath(path: string, relocations: Relocations): string {
	const [from, to] = relocations.find(([directory]) => (path + sep).startsWith(directory + sep)) ?? ["", ""];
	return to + path.slice(from.length);
}

/** Makes `copy` refer to the worktree wherever `original` refers to the source tree. */
function relocateFile(original: string, copy: string, relocations: Relocations): void {
	const stats = readStats(copy);
	if (stats?.isSymbolicLink()) {
		const target = readlinkSync(copy);
		const expected = relocatePath(resolve(dirname(original), target), relocations);
		if (resolve(dirname(relocatePath(original, relocations)), target) === expected) return;
		unlinkSync(copy);
		symlinkSync(expected, copy);
	} else if (stats?.isFile() && stats.size <= MAX_BUFFERED_BYTES) {
		const content = readFileSync(copy, "latin1");
		const [from, to] = relocations.at(-1)?.map(encodePath) ?? [];
		if (!from || !to || !content.includes(from) || content.includes("\0")) return;
		chmodSync(copy, stats.mode | 0o200);
		writeFileSync(
			copy,
			content.replace(new RegExp(`${RegExp.escape(from)}(?![\\w.-])`, "g"), () => to),
			"latin1",
		);
	}
}
