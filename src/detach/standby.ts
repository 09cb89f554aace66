import { type ChildProcess, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import type { Socket } from "node:net";
import { join } from "node:path";
import type { ExtensionFlags } from "../pi/command-line.ts";
import { createRlimitTag } from "../shell/watchdog.ts";
import { HostDirectory } from "./host-directory.ts";

export const HOST_DIRECTORY_VARIABLE = "PI_DEPUTY_HOST_DIRECTORY";
/** The `ulimit -m` of the host and its descendants. Empty where there is none. */
export const HOST_TAG_VARIABLE = "PI_DEPUTY_HOST_TAG";
const SECRETS_DESCRIPTOR = 3;

// stdin closes when Pi exits or leaves the session. The host gets a copy of the session, so that extensions find their
// saved state and nothing writes the original. `exec` keeps the id that holds the host lock.
const SCRIPT = `
read -r _
host_directory=$${HOST_DIRECTORY_VARIABLE}
exec </dev/null 2>"$host_directory/stderr"
[ -z "$${HOST_TAG_VARIABLE}" ] || ulimit -S -m "$${HOST_TAG_VARIABLE}"
error=$(cp "$1" "$host_directory/session.jsonl" 2>&1) && shift && exec "$@"
rm -f "$host_directory/reserve"; echo "$error" >&2
`;

/** They wait for the host in a pipe, so they are in no file, command line or environment. */
export interface HostSecrets {
	/** By provider: keys that exist only in Pi's memory. */
	readonly apiKeys: Readonly<Record<string, string>>;
	readonly flags: ExtensionFlags;
}

export interface StandbyOptions {
	readonly root: string;
	readonly cwd: string;
	readonly sessionFile: string;
	/** The command line of Pi, without `--session`. */
	readonly command: readonly string[];
	readonly env: NodeJS.ProcessEnv;
	readonly secrets: Promise<HostSecrets>;
}

/** An idle `sh` that becomes the detached host when this process exits, however it exits. */
export class Standby {
	readonly directory: HostDirectory;
	readonly #process: ChildProcess;

	constructor({ root, cwd, sessionFile, command, env, secrets }: StandbyOptions) {
		const path = join(root, `host-${randomUUID()}`);
		this.directory = new HostDirectory(path);
		const args = [sessionFile, ...command, "--session", join(path, "session.jsonl")];
		this.#process = spawn("/bin/sh", ["-c", SCRIPT, "pi-deputy-standby", ...args], {
			cwd,
			env: { ...env, [HOST_DIRECTORY_VARIABLE]: path, [HOST_TAG_VARIABLE]: String(createRlimitTag() ?? "") },
			stdio: ["pipe", "ignore", "ignore", "pipe"],
			detached: true,
		});
		const { pid, stdin, stdio } = this.#process;
		const secretsPipe = stdio[SECRETS_DESCRIPTOR] as Socket | null;
		this.#process.on("error", () => {}).unref();
		for (const pipe of [stdin, secretsPipe]) {
			pipe?.on("error", () => {}); // The host lock shows a standby that has died.
			// Under Bun, which runs Pi's standalone binary, stdin is not a socket.
			(pipe as Partial<Socket> | null)?.unref?.();
		}
		void secrets.then((value) => secretsPipe?.end(JSON.stringify(value)));
		try {
			if (!pid) throw new Error("/bin/sh could not be started.");
			this.directory.create(pid);
		} catch (error) {
			this.cancel();
			throw error;
		}
	}

	/** Starts the host while this process lives on. */
	startHost(): void {
		this.#process.stdin?.end();
	}

	cancel(): void {
		this.#process.kill("SIGKILL");
		this.directory.remove();
	}
}

/** Only the host can call it, once. It throws if Pi died before it sent them, because a flag may enable a guard. */
export function readHostSecrets(): HostSecrets {
	return JSON.parse(readFileSync(SECRETS_DESCRIPTOR, "utf8"));
}
