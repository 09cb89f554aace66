import { existsSync } from "node:fs";
import { join, relative } from "node:path";
import { getShellConfig } from "@earendil-works/pi-coding-agent";
import writeFileAtomic from "write-file-atomic";
import { createLazyImport, memoizeAsync, withTimeout } from "../lib/async.ts";
import { GIT_REPOSITORY_VARIABLES } from "../lib/git-variables.ts";
import { resolveRealPath } from "../lib/paths.ts";
import { quoteShellArgument as quote } from "../lib/strings.ts";
import type { ToolAccess } from "../runs/plan.ts";
import {
	createRootPattern,
	findParentPath,
	redirectVerifyCommand,
	remapEnvironment,
	type WorktreeMapping,
} from "./parent-paths.ts";
import { Reaper } from "./reaper.ts";
import { detectSandbox } from "./sandbox.ts";

const importAllowlistModule = createLazyImport(() => import("../policy/shell-allowlist.ts"));
const KILL_TIMEOUT_MS = 120_000;
const READ_ONLY_ADVICE = "Use plain inspection commands. Anything else needs a role with `shell: full`.";

/** The parent's `shellPath` and `shellCommandPrefix`. */
export interface ShellSettings {
	readonly shellPath?: string;
	readonly commandPrefix?: string;
}

export interface ShellOptions extends ShellSettings {
	readonly cwd: string;
	readonly projectCwd: string;
	readonly worktree?: WorktreeMapping;
	/** Directories in the parent's tree that a command in a worktree may name, because only the parent has them. */
	readonly skillDirectories: readonly string[];
	readonly access: Pick<ToolAccess, "shell" | "network">;
	readonly env: Record<string, string>;
	/** An extension has replaced `bash`, so commands may run on another machine. */
	readonly isReplaced: boolean;
}

export type WrappedCommand = { block: string; command?: undefined } | { command: string; block?: undefined };

const formatExports = (env: Record<string, string>) =>
	Object.entries(env).map(([name, value]) => `export ${name}=${quote(value)} 2>&1`);
const formatRefusal = (reason: string) => `echo ${quote(reason)} >&2; exit 126`;

/** Git refreshes its index, and the LFS filter stores each changed file that `git status` or `git diff` reads. */
function buildReadOnlyGitEnvironment(env: NodeJS.ProcessEnv, temporaryDirectory: string): Record<string, string> {
	const index = Number(env.GIT_CONFIG_COUNT) || 0;
	return {
		GIT_OPTIONAL_LOCKS: "0",
		GIT_CONFIG_COUNT: String(index + 1),
		[`GIT_CONFIG_KEY_${index}`]: "lfs.storage",
		[`GIT_CONFIG_VALUE_${index}`]: join(temporaryDirectory, "lfs"),
	};
}

/** Ends a `verify` command's background processes with it, or an attempt could test the previous one's server. */
export function killGroupOnExit(wrapped: WrappedCommand): WrappedCommand {
	if (wrapped.block !== undefined) return wrapped;
	return { command: `trap 'trap "" TERM; kill -TERM -$$ 2>/dev/null || :' EXIT; (eval ${quote(wrapped.command)})` };
}

/** Without a sandbox, any shell but a full one takes only inspection commands. */
export async function applyAllowlist(
	command: string,
	{ shell, network }: ShellOptions["access"],
): Promise<WrappedCommand> {
	if (shell === "full") return { command };
	const { violation, guardedCommand } = (await importAllowlistModule()).checkReadOnlyCommand(command);
	if (violation === undefined) return { command: guardedCommand };
	return {
		block: `This shell is read-only${network ? " with no network" : ""}, and ${violation}. ${READ_ONLY_ADVICE}`,
	};
}

/** Rewrites a run's commands so that they get its environment, stay within its access, and end with it. */
export class CommandWrapper {
	readonly reaper = new Reaper();
	readonly options: ShellOptions;
	readonly #rootPattern: RegExp | undefined;
	// A file, because anyone can read a command line and `env` may hold secrets.
	readonly #initScriptPath = join(this.reaper.directory, "init.sh");
	#getSandboxPrefix = memoizeAsync(() => this.#prepareSandbox());

	constructor(options: ShellOptions) {
		this.options = options;
		this.#rootPattern = options.worktree && createRootPattern(options.worktree.sourceRoots);
	}

