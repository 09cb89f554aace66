import { randomBytes } from "node:crypto";
import { appendFileSync, existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { listNames } from "../lib/directories.ts";
import { listLockHolders, tryLock } from "../workspace/files/lock.ts";
import { RunDirectory, readVersionedFile, writeVersionedFile } from "./run-directory.ts";

const MAX_STDERR_LENGTH = 1000;
/** Disk space that the host frees when the disk is full, so that it can still log each run's last reply and cost. */
const RESERVE_BYTES = 1024 * 1024;

export interface SessionLimits {
	/** The original, in which a later Pi books what counts toward `sessionMaxCost`. */
	readonly sessionFile: string;
	readonly maxConcurrent: number;
	readonly sessionMaxCost?: number;
}

/** The files of one standby, and of the host that it becomes. */
export class HostDirectory {
	readonly path: string;

	constructor(path: string) {
		this.path = path;
	}

	/** The one host that may continue `run`. */
	static findAssigned(run: RunDirectory): HostDirectory | undefined {
		const path = run.getHostPath();
		return path === undefined ? undefined : new HostDirectory(path);
	}

	/** Removes what killed hosts left, once no run needs their error output. */
	static removeDead(root: string): void {
		for (const host of listNames(root).map((name) => new HostDirectory(join(root, name)))) {
			// A standby that has no `runs` file may not have its lock yet.
			if (existsSync(join(host.path, "runs")) && !host.isRunning() && host.listRuns().length === 0) host.remove();
		}
	}

	create(standbyPid: number): void {
		tryLock(this.path, "host", standbyPid);
		// Random, because a file system may compress it.
		writeFileSync(join(this.path, "reserve"), randomBytes(RESERVE_BYTES));
	}

	/** Also true for the standby, and while the host is starting, before it holds any run's lock. */
	isRunning(): boolean {
		return listLockHolders(this.path, "host").length > 0;
	}

	addRun(run: RunDirectory): void {
		appendFileSync(join(this.path, "runs"), `\n${run.path}`);
		run.assignHost(this.path);
	}

	/** The runs that are still assigned to this host. */
	listRuns(): RunDirectory[] {
		const paths = new Set(this.#readText("runs").split("\n").filter(Boolean));
		return [...paths].map((path) => new RunDirectory(path)).filter((run) => run.getHostPath() === this.path);
	}

	writeLimits(limits: SessionLimits): void {
		writeVersionedFile(join(this.path, "limits.json"), limits);
	}

	readLimits(): SessionLimits {
		const limits = readVersionedFile<SessionLimits>(join(this.path, "limits.json"));
		if (!limits) throw new Error(`The limits in ${this.path} cannot be read.`);
		return limits;
	}

	readStderr(): string {
		return this.#readText("stderr").trim().slice(-MAX_STDERR_LENGTH);
	}

	freeReserve(): void {
		rmSync(join(this.path, "reserve"), { force: true });
	}

	remove(): void {
		rmSync(this.path, { recursive: true, force: true });
	}

	#readText(name: string): string {
		return existsSync(join(this.path, name)) ? readFileSync(join(this.path, name), "utf8") : "";
	}
}
