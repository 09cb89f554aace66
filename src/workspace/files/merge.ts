import { readdirSync } from "node:fs";
import {
	type BlobStore,
	type Change,
	type FileVersion,
	isSameVersion,
	isSymlink,
	MAX_TEXT_BYTES,
} from "./blob-store.ts";
import { createPlainGit, findRenames } from "./diff.ts";
import {
	type BytePath,
	decodePath,
	findBlockingAncestor,
	joinPath,
	locatePath,
	readFileStats,
	readStats,
} from "./paths.ts";
import { forEachSliced } from "./time-slice.ts";

export const PARENT_LABEL = "parent's working tree";

export interface MergeConflict {
	readonly change: Change;
	readonly cause: string;
	/** For a text conflict: the write that puts conflict markers in the file. */
	readonly markedWrite?: Change;
}

export interface MergePlan {
	/** `before` is what the tree holds now, and both sides are in the blob store. */
	readonly writes: readonly Change[];
	readonly conflicts: readonly MergeConflict[];
}

type Outcome = { readonly version?: FileVersion; readonly cause?: string };

/** Computes the three-way merge of `changes` into the tree at `root`, and writes nothing there. */
export async function planMerge(
	root: string,
	changes: readonly Change[],
	blobs: BlobStore,
	signal: AbortSignal,
): Promise<MergePlan> {
	const deletedPaths = new Set(changes.filter(({ after }) => !after).map(({ path }) => path));
	const deletedByFoldedPath = new Map([...deletedPaths].map((path) => [foldPath(path), path]));
	const currentVersions = new Map<BytePath, FileVersion>();
	await forEachSliced(changes, signal, async ({ path, before }) => {
		const stats = readFileStats(root, path);
		if (!stats) return;
		// On a case-insensitive file system, the new name of a renamed file resolves to the old one.
		const oldName = before ? undefined : deletedByFoldedPath.get(foldPath(path));
		if (oldName && readStats(locatePath(root, oldName))?.ino === stats.ino) return;
		currentVersions.set(path, await blobs.addFile(locatePath(root, path), stats, signal));
	});

	const writes: Change[] = [];
	const conflicts: MergeConflict[] = [];
	const renamed = await mergeRenamedFiles(changes, currentVersions, blobs, signal);
	await forEachSliced(changes, signal, async (change) => {
		const { path } = change;
		const current = currentVersions.get(path);
		const { version, cause } = renamed.get(path) ?? (await mergeVersions(change, current, blobs, signal));
		const write = { path, before: current, after: version };
		const obstacle = version && !current ? findObstacle(root, path, deletedPaths, deletedByFoldedPath) : undefined;
		if (cause) conflicts.push({ change, cause, markedWrite: version && write });
		else if (obstacle)
			conflicts.push({ change, cause: `${decodePath(obstacle)} in the working tree blocks this path` });
		else if (!isSameVersion(current, version)) writes.push(write);
	});
	return { writes, conflicts };
}

const foldPath = (path: BytePath) => decodePath(path).normalize().toLowerCase();

/** Finds what keeps a new file from being created at `path`, after `deletedPaths` are gone. */
function findObstacle(
	root: string,
	path: BytePath,
	deletedPaths: ReadonlySet<BytePath>,
	deletedByFoldedPath: ReadonlyMap<string, BytePath>,
): BytePath | undefined {
	const ancestor = findBlockingAncestor(root, path);
	if (ancestor) return deletedPaths.has(ancestor) ? undefined : ancestor;
	const queue = [path];
	for (const candidate of queue) {
		const stats = readStats(locatePath(root, candidate));
		if (stats?.isDirectory()) {
			for (const name of readdirSync(locatePath(root, candidate), "latin1")) queue.push(joinPath(candidate, name));
		} else if (
			stats &&
			!deletedPaths.has(candidate) &&
			!(candidate === path && deletedByFoldedPath.has(foldPath(path)))
		)
			return candidate;
	}
	return undefined;
}

/** Moves the parent's edit of a file that the child renamed to the new path. Returns the outcomes for both paths. */
async function mergeRenamedFiles(
	changes: readonly Change[],
	currentVersions: ReadonlyMap<BytePath, FileVersion>,
	blobs: BlobStore,
	signal: AbortSignal,
) {
	const outcomes = new Map<BytePath, Outcome>();
	const editedAndDeleted = changes.filter(
		({ path, before, after }) =>
			!after && currentVersions.has(path) && !isSameVersion(before, currentVersions.get(path)),
	);
	if (editedAndDeleted.length === 0) return outcomes;
	const renames = await findRenames(blobs, changes, signal);
	for (const { path, before } of editedAndDeleted) {
		const addition = changes.find((change) => change.path === renames.get(path));
		if (!addition || currentVersions.has(addition.path)) continue;
		const outcome = await mergeVersions({ ...addition, before }, currentVersions.get(path), blobs, signal);
		if (!outcome.cause) outcomes.set(path, {}).set(addition.path, outcome);
	}
	return outcomes;
}

async function mergeVersions(
	{ before, after }: Change,
	current: FileVersion | undefined,
	blobs: BlobStore,
	signal: AbortSignal,
): Promise<Outcome> {
	if (isSameVersion(current, before) || isSameVersion(current, after)) return { version: after };
	if (!current) return { cause: "the child changed it, and it is deleted in the working tree" };
	if (!after)
		return current.hash === before?.hash ? {} : { cause: "the child deleted it, and it changed in the working tree" };
	if (new Set([before ?? after, current, after].map(isSymlink)).size > 1)
		return { cause: "both sides changed it, and one made it or replaced a symbolic link" };
	const childModeBits = before ? before.mode ^ after.mode : 0;
	const mode = (current.mode & ~childModeBits) | (after.mode & childModeBits);
	if (current.hash === before?.hash || current.hash === after.hash) return { version: { ...after, mode } };
	if (after.hash === before?.hash) return { version: { ...current, mode } };

	const sides = [current, before ?? blobs.addContent(Buffer.alloc(0), mode), after];
	const isText = (side: FileVersion) => side.size <= MAX_TEXT_BYTES && blobs.has(side) && !blobs.read(side).includes(0);
	if (isSymlink(after)) return { cause: "both sides changed the target of this symbolic link" };
	if (!sides.every(isText)) return { cause: "both sides changed this binary or large file" };
	const labels = [PARENT_LABEL, "base", "subagent"].flatMap((label) => ["-L", label]);
	const { stdout, exitCode } = await createPlainGit(blobs.directory, signal).execute(
		["merge-file", "--stdout", ...labels, ...sides.map((side) => blobs.locate(side))],
		// The exit code is the number of conflicts.
		{ isExpectedExit: (code) => code < 128 },
	);
	const cause = before ? "both sides changed the same lines" : "both sides created it, with different content";
	return { version: blobs.addContent(stdout, mode), cause: exitCode === 0 ? undefined : cause };
}
