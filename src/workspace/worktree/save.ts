import { hash } from "node:crypto";
import { addAbortListener } from "node:events";
import { existsSync } from "node:fs";
import { getErrorMessage } from "../../lib/errors.ts";
import type { Changes } from "../../runs/changes.ts";
import { summarizeFiles } from "../files/diff.ts";
import { collapsePaths, decodePath, joinPath, locatePath, readStats } from "../files/paths.ts";
import { openChildRepositories } from "./child-repository.ts";
import { exportBranches } from "./export.ts";
import { scanWorktree } from "./scan.ts";
import type { StoredWorktree } from "./store.ts";

const EXPORT_TIMEOUT_MS = 60_000;
/** What a slow filter gets after a stop, and when an export is retried. */
const SHORT_EXPORT_TIMEOUT_MS = 5000;

/** Runs `exportWork` with a signal that also aborts at the applicable timeout. */
async function withExportTimeout<Result>(
	signal: AbortSignal,
	stopSignal: AbortSignal | undefined,
	exportWork: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
	using cleanup = new DisposableStack();
	const controller = new AbortController();
	const abortAfter = (timeoutMs: number) =>
		cleanup.adopt(
			setTimeout(() => controller.abort(new Error(`git timed out after ${timeoutMs} ms.`)), timeoutMs),
			clearTimeout,
		);
	abortAfter(EXPORT_TIMEOUT_MS);
	if (stopSignal)
		cleanup.use(addAbortListener(stopSignal, () => cleanup.disposed || abortAfter(SHORT_EXPORT_TIMEOUT_MS)));
	return await exportWork(AbortSignal.any([signal, controller.signal]));
}

/**
 * Records the exact bytes of the work in the worktree's store, then exports it to its branch. Only the first step is
 * needed to apply it, so a failure of the second is returned as a note.
 */
export async function saveWorktree(
	worktree: StoredWorktree,
	signal: AbortSignal,
	stopSignal?: AbortSignal,
): Promise<string[]> {
	// The checkout may be gone: a linked git worktree, or the worktree of a nested child's parent.
	const gitDir = worktree.state.repositories[0]?.gitDir ?? worktree.state.commonDir;
	if (worktree.state.isSaved && !existsSync(gitDir)) return [];
	if (!worktree.hasFiles) {
		await worktree.update({ isSaved: true, isPopulated: false, leftovers: [] });
		return [];
	}
	const { changes, leftovers, heads } = await scanWorktree(worktree, signal);
	const earlier = worktree.state;
	const isUnchanged = JSON.stringify(changes) === JSON.stringify(earlier.changes);
	const files = isUnchanged ? earlier.files : await summarizeFiles(worktree.blobs, changes, signal);
	if (!isUnchanged) await worktree.update({ changes, files });

	const notes: string[] = [];
	const exportKey = hash("sha1", JSON.stringify([changes, heads]));
	if (changes.length > 0 && exportKey !== earlier.exportKey) {
		try {
			const exports = await withExportTimeout(
				signal,
				earlier.isSaved ? AbortSignal.abort() : stopSignal,
				(exportSignal) => exportBranches(worktree, heads, exportSignal),
			);
			const branch = exports.find(({ prefix }) => prefix === "")?.branch ?? earlier.branch;
			await worktree.update({ exports, exportKey, branch });
		} catch (error) {
			signal.throwIfAborted();
			await worktree.update({ exportKey: undefined });
			notes.push(
				`Its work could not be put on a branch and is still in ${earlier.path}. diff and apply work without one. ${getErrorMessage(error)}`,
			);
		}
	}

	const { refTips } = await worktree.readManifest();
	const { repositories, exports } = worktree.state;
	const knownCommits = repositories.flatMap(({ head, baseCommit }) => [head ?? [], baseCommit ?? []].flat());
	const savedCommits = [...refTips, ...knownCommits, ...exports.map(({ tip }) => tip)];
	for (const child of openChildRepositories(worktree, signal))
		if (await child.hasUnsavedCommits(savedCommits)) leftovers.push(joinPath(child.source.prefix, ".git"));
	await worktree.update({ leftovers: collapsePaths(leftovers).sort(), isSaved: true }, { fsync: changes.length > 0 });
	return notes;
}

/** The unapplied work as results show it. */
export function describeChanges({ state }: StoredWorktree): Changes {
	const isDirectory = (path: string) => readStats(locatePath(state.path, path))?.isDirectory();
	const ignored = state.leftovers.map((path) => decodePath(path) + (isDirectory(path) ? "/" : ""));
	const branch = state.exportKey && state.changes.length > 0 ? state.branch : undefined;
	return { files: state.files, branch, ignored: ignored.length > 0 ? ignored : undefined };
}
