import { randomUUID } from "node:crypto";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { listNames } from "../../lib/directories.ts";
import { isLockHolderRunning, readStartTime } from "../../lib/processes.ts";

const RETRY_INTERVAL_MS = 40;

/** Lists the lock files of `name` whose processes are alive, and removes the others. */
function listHolders(directory: string, name: string): string[] {
	return listNames(directory).filter((fileName) => {
		const [lockName, pid, startTime] = fileName.split(".");
		if (lockName !== name) return false;
		if (isLockHolderRunning(join(directory, fileName), Number(pid), startTime)) return true;
		rmSync(join(directory, fileName), { force: true });
		return false;
	});
}

/** The ids of the live processes that hold the lock `name`, or are trying to take it. */
export function listLockHolders(directory: string, name: string): number[] {
	return listHolders(directory, name).map((fileName) => Number(fileName.split(".")[1]));
}

/**
 * Takes the lock `name`, which excludes other processes and this one, and is free as soon as its holder dies.
 * The lock file is created before the check, so in a race both sides may fail, but both cannot succeed.
 */
export function tryLock(directory: string, name: string, pid = process.pid): Disposable | undefined {
	mkdirSync(directory, { recursive: true, mode: 0o700 });
	const fileName = [name, pid, readStartTime(pid), randomUUID()].join(".");
	const release = () => rmSync(join(directory, fileName), { force: true });
	writeFileSync(join(directory, fileName), "");
	if (listHolders(directory, name).every((holder) => holder === fileName)) return { [Symbol.dispose]: release };
	release();
	return undefined;
}

/** Retries `tryLock` until it succeeds. Resolves to undefined after `timeoutMs`. */
export async function waitForLock(directory: string, name: string, timeoutMs: number, signal: AbortSignal) {
	const deadline = performance.now() + timeoutMs;
	for (;;) {
		const lock = tryLock(directory, name);
		if (lock || performance.now() > deadline) return lock;
		await sleep(RETRY_INTERVAL_MS * (0.5 + Math.random()), undefined, { signal });
	}
}
