import { addWithAncestors, type Listing, listTree } from "../files/listing.ts";
import { type BytePath, getDirectory, listAncestors, locatePath, readStats } from "../files/paths.ts";
import { forEachSliced } from "../files/time-slice.ts";
import { openWorkingTree } from "../git/repository.ts";
import { openChildRepositories } from "./child-repository.ts";
import { isDependencyPath } from "./ignored.ts";
import type { StoredWorktree } from "./store.ts";

/** Lists a worktree's files. `listing.ignored` has only new paths, and none that is a dependency. */
export async function listWorktree(worktree: StoredWorktree, signal: AbortSignal) {
	const { path: root, repositories, provisioned, applied, changes, isSaved, dependencyNames } = worktree.state;
	const manifest = await worktree.readManifest();
	const excludedPaths = new Set([...provisioned.map(({ path }) => path), ...manifest.dependencyPaths]);
	const knownPaths = new Set<BytePath>();
	// A saved change stays one, even if the user has since added an ignore rule for it.
	await forEachSliced([...manifest.files, ...applied, ...(isSaved ? changes : [])], signal, ({ path }) =>
		addWithAncestors(knownPaths, path),
	);
	const originalPaths = new Set(knownPaths);
	for (const path of [...excludedPaths, ...repositories.map(({ prefix }) => prefix)])
		addWithAncestors(knownPaths, path);
	const openScope = (prefix: BytePath) => {
		const repository = repositories.find((candidate) => candidate.prefix === prefix);
		return repository && readStats(repository.gitDir) && { git: openWorkingTree(repository, root, signal), knownPaths };
	};
	if (!openScope("")) throw new Error(`The repository ${repositories[0]?.gitDir} no longer exists.`);
	const list = () =>
		listTree(root, { openScope, isExcluded: (path) => excludedPaths.has(path), repairsPermissions: true }, signal);

	let listing = await list();
	if (listing.ignored.length > 0) {
		const knownCount = knownPaths.size;
		for (const child of openChildRepositories(worktree, signal))
			for (const path of await child.listStagedAdditions()) addWithAncestors(knownPaths, path);
		if (knownPaths.size > knownCount) listing = await list();
	}
	if (listing.unreadable.length > 0)
		throw new Error(`${locatePath(root, listing.unreadable[0] ?? "")} cannot be read.`);

	// A pattern such as `node_modules/` does not match a link that stands in for the directory.
	const parentIgnoredPaths = new Set(manifest.ignoredPaths);
	// Beside the project's own files, as in a tracked `vendor/`, only a directory is a dependency.
	const sourcePaths = new Set(originalPaths);
	if (listing.ignored.length > 0)
		for (const path of listing.files) if (!originalPaths.has(path)) addWithAncestors(sourcePaths, getDirectory(path));
	const isAmongSources = (path: BytePath) =>
		listAncestors(path).some((ancestor) => sourcePaths.has(ancestor) && isDependencyPath(ancestor, dependencyNames));
	const isDependency = (path: BytePath) =>
		isDependencyPath(path, dependencyNames) &&
		(!isAmongSources(path) || !!readStats(locatePath(root, path))?.isDirectory());
	const isSubstituteLink = (path: BytePath) =>
		!originalPaths.has(path) &&
		(parentIgnoredPaths.has(path) || isDependency(path)) &&
		readStats(locatePath(root, path))?.isSymbolicLink();
	const { files = [], links = [] } = Object.groupBy(listing.files, (path) =>
		isSubstituteLink(path) ? "links" : "files",
	);
	const ignored = [...listing.ignored, ...links];
	return {
		listing: { ...listing, files, ignored: ignored.filter((path) => !isDependency(path)) } satisfies Listing,
		dependencyPaths: [...manifest.dependencyPaths, ...ignored.filter(isDependency)],
	};
}
