import { execFileSync } from "node:child_process";
import { hash } from "node:crypto";
import { readFileSync, statSync } from "node:fs";
import { uptime } from "node:os";

let ownStartTime: string | undefined;

/** Distinguishes a process from a later one with the same id. Undefined if it has exited, and empty if it is unknown. */
export function readStartTime(pid: number): string | undefined {
	if (pid === process.pid && ownStartTime !== undefined) return ownStartTime;
	try {
		process.kill(pid, 0);
		const startTime = process.platform === "linux" ? readProcStartTime(pid) : readPsStartTime(pid);
		if (pid === process.pid) ownStartTime = startTime;
		return startTime;
	} catch {
		return undefined;
	}
}

function readProcStartTime(pid: number): string | undefined {
	const fields = readFileSync(`/proc/${pid}/stat`, "latin1").split(") ").at(-1)?.split(" ") ?? [];
	return fields[0] === "Z" ? undefined : fields[19];
}

function readPsStartTime(pid: number): string {
	try {
		const options = { env: { LC_ALL: "C", TZ: "UTC" }, stdio: "pipe" } as const;
		return hash("sha1", execFileSync("/bin/ps", ["-o", "lstart=", "-p", String(pid)], options)).slice(0, 12);
	} catch {
		return ""; // Windows has no ps.
	}
}

/** Whether the process for which the lock file at `path` was created is still running. */
export function isLockHolderRunning(path: string, pid: number, startTime: string | undefined): boolean {
	// After a reboot, both `pid` and `startTime` can recur.
	const createdAt = statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;
	const current = createdAt > Date.now() - uptime() * 1000 - 60_000 ? readStartTime(pid) : undefined;
	return current !== undefined && (!current || !startTime || current === startTime);
}
