import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { withTimeout } from "../lib/async.ts";
import { listNames } from "../lib/directories.ts";
import { quoteShellArgument } from "../lib/strings.ts";
import { createRlimitTag, startWatchdog, type Watchdog } from "./watchdog.ts";

const LISTING_TIMEOUT_MS = 1000;

/** Owns a run's private directory, which records the processes to kill when the run ends. */
export class Reaper {
	readonly directory = mkdtempSync(join(tmpdir(), "pi-deputy-"));
	/** Holds one empty file for each process group, named by its id. */
	readonly #groupsDirectory = join(this.directory, "groups");
	readonly #sessionsDirectory = join(this.directory, "sessions");
	readonly #rlimitTag = createRlimitTag();
	readonly #watchdog: Watchdog | undefined;

	constructor() {
		this.createDirectories();
		if (process.platform !== "win32") this.#watchdog = startWatchdog(this.directory, this.#rlimitTag);
	}

	createDirectories(): void {
		for (const directory of [this.#groupsDirectory, this.#sessionsDirectory, join(this.directory, "tmp")]) {
			mkdirSync(directory, { recursive: true, mode: 0o700 });
		}
	}

	trackProcessGroup(pid: number): void {
		writeFileSync(join(this.#groupsDirectory, String(pid)), "");
	}

	/** Returns shell code that registers the shell and its descendants with the watchdog. */
	buildRegistrationScript(): string {
		if (!this.#rlimitTag) return this.#buildGroupScript();
		const readSession = "read -r _ _ _ _ _ pi_deputy_session _ </proc/self/stat";
		return [
			this.#buildGroupScript(),
			`ulimit -S -m ${this.#rlimitTag} || :`,
			`${readSession} && true >${quoteShellArgument(this.#sessionsDirectory)}/"$pi_deputy_session" || :`,
		].join("\n");
	}

	#buildGroupScript(): string {
		const groups = quoteShellArgument(this.#groupsDirectory);
		// If a wrapper script leads the group, `directory` on its command line shows that it belongs to this run.
		const wrapper = `g=$(($(ps -o pgid= -p $$))); case $(ps -ww -o args= -p $g) in *${quoteShellArgument(this.directory)}*) : >${groups}/$g;; esac`;
		// A shell that cannot see this process is in another PID namespace, so its PID names an unrelated process here.
		return `if kill -0 ${process.pid}; then : >${groups}/$$; kill -s 0 -- -$$ || (${wrapper}) || :; fi`;
	}

	/** Removes the ids of exited process groups, because the kernel may reuse them for unrelated processes. */
	pruneExitedGroups(): void {
		this.#signalGroups(0);
	}

	/** Resolves to the command lines of the processes that were still running. */
	async killProcesses(): Promise<string[]> {
		const swept = this.#watchdog?.sweep() ?? Promise.resolve([]);
		await withTimeout(LISTING_TIMEOUT_MS, swept).catch(() => {});
		// The watchdog does this too, unless a command has killed or stopped it.
		this.#signalGroups("SIGKILL");
		return swept;
	}

	#signalGroups(signal: 0 | "SIGKILL"): void {
		for (const group of listNames(this.#groupsDirectory).filter((name) => Number(name) > 1)) {
			try {
				process.kill(-Number(group), signal);
			} catch {
				rmSync(join(this.#groupsDirectory, group), { force: true });
			}
		}
	}

	/** Removes the directory. Call after `killProcesses`. */
	async close(): Promise<void> {
		await (this.#watchdog?.release() ?? rm(this.directory, { recursive: true, force: true }));
	}
}
