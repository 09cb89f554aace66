import { lstatSync, type Stats } from "node:fs";

/** A path relative to a tree's root, with `/` separators. File names need not be UTF-8, so each character is one byte. */
export type BytePath = string;

/** An absolute path in a form that `node:fs` accepts. */
export type Location = string | Buffer;

const NON_ASCII = /[\x80-\xff]/;

export const decodePath = (path: BytePath): string => Buffer.from(path, "latin1").toString();
export const encodePath = (path: string): BytePath => Buffer.from(path).toString("latin1");
export const joinPath = (directory: BytePath, name: BytePath): BytePath => (directory ? `${directory}/${name}` : name);
export const getDirectory = (path: BytePath): BytePath => path.slice(0, Math.max(path.lastIndexOf("/"), 0));
export const stripPrefix = (prefix: BytePath, path: BytePath): BytePath => path.slice(prefix ? prefix.length + 1 : 0);

export function locatePath(root: string, path: BytePath): Location {
	if (!NON_ASCII.test(path)) return `${root}/${path}`;
	return Buffer.concat([Buffer.from(`${root}/`), Buffer.from(path, "latin1")]);
}

/** Whether `path` equals `directory` or lies below it. The empty string is the root. */
export function isWithin(directory: BytePath, path: BytePath): boolean {
	return directory === "" || path === directory || path.startsWith(`${directory}/`);
}

/** The directories above `path`, outermost first, without the root. */
export function listAncestors(path: BytePath): BytePath[] {
	return [...path.matchAll(/\//g)].map(({ index }) => path.slice(0, index));
}

/** Whether `path` or one of its ancestors is in `directories`. */
export function isWithinAny(directories: ReadonlySet<BytePath>, path: BytePath): boolean {
	return directories.has(path) || listAncestors(path).some((ancestor) => directories.has(ancestor));
}

/** Removes each path that lies below another of `paths`. */
export function collapsePaths(paths: Iterable<BytePath>): BytePath[] {
	const unique = new Set(paths);
	return [...unique].filter((path) => !listAncestors(path).some((ancestor) => unique.has(ancestor)));
}

export function hasErrorCode(error: unknown, ...codes: string[]): boolean {
	return error instanceof Error && "code" in error && codes.includes(String(error.code));
}

/** `lstat`, or undefined if nothing is at `location`. Any other failure throws, so that it is never read as a deletion. */
export function readStats(location: Location): Stats | undefined {
	try {
		return lstatSync(location, { throwIfNoEntry: false });
	} catch (error) {
		if (hasErrorCode(error, "ENOTDIR")) return undefined;
		throw error;
	}
}

/** Differs after any write to the file, because no system call can set `ctime`. */
export function getSignature(stats: Pick<Stats, "ino" | "size" | "mode" | "mtimeMs" | "ctimeMs">): string {
	return `${stats.ino}:${stats.size}:${stats.mode}:${stats.mtimeMs}:${stats.ctimeMs}`;
}

/** The outermost ancestor of `path` that exists and is not a directory. A symbolic link counts, as it leaves the tree. */
export function findBlockingAncestor(root: string, path: BytePath): BytePath | undefined {
	return listAncestors(path).find((ancestor) => readStats(locatePath(root, ancestor))?.isDirectory() === false);
}

/** The stats of the regular file or symbolic link at `path`, unless the path leaves the tree. */
export function readFileStats(root: string, path: BytePath): Stats | undefined {
	const stats = findBlockingAncestor(root, path) ? undefined : readStats(locatePath(root, path));
	return stats?.isFile() || stats?.isSymbolicLink() ? stats : undefined;
}
