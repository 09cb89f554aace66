// Copies a local worktree to a machine as git packs of its exact bytes, without history.
import { hash } from "node:crypto";
import { createReadStream, lstatSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createMutex, raceWithAbort } from "../../lib/async.ts";
import { type Change, isSymlink } from "../files/blob-store.ts";
import { addWithAncestors } from "../files/listing.ts";
import { type BytePath, encodePath, joinPath, locatePath, readStats } from "../files/paths.ts";
import { removeTrees } from "../files/remove.ts";
import { forEachSliced } from "../files/time-slice.ts";
import { Git, getGitMode } from "../git/client.ts";
import { listWorktree } from "../worktree/list-files.ts";
import type { StoredWorktree } from "../worktree/store.ts";
import { type Connection, UPLOAD_CHUNK_BYTES } from "./connection.ts";
import { isDefaultMode, NO_CONVERSION } from "./remote-git.ts";

/** By machine and repository. A sibling waits for the first upload, and then finds it in the machine's cache. */
const uploadMutexes = new Map<string, ReturnType<typeof createMutex>>();

/** Resolves once the machine has the files of `worktree`, and a repository whose HEAD lacks only its unapplied work. */
export async function sendSnapshot(worktree: StoredWorktree, connection: Connection, signal: AbortSignal) {
	const { path: root, cwd, commonDir, leftovers, provisioned } = worktree.state;
	const gitDir = join(worktree.directory, "snapshot");
	await using _cleanup = { [Symbol.asyncDispose]: () => removeTrees([gitDir], worktree.store.trashDirectory) };
	const [{ listing }, git] = await Promise.all([
		listWorktree(worktree, signal),
		createRepository(worktree, gitDir, signal),
	]);
	const ignoredFiles = await listFiles(root, [...provisioned.map(({ path }) => path), ...leftovers], signal);
	const writeTree = () => git.run(["write-tree"]);
	await git.stagePaths(listing.files);
	const cachedTree = await writeTree();
	await git.stagePaths(ignoredFiles);
	const tree = await writeTree();
	await git.removePaths(ignoredFiles);
	await revertChanges(git, worktree);
	const headTree = await writeTree();

	const sendObjects = async (revisions: string[], knownIds: ReadonlySet<string>) => {
		const lines = await git.run(["rev-list", "--objects", "--no-object-names", ...revisions]);
		const objectIds = lines.split("\n").filter((objectId) => objectId !== "" && !knownIds.has(objectId));
		if (objectIds.length === 0) return;
		const packArguments = ["pack-objects", "-q", "--window=0", "--compression=1", join(gitDir, "out")];
		const packName = await git.run(packArguments, { input: `${objectIds.join("\n")}\n` });
		const input = createReadStream(join(gitDir, `out-${packName}.pack`), { highWaterMark: UPLOAD_CHUNK_BYTES, signal });
		await connection.runOperation(["run_git", "index-pack", "--stdin"], { input: input.on("error", () => {}) });
	};
	const cacheName = hash("sha1", commonDir);
	const upload = uploadMutexes.getOrInsertComputed(
		`${connection.machineName} ${cacheName}`,
		createMutex,
	)(async () => {
		const reply = String(await connection.runOperation(["open_cache", cacheName, NO_CONVERSION, cachedTree]));
		if (reply === "complete\n") return;
		await sendObjects([cachedTree], new Set(reply.split("\n")));
		await connection.runOperation(["update_cache", cacheName]);
	});
	await raceWithAbort(upload, signal);
	signal.throwIfAborted();
	// Ignored files may be secrets, so they stay out of the cache, which outlives the run.
	if (tree !== cachedTree || headTree !== cachedTree) await sendObjects([tree, headTree, `^${cachedTree}`], new Set());
	await connection.runOperation(["check_out", NO_CONVERSION, tree, headTree]);

	const files = [...listing.files, ...ignoredFiles];
	const usedDirectories = new Set<BytePath>();
	for (const path of files) addWithAncestors(usedDirectories, path);
	const directories = [...listing.directories, encodePath(cwd.slice(root.length + 1))];
	const emptyDirectories = directories.filter((path) => path !== "" && !usedDirectories.has(path));
	const runOnPaths = (argv: string[], paths: readonly BytePath[]) =>
		connection.runOperation(["xargs", "-0", ...argv], { input: Buffer.from(`./${paths.join("\0./")}`, "latin1") });
	if (emptyDirectories.length > 0) await runOnPaths(["mkdir", "-p"], emptyDirectories);
	const modes = await listUnusualModes(root, files, signal);
	for (const [mode, paths] of Map.groupBy(modes.keys(), (path) => modes.get(path) ?? 0))
		await runOnPaths(["chmod", mode.toString(8)], paths);
	return { tree, modes, fileCount: files.length };
}