	async wrapCommand(command: string): Promise<WrappedCommand> {
		const block = findParentPath(command, this.options.worktree, this.options.skillDirectories);
		if (block) return { block };
		// A command, or the system, may have emptied the temporary directory.
		if (!existsSync(this.#initScriptPath)) this.#writeInitScript();
		const local = await this.#wrapLocalCommand(command);
		if (!this.options.isReplaced || local.block) return local;
		// Only the shell that runs it can tell where it is: the init script exists on this machine alone.
		const remote = await this.#wrapRemoteCommand(command);
		return {
			command: `if [ -r ${quote(this.#initScriptPath)} ]; then eval ${quote(local.command ?? "")}; else eval ${quote(remote)}; fi`,
		};
	}

	async wrapVerifyCommand(command: string): Promise<WrappedCommand> {
		const { worktree, isReplaced } = this.options;
		const wrapped = await this.wrapCommand(redirectVerifyCommand(command, worktree));
		return isReplaced || process.platform === "win32" ? wrapped : killGroupOnExit(wrapped);
	}

	/** `worktreeSetup` runs at the root, may write whatever the child's access is, and may name the parent's tree. */
	async wrapSetupCommand(command: string): Promise<string> {
		if (!existsSync(this.#initScriptPath)) this.#writeInitScript();
		const script = `cd ${quote(this.options.worktree?.root ?? ".")} || exit\n${this.#getCommandPrefix()}${command}`;
		const sandboxPrefix = await this.#prepareSandbox("full");
		return `${this.#getInitCommand()} ${sandboxPrefix ? `exec ${sandboxPrefix} -c` : "eval"} ${quote(script)}`;
	}

	/** Kills the commands' processes, and removes the run's temporary directory. Resolves to their command lines. */
	close(): Promise<string[]> {
		return withTimeout(KILL_TIMEOUT_MS, this.reaper.killProcesses()).finally(() => this.reaper.close());
	}

	/** False for a full shell in a worktree on a machine without a sandbox. */
	async isConfined(): Promise<boolean> {
		const { access, worktree } = this.options;
		return !worktree || access.shell !== "full" || (await detectSandbox()).sandbox !== undefined;
	}

	async #wrapLocalCommand(command: string): Promise<WrappedCommand> {
		const { access, worktree } = this.options;
		const init = this.#getInitCommand();
		if (access.shell === "full" && !worktree) return { command: `${init} ${command}` };
		const prefix = this.#getCommandPrefix();
		const sandboxPrefix = await this.#getSandboxPrefix();
		if (sandboxPrefix) return { command: `${init} exec ${sandboxPrefix} -c ${quote(prefix + command)}` };
		const allowed = await applyAllowlist(command, this.options.access);
		return allowed.block ? allowed : { command: `${prefix}${init} ${allowed.command}` };
	}

	async #wrapRemoteCommand(command: string): Promise<string> {
		const { cwd, projectCwd, worktree, env } = this.options;
		if (worktree)
			return formatRefusal("An extension runs this shell on another machine, where your worktree does not exist.");
		const allowed = await applyAllowlist(command, this.options.access);
		if (allowed.block) return formatRefusal(allowed.block);
		// The `env` setting may hold secrets, so it stays off the command line.
		const identity = Object.fromEntries(Object.entries(env).filter(([name]) => name.startsWith("PI_SUBAGENT")));
		return [...formatExports(identity), `cd ${quote(`./${relative(projectCwd, cwd)}`)} || exit`, allowed.command].join(
			"\n",
		);
	}

	#getInitCommand(): string {
		return `. ${quote(this.#initScriptPath)} 2>/dev/null;`;
	}

	/** `shellCommandPrefix`, with the worktree in place of the parent's tree. */
	#getCommandPrefix(): string {
		const { commandPrefix } = this.options;
		return commandPrefix ? `${this.#redirectParentPaths(commandPrefix)}\n` : "";
	}

	#redirectParentPaths(script: string): string {
		const { worktree } = this.options;
		return worktree && this.#rootPattern ? script.replace(this.#rootPattern, () => worktree.root) : script;
	}

	#writeInitScript(): void {
		const { access, cwd, projectCwd, worktree, env } = this.options;
		const fullEnv = { ...process.env, ...env };
		const remapped = worktree && this.#rootPattern && remapEnvironment(fullEnv, this.#rootPattern, worktree);
		// The shell refuses some names, such as UID, so `formatExports` keeps its error message.
		const exports = formatExports({
			...env,
			...remapped,
			...(access.shell !== "full" && buildReadOnlyGitEnvironment(fullEnv, join(this.reaper.directory, "tmp"))),
		});
		// An extension's own `bash` usually starts in the parent's directory.
		const changeDirectory = [...new Set([process.cwd(), projectCwd])]
			.filter((directory) => directory !== cwd)
			.map((directory) => `if [ . -ef ${quote(directory)} ]; then cd ${quote(cwd)} || exit; fi`);
		const unsets = worktree ? [`unset ${GIT_REPOSITORY_VARIABLES.join(" ")}`] : [];
		const lines = [this.reaper.buildRegistrationScript(), ...exports, ...unsets, ...changeDirectory, ""];
		this.reaper.createDirectories();
		// On a full disk, a partial script must not run.
		writeFileAtomic.sync(this.#initScriptPath, lines.join("\n"), { mode: 0o600, fsync: false });
		this.#getSandboxPrefix = memoizeAsync(() => this.#prepareSandbox());
	}

	async #prepareSandbox(shell = this.options.access.shell): Promise<string | undefined> {
		const { cwd, access, shellPath, worktree, env } = this.options;
		const { sandbox } = await detectSandbox();
		const scratchDirectory = this.reaper.directory;
		const prefix =
			worktree && shell === "full"
				? sandbox?.protect(worktree.sourceRoots, [worktree.root, scratchDirectory])
				: await sandbox?.prepare({
						cwd,
						scratchDirectory,
						network: access.network,
						writableDirectory: shell === "workspace" ? resolveRealPath(cwd) : undefined,
						searchPath: env.PATH ?? process.env.PATH,
					});
		return prefix && `${prefix} ${quote(getShellConfig(shellPath).shell)}`;
	}
}
