// Writes what a machine reports into a local worktree. All of it is untrusted.
import { randomUUID } from "node:crypto";
import { appendFileSync, chmodSync, constants, lstatSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { type BlobStore, type Change, describeFile, type FileVersion, isSymlink } from "../files/blob-store.ts";
import { type BytePath, decodePath, findBlockingAncestor, locatePath, readFileStats } from "../files/paths.ts";
import { forEachSliced } from "../files/time-slice.ts";
import { FileTransaction, listDirectories } from "../files/transaction.ts";
import type { TreeEntry } from "../git/client.ts";
import type { StoredWorktree } from "../worktree/store.ts";
import type { Connection } from "./connection.ts";
import { isDefaultMode } from "./remote-git.ts";

/** What a file system may treat as `.git`: NTFS has short names and streams, and HFS+ ignores some code points. */
const GIT_DIRECTORY = /^(\.git|git~1)[. ]*(:.*)?$/is;
const IGNORABLE_CODE_POINTS = /[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]/g;
const MAX_HEADER_LENGTH = 100;

export interface RemoteChange {
	readonly path: BytePath;
	/** Absent for a deleted file. */
	readonly entry?: TreeEntry;
}

/** Whether `path` names a file inside a tree and outside its git directories, on any file system. */
export function isSafePath(path: BytePath): boolean {
	const isSafeName = (name: string) => !["", ".", ".."].includes(name) && !GIT_DIRECTORY.test(name);
	const names = decodePath(path).replace(IGNORABLE_CODE_POINTS, "").split("/");
	return (
		!path.includes("\0") &&
		names.every((name) => isSafeName(name) && (process.platform !== "win32" || !name.includes("\\")))
	);
}

/** Downloads the content of `changes` and writes it, with the permission bits in `modes`. No write follows a symbolic link. */
export async function receiveFiles(
	worktree: StoredWorktree,
	connection: Connection,
	changes: readonly RemoteChange[],
	modes: ReadonlyMap<BytePath, number>,
) {
	const { state, blobs } = worktree;
	const objectIds = new Set(changes.flatMap(({ entry }) => entry?.objectId ?? []));
	const contents = await downloadBlobs(connection, [...objectIds], blobs);
	const writes: Change[] = [];
	for (const { path, entry } of changes) {
		const stats = readFileStats(state.path, path);
		const before = stats && (await describeFile(locatePath(state.path, path), stats));
		const content = entry && contents.get(entry.objectId);
		if (entry && !content) throw new Error(`the content of ${decodePath(path)} arrived damaged`);
		writes.push({
			path,
			before,
			after: entry && content && { ...content, mode: selectMode(entry, modes.get(path), before) },
		});
	}
	await new FileTransaction(state.path, writes, blobs).commit();
	for (const directory of listDirectories(writes)) {
		const mode = findBlockingAncestor(state.path, `${directory}/`) ? undefined : modes.get(directory);
		if (mode !== undefined) chmodSync(locatePath(state.path, directory), (mode & 0o777) | 0o700);
	}
}

/** A file keeps its local mode, unless the machine reports another executable bit or unusual permissions. */
function selectMode(entry: TreeEntry, permissions: number | undefined, before: FileVersion | undefined): number {
	if (isSymlink(entry)) return constants.S_IFLNK;
	if (permissions !== undefined) return constants.S_IFREG | (permissions & 0o777);
	const isKept = before && isDefaultMode(before.mode) && ((before.mode ^ entry.mode) & 0o100) === 0;
	return isKept ? before.mode : constants.S_IFREG | (entry.mode & 0o100 ? 0o755 : 0o644);
}

/** Streams the output of `git cat-file --batch` into `blobs`. The result's keys are the hashes of what really arrived. */
async function downloadBlobs(connection: Connection, objectIds: readonly string[], blobs: BlobStore) {
	const contents = new Map<string, FileVersion>();
	if (objectIds.length === 0) return contents;
	using cleanup = new DisposableStack();
	const files: string[] = [];
	cleanup.defer(() => {
		for (const file of files) rmSync(file, { force: true });
	});
	let header = "";
	/** Counts the newline after the content. */
	let remainingBytes = 0;
	const handleData = (chunk: Buffer) => {
		for (let data = chunk; data.length > 0;) {
			const length = remainingBytes > 0 ? Math.min(remainingBytes, data.length) : data.indexOf("\n") + 1 || data.length;
			if (remainingBytes > 0) {
				appendFileSync(files.at(-1) ?? "", data.subarray(0, Math.min(length, remainingBytes - 1)), { mode: 0o600 });
				remainingBytes -= length;
			} else header += data.toString("latin1", 0, length);
			data = data.subarray(length);
			if (!header.endsWith("\n") && header.length < MAX_HEADER_LENGTH) continue;
			const [, size] = /^\w+ blob (\d+)\n$/.exec(header) ?? [];
			if (size === undefined || files.length >= objectIds.length) throw new Error("git sent an unexpected object");
			files.push(join(blobs.directory, randomUUID()));
			remainingBytes = Number(size) + 1;
			header = "";
		}
	};
	const input = Buffer.from(`${objectIds.join("\n")}\n`);
	await connection.runOperation(["run_git", "cat-file", "--batch"], { input, onData: handleData });
	await forEachSliced(files, undefined, async (file) => {
		const version = await describeFile(file, lstatSync(file));
		renameSync(file, blobs.locate(version));
		contents.set(version.hash, version);
	});
	return contents;
}
