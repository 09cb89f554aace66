import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import {
	type BytePath,
	collapsePaths,
	decodePath,
	encodePath,
	isWithinAny,
	joinPath,
	listAncestors,
	stripPrefix,
} from "../files/paths.ts";
import { findOwner, openWorkingTree, type Repository } from "../git/repository.ts";

const LIST_IGNORED = ["ls-files", "-z", "--others", "--ignored", "--directory"];
const trimSlash = (path: BytePath) => path.replace(/\/$/, "");

/** The ignore pattern for exactly `path`. */
export const toPattern = (path: BytePath) => `/${path.replace(/[\\*?[ ]/g, "\\$&").replace(/[\r\n]/g, "?")}`;

/** Whether `path` is, or lies in, a directory that `worktreeDependencies` names. */
export function isDependencyPath(path: BytePath, dependencyNames: readonly string[]): boolean {
	return dependencyNames.some((name) => `/${path}/`.includes(`/${encodePath(trimSlash(name))}/`));
}

/** The patterns of `.worktreeinclude` that can match in the repository at `prefix`, relative to it. */
function readIncludePatterns(root: string, prefix: string): string[] {
	const file = join(root, ".worktreeinclude");
	const lines = existsSync(file)
		? readFileSync(file, "utf8")
				.replace(/^\uFEFF/, "")
				.split("\n")
		: [];
	return lines.flatMap((line) => {
		const [, negation = "", pattern = ""] = /^(!?)(.*?)\s*$/s.exec(line) ?? [];
		if (pattern === "" || line.startsWith("#")) return [];
		if (prefix === "" || !/\/./.test(pattern) || pattern.startsWith("**/")) return [negation + pattern];
		const anchored = pattern.replace(/^\//, "");
		return anchored.startsWith(`${prefix}/`) ? [negation + anchored.slice(prefix.length).replace(/^\/$/, "*")] : [];
	});
}

/** The untracked paths that `.worktreeinclude` matches. A directory that matches as a whole is one entry. */
async function listIncludeMatches(
	root: string,
	repositories: readonly Repository[],
	dependencyPaths: readonly BytePath[],
	signal: AbortSignal,
) {
	const lists = repositories.map(async (repository) => {
		const patterns = readIncludePatterns(root, decodePath(repository.prefix));
		if (patterns.length === 0) return [];
		// Git does not search a directory that matches, and these are large and copied anyway.
		const ownDependencies = dependencyPaths.filter((path) => findOwner(repositories, path) === repository);
		patterns.push(...ownDependencies.map((path) => decodePath(toPattern(stripPrefix(repository.prefix, path)))));
		const git = openWorkingTree(repository, root, signal);
		const paths = await git.listFields([...LIST_IGNORED, ...patterns.map((pattern) => `--exclude=${pattern}`)]);
		return paths.map((path) => joinPath(repository.prefix, trimSlash(path)));
	});
	return (await Promise.all(lists)).flat();
}

/** Selects the ignored paths that a worktree gets: those of `.worktreeinclude`, and the dependency directories. */
export async function selectIgnoredPaths(
	root: string,
	repositories: readonly Repository[],
	ignoredPaths: readonly BytePath[],
	dependencyNames: readonly string[],
	signal: AbortSignal,
) {
	const filterWithin = (paths: readonly BytePath[], directories: readonly BytePath[]) => {
		const members = new Set(directories);
		return paths.filter((path) => isWithinAny(members, path));
	};
	const installedPaths = ignoredPaths.filter((path) => isDependencyPath(path, dependencyNames));
	// setuptools keeps the metadata of an editable install beside the sources.
	const metadataPaths = installedPaths.length > 0 ? ignoredPaths.filter((path) => path.endsWith(".egg-info")) : [];
	const dependencyPaths = collapsePaths([...installedPaths, ...metadataPaths]);
	const matches = ignoredPaths.length > 0 ? await listIncludeMatches(root, repositories, dependencyPaths, signal) : [];
	const included = collapsePaths([...filterWithin(matches, ignoredPaths), ...filterWithin(ignoredPaths, matches)]);
	const coveredPaths = new Set(filterWithin(included, dependencyPaths));
	return { includedPaths: included.filter((path) => !coveredPaths.has(path)), dependencyPaths };
}

/** The ignored paths that a new worktree will lack, without those in submodules. Faster than listing the checkout. */
export async function listMissingPaths(
	root: string,
	repository: Repository,
	dependencyNames: readonly string[],
	signal: AbortSignal,
): Promise<string[]> {
	const entries = await openWorkingTree(repository, root, signal).listFields([...LIST_IGNORED, "--exclude-standard"]);
	const ignoredPaths = entries.map(trimSlash);
	const selected = await selectIgnoredPaths(root, [repository], ignoredPaths, dependencyNames, signal);
	const copiedPaths = new Set([...selected.includedPaths, ...selected.dependencyPaths]);
	// Git also lists a directory that merely holds nothing but ignored entries.
	const ancestors = new Set(ignoredPaths.flatMap(listAncestors));
	return entries
		.filter((entry) => !copiedPaths.has(trimSlash(entry)) && !ancestors.has(trimSlash(entry)))
		.map(decodePath);
}
