import { existsSync } from "node:fs";
import { join } from "node:path";
import { createTemporaryDirectory } from "../../lib/directories.ts";
import { type Change, isSymlink, keepLatestChanges } from "../files/blob-store.ts";
import {
	type BytePath,
	decodePath,
	isWithin,
	isWithinAny,
	joinPath,
	locatePath,
	readStats,
	stripPrefix,
} from "../files/paths.ts";
import { GITLINK_MODE, type Git, getGitMode, type TreeEntry } from "../git/client.ts";
import { findOwner, openWorkingTree } from "../git/repository.ts";
import { moveBranch } from "./branch.ts";
import { changesAttributes } from "./checkouts.ts";
import { ChildRepository } from "./child-repository.ts";
import type { CopiedRepository, ExportedBranch } from "./state.ts";
import type { StoredWorktree } from "./store.ts";

/**
 * Puts the work on a branch in each of the user's repositories that it touches. The user's own git configuration filters
 * the files, never the child's. `heads` are the child's, in the order of `state.repositories`.
 */
export async function exportBranches(
	worktree: StoredWorktree,
	heads: readonly (string | undefined)[],
	signal: AbortSignal,
): Promise<ExportedBranch[]> {
	const { repositories, changes, applied, exports: earlierExports, branch } = worktree.state;
	const allChanges = keepLatestChanges([...applied, ...changes]);
	const exports = new Map(earlierExports.map((exported) => [exported.prefix, exported]));
	const isPresent = ({ prefix }: CopiedRepository) => readStats(locatePath(worktree.state.path, prefix))?.isDirectory();
	const tips = new Map<BytePath, string>();
	for (const [index, repository] of [...repositories.entries()].reverse()) {
		const { prefix, gitDir } = repository;
		if (!allChanges.some(({ path }) => isWithin(prefix, path)) || !existsSync(gitDir) || !isPresent(repository))
			continue;
		const ownedChanges = allChanges
			.filter(({ path }) => findOwner(repositories, path) === repository)
			.map((change) => ({ ...change, path: stripPrefix(prefix, change.path) }));
		const gitlinks = repositories.flatMap((nested): [BytePath, TreeEntry][] => {
			const objectId = tips.get(nested.prefix) ?? nested.exportParent ?? nested.head;
			const isDirectChild = findOwner(repositories, nested.prefix) === repository;
			// Mode 0 removes the entry.
			const mode = isPresent(nested) ? GITLINK_MODE : 0;
			return objectId && isDirectChild ? [[stripPrefix(prefix, nested.prefix), { mode, objectId }]] : [];
		});
		const tip = await commitChanges(
			new ChildRepository(worktree, repository, signal),
			heads[index],
			ownedChanges,
			gitlinks,
		);
		const earlier = exports.get(prefix);
		const git = openWorkingTree(repository, worktree.state.repository, signal);
		exports.set(prefix, {
			prefix,
			// The branch outlives a linked git worktree.
			gitDir: repository.commonDir,
			tip,
			branch: await moveBranch(git, earlier?.branch ?? branch, tip, earlier?.tip),
		});
		tips.set(prefix, tip);
	}
	return [...exports.values()];
}

async function commitChanges(
	child: ChildRepository,
	head: string | undefined,
	changes: readonly Change[],
	gitlinks: readonly [BytePath, TreeEntry][],
): Promise<string> {
	const { worktree, source: repository, reader } = child;
	const { state, blobs } = worktree;
	const start = repository.exportParent ?? `${repository.baseCommit}`;
	const checkout = openWorkingTree(repository, state.repository, reader.signal);
	const parent = head && head !== start && (await canExportHistory(child, checkout, start, head)) ? head : start;

	await using directory = await createTemporaryDirectory(worktree.directory);
	const git = openWorkingTree(repository, state.path, reader.signal).withEnvironment({
		GIT_INDEX_FILE: join(directory.path, "index"),
	});
	if (parent !== repository.head) {
		const input = `${parent}\n${repository.head ? `^${repository.head}\n` : ""}`;
		const { stdout: pack } = await reader.execute(["pack-objects", "--revs", "--stdout", "-q"], { input });
		await git.execute(["unpack-objects", "-q"], { input: pack });
	}
	await git.run(["-c", "core.sparseCheckout=false", "-c", "index.sparse=false", "read-tree", start]);
	await git.removePaths(changes.filter(({ after }) => !after).map(({ path }) => path));

	// If the child has changed the attributes, a file that the parent's would encrypt must still be encrypted.
	const written = changes.filter(({ after }) => after);
	const writtenPaths = written.map(({ path }) => path);
	const filteredPaths = await selectFiltered(checkout, changesAttributes(changes) ? writtenPaths : []);
	const entries = [...gitlinks];
	for (const { path, after } of written) {
		if (!after || isSymlink(after) || !filteredPaths.has(path)) continue;
		const objectId = await checkout.run(["hash-object", "-w", `--path=${decodePath(path)}`, blobs.locate(after)]);
		entries.push([path, { mode: getGitMode(after), objectId }]);
	}
	const hashedPaths = new Set(entries.map(([path]) => path));
	await git.stagePaths(writtenPaths.filter((path) => !hashedPaths.has(path)));
	await git.stageEntries(entries);
	return await git.commitIndex(parent, `Work of subagent ${state.id}`);
}

/** The members of `paths` that have a `filter` attribute. */
async function selectFiltered(git: Git, paths: readonly BytePath[]): Promise<Set<BytePath>> {
	const fields = await git.sendRecords(["check-attr", "-z", "--stdin", "filter"], paths);
	return new Set(
		fields.filter((_, index) => index % 3 === 0 && !/^(unspecified|unset)$/.test(fields[index + 2] ?? "")),
	);
}

/** The child's own commits go on the branch unless one may hold an included file, or content that escaped a filter. */
async function canExportHistory(
	{ worktree, source, reader }: ChildRepository,
	checkout: Git,
	start: string,
	head: string,
) {
	if ((await reader.findMergeBase(start, head).catch(() => undefined)) !== start) return false;
	const options = ["--format=", "--name-only", "--no-renames", "--diff-merges=first-parent", "-z"];
	const paths = [...new Set(await reader.listFields(["log", ...options, `${start}..${head}`]))].filter(Boolean);
	const { includedPaths, dependencyPaths } = await worktree.readManifest();
	const privatePaths = new Set([...includedPaths, ...dependencyPaths]);
	if (paths.some((path) => isWithinAny(privatePaths, joinPath(source.prefix, path)))) return false;
	return (await selectFiltered(checkout, paths)).size === 0;
}
