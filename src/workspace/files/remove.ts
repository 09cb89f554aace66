import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, renameSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { listNames } from "../../lib/directories.ts";
import { hasErrorCode } from "./paths.ts";

/** Small trees are gone within this time. Larger ones must not delay a result. */
const FOREGROUND_TIMEOUT_MS = 50;
/** Read-only directories, such as Go's module cache, need the second attempt. */
const REMOVE_SCRIPT = 'rm -rf -- "$@" || { chmod -R u+rwX -- "$@"; rm -rf -- "$@"; }';

/** Deletes `paths` in a process that does not keep Pi from exiting. */
async function deleteInBackground(paths: readonly string[], signal?: AbortSignal): Promise<void> {
	const child = spawn("sh", ["-c", REMOVE_SCRIPT, "sh", ...paths], { stdio: "ignore", detached: true, cwd: "/" });
	child.on("error", () => {
		for (const path of paths) rm(path, { recursive: true, force: true }).catch(() => {});
	});
	await once(child, "exit", { signal }).catch(() => {});
	child.unref();
}

/** Frees `paths` at once by moving them into `trashDirectory`, and deletes them off the critical path. */
export async function removeTrees(paths: readonly string[], trashDirectory: string): Promise<void> {
	const trashedPaths: string[] = [];
	for (const path of paths.filter((candidate) => existsSync(candidate))) {
		const trashedPath = join(trashDirectory, randomUUID());
		try {
			mkdirSync(trashDirectory, { recursive: true, mode: 0o700 });
			renameSync(path, trashedPath);
			trashedPaths.push(trashedPath);
		} catch (error) {
			if (!hasErrorCode(error, "EXDEV", "ENOSPC", "EACCES")) throw error;
			await deleteInBackground([path]);
		}
	}
	if (trashedPaths.length > 0) await deleteInBackground(trashedPaths, AbortSignal.timeout(FOREGROUND_TIMEOUT_MS));
}

/** Deletes what an interrupted `removeTrees` left. */
export async function emptyTrash(trashDirectory: string): Promise<void> {
	const paths = listNames(trashDirectory).map((name) => join(trashDirectory, name));
	if (paths.length > 0) await deleteInBackground(paths, AbortSignal.abort());
}
