import type { Stats } from "node:fs";
import { type CheckoutListing, listCheckout } from "./listing.ts";
import { type BytePath, getSignature, hasErrorCode, locatePath, readStats } from "./paths.ts";
import { forEachSliced } from "./time-slice.ts";

/** The stats of a checkout's files at one time. No content is read. */
export interface Snapshot {
	readonly takenAtMs: number;
	readonly listing: CheckoutListing;
	readonly files: ReadonlyMap<BytePath, Stats>;
}

/** `includesIgnored` adds the ignored files that are not inside an ignored directory. */
export async function takeSnapshot(root: string, signal: AbortSignal, includesIgnored = false): Promise<Snapshot> {
	const takenAtMs = Date.now();
	const listing = await listCheckout(root, signal);
	const paths = includesIgnored ? [...listing.files, ...listing.ignored] : listing.files;
	return { takenAtMs, listing, files: await readAllStats(root, paths, signal) };
}

/** Leaves out a path that is no longer a file or link, or whose directory cannot be searched. */
export async function readAllStats(root: string, paths: readonly BytePath[], signal: AbortSignal) {
	const files = new Map<BytePath, Stats>();
	await forEachSliced(paths, signal, (path) => {
		try {
			const stats = readStats(locatePath(root, path));
			if (stats?.isFile() || stats?.isSymbolicLink()) files.set(path, stats);
		} catch (error) {
			if (!hasErrorCode(error, "EACCES")) throw error;
		}
	});
	return files;
}

/** The paths that were created, written or deleted between two snapshots, sorted. */
export async function listTouchedPaths(earlier: Snapshot, later: Snapshot, signal: AbortSignal): Promise<BytePath[]> {
	const paths = [...later.files.keys().filter((path) => !earlier.files.has(path))];
	await forEachSliced(earlier.files, signal, ([path, stats]) => {
		const latest = later.files.get(path);
		if (!latest || getSignature(latest) !== getSignature(stats)) paths.push(path);
	});
	return paths.sort();
}
