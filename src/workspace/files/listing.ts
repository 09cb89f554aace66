import { chmodSync, type Dirent, existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import type { Git, TreeEntry } from "../git/client.ts";
import { inspectRepository, openWorkingTree, type Repository } from "../git/repository.ts";
import {
	type BytePath,
	decodePath,
	getDirectory,
	hasErrorCode,
	joinPath,
	locatePath,
	readStats,
	stripPrefix,
} from "./paths.ts";
import { forEachSliced } from "./time-slice.ts";

export interface Listing {
	/** Regular files and symbolic links. */
	readonly files: BytePath[];
	/** Each comes after its parent. */
	readonly directories: BytePath[];
	/** An ignored directory is not entered. */
	readonly ignored: BytePath[];
	/** FIFOs, sockets, devices, and `.git` entries other than those of the listed repositories. */
	readonly special: BytePath[];
	readonly unreadable: BytePath[];
}

/** One repository's part of a tree. */
export interface ListingScope {
	readonly git: Git;
	/** Paths from the tree's root that are listed whatever the ignore rules say. See `addWithAncestors`. */
	readonly knownPaths: ReadonlySet<BytePath>;
}

export interface ListingOptions {
	/** Returns the scope that starts at `directory`, if one does. It must return one for the root. */
	readonly openScope: (directory: BytePath) => Promise<ListingScope | undefined> | ListingScope | undefined;
	readonly isExcluded?: (path: BytePath) => boolean;
	/** Gives the owner full access to each directory. Only for a tree that we created. */
	readonly repairsPermissions?: boolean;
}

export function addWithAncestors(paths: Set<BytePath>, path: BytePath): void {
	for (let current = path; current && !paths.has(current); current = getDirectory(current)) paths.add(current);
}

/**
 * Lists what is on disk under `root`, and asks git only which unknown paths are ignored. `git ls-files` would trust the
 * index about letter case and sparse patterns, stop at nested repositories and skip unreadable directories.
 */
export async function listTree(root: string, options: ListingOptions, signal: AbortSignal): Promise<Listing> {
	const listing: Listing = { files: [], directories: [], ignored: [], special: [], unreadable: [] };

	const readDirectory = (directory: BytePath): Dirent[] => {
		const location = locatePath(root, directory);
		try {
			const mode = options.repairsPermissions ? readStats(location)?.mode : undefined;
			if (mode !== undefined && (mode & 0o700) !== 0o700) chmodSync(location, mode | 0o700);
			return readdirSync(location, { withFileTypes: true, encoding: "latin1" });
		} catch (error) {
			if (hasErrorCode(error, "EACCES", "EPERM")) listing.unreadable.push(directory);
			else if (!hasErrorCode(error, "ENOENT", "ENOTDIR")) throw error;
			return [];
		}
	};

	const listScope = async (prefix: BytePath, { git, knownPaths }: ListingScope): Promise<void> => {
		let queue = [prefix];
		const acceptEntry = (path: BytePath, entry: Dirent) => {
			if (entry.isDirectory()) queue.push(path);
			else (entry.isFile() || entry.isSymbolicLink() ? listing.files : listing.special).push(path);
		};
		while (queue.length > 0) {
			const unknown = new Map<BytePath, Dirent>();
			await forEachSliced(queue, signal, async (directory) => {
				if (directory !== prefix) {
					listing.directories.push(directory);
					const scope = await options.openScope(directory);
					if (scope) return listScope(directory, scope);
				}
				for (const entry of readDirectory(directory)) {
					const path = joinPath(directory, entry.name);
					if (options.isExcluded?.(path)) continue;
					if (entry.name.toLowerCase() === ".git") {
						if (directory !== prefix) listing.special.push(path);
					} else if (knownPaths.has(path)) acceptEntry(path, entry);
					else unknown.set(path, entry);
				}
			});
			queue = [];
			const ignored = await git.filterIgnored([...unknown.keys()].map((path) => stripPrefix(prefix, path)));
			for (const [path, entry] of unknown) {
				if (ignored.has(stripPrefix(prefix, path))) listing.ignored.push(path);
				else acceptEntry(path, entry);
			}
		}
	};

	const rootScope = await options.openScope("");
	if (rootScope) await listScope("", rootScope);
	return listing;
}

export interface CheckoutListing extends Listing {
	/** Outermost first. */
	readonly repositories: Repository[];
	/** The index entries of all repositories, by path from the root. */
	readonly tracked: Map<BytePath, TreeEntry>;
}

/** Lists a user's checkout: tracked and untracked files, also in submodules and nested repositories. */
export async function listCheckout(root: string, signal: AbortSignal): Promise<CheckoutListing> {
	const repositories: Repository[] = [];
	const tracked = new Map<BytePath, TreeEntry>();
	const knownPaths = new Set<BytePath>();
	const openScope = async (prefix: BytePath) => {
		// As in git, a directory with tracked files belongs to the outer repository, even if it has a `.git`.
		const hasTrackedFiles = knownPaths.has(prefix) && !tracked.has(prefix);
		if (hasTrackedFiles || !existsSync(join(root, decodePath(prefix), ".git"))) return undefined;
		const repository = await inspectRepository(root, prefix, signal).catch((error) => {
			if (prefix === "" || signal.aborted) throw error;
		});
		if (!repository) return undefined;
		repositories.push(repository);
		const git = openWorkingTree(repository, root, signal);
		await forEachSliced(await git.listEntries(), signal, ([path, entry]) => {
			tracked.set(joinPath(prefix, path), entry);
			addWithAncestors(knownPaths, joinPath(prefix, path));
		});
		return { git, knownPaths };
	};
	return { ...(await listTree(root, { openScope }, signal)), repositories, tracked };
}
