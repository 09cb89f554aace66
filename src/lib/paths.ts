import { existsSync, readlinkSync, realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, isAbsolute, join, relative, resolve, sep } from "node:path";

const MAX_LINK_COUNT = 40;

/** Resolves `path` against `base`, and expands a leading `~`. */
export function resolveUserPath(base: string, path: string): string {
	return resolve(base, path.replace(/^~(?=$|[/\\])/, homedir));
}

/** The root of the repository that `cwd` is in, if it is in one. */
export function findRepositoryRoot(cwd: string): string | undefined {
	for (let directory = resolveRealPath(cwd); ; directory = dirname(directory)) {
		if (existsSync(join(directory, ".git"))) return directory;
		if (directory === dirname(directory)) return undefined;
	}
}

/** Resolves the symlinks in `path`, including one whose target is missing, since a write would create that target. */
export function resolveRealPath(path: string): string {
	let linkCount = 0;
	const resolvePath = (current: string): string => {
		if (existsSync(current)) return realpathSync.native(current);
		if (current === dirname(current)) return current;
		const directory = resolvePath(dirname(current));
		const target = readLinkTarget(current);
		if (target === undefined || ++linkCount > MAX_LINK_COUNT) return join(directory, basename(current));
		return resolvePath(isAbsolute(target) ? target : directory + sep + target);
	};
	return resolvePath(path);
}

function readLinkTarget(path: string): string | undefined {
	try {
		return readlinkSync(path);
	} catch {
		return undefined;
	}
}

export function isLexicallyInside(directory: string, path: string): boolean {
	const relativePath = relative(directory, path);
	return relativePath.split(sep)[0] !== ".." && !isAbsolute(relativePath);
}

/** `path` moved from the first of `sourceRoots` that contains it to `targetRoot`, if one does. */
export function rebasePath(path: string, sourceRoots: readonly string[], targetRoot: string): string | undefined {
	const root = sourceRoots.find((candidate) => isLexicallyInside(candidate, path));
	return root && join(targetRoot, relative(root, path));
}

export function isPathInside(directory: string, path: string): boolean {
	return isLexicallyInside(resolveRealPath(directory), resolveRealPath(path));
}

export function isDirectory(path: string): boolean {
	return existsSync(path) && statSync(path).isDirectory();
}
