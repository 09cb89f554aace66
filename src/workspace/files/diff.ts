import { devNull } from "node:os";
import { join } from "node:path";
import { createTemporaryDirectory } from "../../lib/directories.ts";
import type { FileChange } from "../../runs/changes.ts";
import { ALLOW_NO_MATCH, Git } from "../git/client.ts";
import { type BlobStore, type Change, type FileVersion, isSymlink, MAX_TEXT_BYTES } from "./blob-store.ts";
import { type BytePath, decodePath } from "./paths.ts";

/** Git with no repository, configuration or attributes, so that no filter, diff driver or conflict style applies. */
export function createPlainGit(cwd: string, signal: AbortSignal): Git {
	return new Git(cwd, signal, {
		GIT_DIR: devNull,
		GIT_CONFIG_GLOBAL: devNull,
		GIT_CONFIG_NOSYSTEM: "1",
		GIT_CONFIG_PARAMETERS: undefined,
		GIT_CONFIG_COUNT: "1",
		GIT_CONFIG_KEY_0: "core.attributesFile",
		GIT_CONFIG_VALUE_0: devNull,
		GIT_ATTR_NOSYSTEM: "1",
		GIT_EXTERNAL_DIFF: undefined,
		GIT_DIFF_OPTS: undefined,
	});
}

function isComparable(blobs: BlobStore, { before, after }: Change): boolean {
	return [before, after].every((version) => !version || (version.size <= MAX_TEXT_BYTES && blobs.has(version)));
}

async function runDiff(blobs: BlobStore, changes: readonly Change[], options: string[], signal: AbortSignal) {
	const comparable = changes.filter((change) => isComparable(blobs, change));
	if (comparable.length === 0) return Buffer.alloc(0);
	await using directory = await createTemporaryDirectory(blobs.directory);
	const readable = (version?: FileVersion) => version && { ...version, mode: version.mode | 0o400 };
	const sides = comparable.map(({ path, before, after }) => ({
		path,
		before: readable(before),
		after: readable(after),
	}));
	await blobs.writeSide(sides, "before", join(directory.path, "a"), signal);
	await blobs.writeSide(sides, "after", join(directory.path, "b"), signal);
	const args = ["-c", "core.quotePath=false", "diff", "--no-index", ...options, "a", "b"];
	return (await createPlainGit(directory.path, signal).execute(args, ALLOW_NO_MATCH)).stdout;
}

function getStatusLetter({ before, after }: Change): string {
	if (!before || !after) return before ? "D" : "A";
	return isSymlink(before) === isSymlink(after) ? "M" : "T";
}

/** Counts the added and removed lines of each change. A binary or large file counts none. */
export async function summarizeFiles(
	blobs: BlobStore,
	changes: readonly Change[],
	signal: AbortSignal,
): Promise<FileChange[]> {
	const output = (await runDiff(blobs, changes, ["--numstat", "--no-renames", "-z"], signal)).toString("latin1");
	const counts = new Map<BytePath, { added: number; removed: number }>();
	for (const [, added, removed, from = "", to = ""] of output.matchAll(/([\d-]+)\t([\d-]+)\t\0([^\0]*)\0([^\0]*)\0/g))
		counts.set((to.startsWith("b/") ? to : from).slice(2), {
			added: Number(added) || 0,
			removed: Number(removed) || 0,
		});
	return changes.map((change) => ({
		path: decodePath(change.path),
		status: getStatusLetter(change),
		...(counts.get(change.path) ?? { added: 0, removed: 0 }),
	}));
}

/** A unified diff of the exact bytes, followed by a line for each change that it cannot show. */
export async function createPatch(blobs: BlobStore, changes: readonly Change[], signal: AbortSignal): Promise<string> {
	const output = (await runDiff(blobs, changes, ["--no-prefix", "--no-renames"], signal)).toString();
	// For an added or deleted file, git names the same directory twice.
	const patch = output.replace(/^diff --git ("?)[ab]\/(.*) \1[ab]\/\2$/gm, "diff --git $1a/$2 $1b/$2");
	const remarks = changes.flatMap((change) => {
		const { path, before, after } = change;
		if (!isComparable(blobs, change)) return [`Large file ${decodePath(path)} differs\n`];
		if (!before || !after || ((before.mode ^ after.mode) & ~0o111) === 0) return [];
		return [`Mode of ${decodePath(path)} changed from ${before.mode.toString(8)} to ${after.mode.toString(8)}\n`];
	});
	return patch + remarks.join("");
}

/** Maps the path of each deleted file to that of an added file with similar content. */
export async function findRenames(blobs: BlobStore, changes: readonly Change[], signal: AbortSignal) {
	const candidates = changes.filter(({ before, after }) => !before || !after);
	const output = await runDiff(blobs, candidates, ["--name-status", "--find-renames", "--diff-filter=R", "-z"], signal);
	const matches = output.toString("latin1").matchAll(/R\d+\0a\/([^\0]*)\0b\/([^\0]*)\0/g);
	return new Map<BytePath, BytePath>(matches.map(([, from = "", to = ""]) => [from, to]));
}
