import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import writeFileAtomic from "write-file-atomic";
import { listNames } from "../lib/directories.ts";
import { parseRunKey } from "../runs/child-ids.ts";
import type { RunDescriptor, RunEvent } from "../runs/run.ts";
import { listLockHolders } from "../workspace/files/lock.ts";
import { type RunLog, readRunLog } from "./run-log.ts";
import type { SavedSpec } from "./saved-spec.ts";

const FORMAT_VERSION = 1;

/** What another process asks of a run's owner. */
export type RunRequest = Extract<RunEvent, { type: "steered" | "closed" }>;
export type RunIdentity = Pick<RunDescriptor, "key" | "id" | "sessionId" | "sessionFile">;

export const getDetachedRoot = (transcriptDirectory: string) => join(transcriptDirectory, ".detached");

/** Survives a crash of the process, but is not synced: after a reboot no run continues anyway. */
export function writePrivateFile(file: string, data: string | Buffer): void {
	writeFileAtomic.sync(file, data, { mode: 0o600, fsync: false });
}

export function writeVersionedFile(file: string, value: object): void {
	writePrivateFile(file, JSON.stringify({ v: FORMAT_VERSION, ...value }));
}

/** Undefined if the file is missing, damaged or of another version. */
export function readVersionedFile<T>(file: string): T | undefined {
	try {
		const { v, ...value } = JSON.parse(readFileSync(file, "utf8"));
		return v === FORMAT_VERSION ? value : undefined;
	} catch {
		return undefined;
	}
}

/** The files of one detached run. They exist until the parent session has its result. */
export class RunDirectory {
	readonly path: string;
	readonly logFile: string;
	readonly baselineFile: string;

	constructor(path: string) {
		this.path = path;
		this.logFile = join(path, "log.jsonl");
		this.baselineFile = join(path, "baseline.bin");
	}

	static locate({ key, sessionId, sessionFile }: RunIdentity): RunDirectory {
		return new RunDirectory(join(getDetachedRoot(dirname(sessionFile)), `run-${sessionId}.${parseRunKey(key).number}`));
	}

	static listAll(transcriptDirectory: string): RunDirectory[] {
		const root = getDetachedRoot(transcriptDirectory);
		return listNames(root).flatMap((name) => (name.startsWith("run-") ? new RunDirectory(join(root, name)) : []));
	}

	exists(): boolean {
		return existsSync(join(this.path, "spec.json"));
	}

	writeSpec(spec: SavedSpec): void {
		mkdirSync(join(this.path, "requests"), { recursive: true, mode: 0o700 });
		writeVersionedFile(join(this.path, "spec.json"), spec);
	}

	readSpec(): SavedSpec | undefined {
		return readVersionedFile(join(this.path, "spec.json"));
	}

	readLog(): RunLog {
		return readRunLog(this.logFile);
	}

	/** Names the one host that may continue the run. Only the run's owner calls it. */
	assignHost(hostPath: string): void {
		writeVersionedFile(join(this.path, "host.json"), { directory: hostPath });
	}

	getHostPath(): string | undefined {
		return readVersionedFile<{ directory: string }>(join(this.path, "host.json"))?.directory;
	}

	/** True while a live Pi waits to continue the run itself. */
	isReattachRequested(): boolean {
		return listLockHolders(this.path, "reattach").length > 0;
	}

	addRequest(request: RunRequest): void {
		const order = `${Date.now()}-${String(process.hrtime.bigint()).padStart(20, "0")}`;
		writeVersionedFile(join(this.path, "requests", `${order}-${randomUUID()}.json`), request);
	}

	/** Oldest first. A request stays until the owner has logged it, so the log may have it already. */
	listRequests(): { id: string; request: RunRequest }[] {
		const directory = join(this.path, "requests");
		const names = listNames(directory).filter((name) => name.endsWith(".json"));
		return names.sort().flatMap((id) => {
			const request = readVersionedFile<RunRequest>(join(directory, id));
			return request ? { id, request } : [];
		});
	}

	removeRequest(id: string): void {
		rmSync(join(this.path, "requests", id), { force: true });
	}

	findRequestedStop() {
		return this.listRequests().flatMap(({ request }) => (request.type === "closed" ? request.cause : []))[0];
	}

	remove(): void {
		rmSync(this.path, { recursive: true, force: true, maxRetries: 3 });
	}
}