/** A git directory in the worktree's private store, so that unfiltered bytes stay out of the user's repository. */
async function createRepository({ state }: StoredWorktree, gitDir: string, signal: AbortSignal): Promise<Git> {
	for (const directory of ["objects/info", "refs", "info"]) mkdirSync(join(gitDir, directory), { recursive: true });
	const objectDirectories = state.repositories
		.filter(({ objectFormat }) => objectFormat === "sha1")
		.map(({ commonDir }) => `${join(commonDir, "objects")}\n`);
	writeFileSync(join(gitDir, "objects/info/alternates"), objectDirectories.join(""));
	writeFileSync(join(gitDir, "HEAD"), "ref: refs/heads/snapshot\n");
	writeFileSync(join(gitDir, "info/attributes"), NO_CONVERSION);
	const env = { GIT_DIR: gitDir, GIT_WORK_TREE: state.path, GIT_CONFIG_NOSYSTEM: "1", GIT_CONFIG_GLOBAL: "/dev/null" };
	const git = new Git(state.path, signal, env);
	await git.execute(["read-tree", "--empty"]);
	return git;
}

/** Takes the worktree's own changes, and then those of its base, out of the index. */
async function revertChanges(git: Git, { state, store, blobs }: StoredWorktree): Promise<void> {
	const base = state.base && store.load(state.base.name);
	for (const [changes, source] of [
		[state.changes, blobs],
		[base?.state.changes ?? [], base?.blobs ?? blobs],
	] as const) {
		await git.removePaths(changes.filter(({ before }) => !before).map(({ path }) => path));
		const restorable = changes.filter(
			(change): change is Required<Change> => !!change.before && source.has(change.before),
		);
		if (restorable.length === 0) continue;
		const input = restorable.map(({ before }) => `${source.locate(before)}\n`).join("");
		await git.execute(["hash-object", "-w", "--no-filters", "--stdin-paths"], { input });
		await git.stageEntries(
			restorable.map(({ path, before }) => [path, { mode: getGitMode(before), objectId: before.hash }]),
		);
	}
}

/** The files and links at or below `paths`, outside git directories. */
async function listFiles(root: string, paths: readonly BytePath[], signal: AbortSignal): Promise<BytePath[]> {
	const files = new Set<BytePath>();
	const queue = [...paths];
	await forEachSliced(queue, signal, (path) => {
		const stats = /(^|\/)\.git$/i.test(path) ? undefined : readStats(locatePath(root, path));
		if (stats?.isFile() || stats?.isSymbolicLink()) files.add(path);
		else if (stats?.isDirectory())
			for (const name of readdirSync(locatePath(root, path), "latin1")) queue.push(joinPath(path, name));
	});
	return [...files];
}

async function listUnusualModes(root: string, files: readonly BytePath[], signal: AbortSignal) {
	const modes = new Map<BytePath, number>();
	await forEachSliced(files, signal, (path) => {
		const stats = lstatSync(locatePath(root, path));
		if (!isSymlink(stats) && !isDefaultMode(stats.mode)) modes.set(path, stats.mode & 0o777);
	});
	return modes;
}
