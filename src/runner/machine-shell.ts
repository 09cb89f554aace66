import { posix } from "node:path";
import type { AgentTool } from "@earendil-works/pi-agent-core";
import { type BashOperations, createBashTool } from "@earendil-works/pi-coding-agent";
import { memoizeAsync, withTimeout } from "../lib/async.ts";
import { getErrorMessage } from "../lib/errors.ts";
import type { Machine } from "../runs/plan.ts";
import { applyAllowlist, killGroupOnExit, type ShellOptions, type WrappedCommand } from "../shell/command-wrapper.ts";
import { findParentPath, redirectVerifyCommand, type WorktreeMapping } from "../shell/parent-paths.ts";
import { listBubblewrapOptions, SELF_TEST_COMMAND } from "../shell/sandbox.ts";
import type { SandboxOptions } from "../shell/sandbox-interface.ts";
import { buildSeccompFilter } from "../shell/seccomp-filter.ts";
import type { Connection } from "../workspace/machine/connection.ts";
import type { MachineWorkspace } from "../workspace/machine/machine-workspace.ts";
import type { WorktreeSetup } from "./worktree-setup.ts";

/** Of the local environment, commands get only what Pi's `bash` tool says about the session. */
const SESSION_VARIABLES = ["PI_SESSION_ID", "PI_PROVIDER", "PI_MODEL", "PI_REASONING_LEVEL"];
const ARCHITECTURES: Record<string, string> = { x86_64: "x64", aarch64: "arm64" };
const KILL_TIMEOUT_MS = 30_000;
const SELF_TEST_TIMEOUT_MS = 15_000;

/** Resolves to the start of an argv that runs in bubblewrap on the machine, once that has passed its self-test. */
export async function prepareMachineSandbox(
	connection: Connection,
	access: Pick<SandboxOptions, "network" | "writableDirectory">,
): Promise<string[]> {
	const { directory, architecture } = connection.info;
	const filter = buildSeccompFilter(ARCHITECTURES[architecture] ?? architecture);
	const filterFile = posix.join(directory, "socket-filter");
	await connection.runOperation(["write_file", filterFile], { input: filter });
	await connection.runOperation(["write_file", posix.join(directory, "readable")], { input: Buffer.from("read\n") });
	const runPaths = ["/run/systemd/resolve", "/run/current-system"];
	const options = [
		...listBubblewrapOptions(posix.join(directory, "tmp"), runPaths, access),
		...(filter ? ["--seccomp", "9"] : []),
	];
	const prefix = ["sh", "-c", 'exec bwrap "$@" 9<"$0"', filterFile, ...options];
	let output = "";
	await connection.runCommand([...prefix, "sh", "-c", `${SELF_TEST_COMMAND} && [ ! -e written ] && echo unwritten`], {
		cwd: directory,
		signal: AbortSignal.timeout(SELF_TEST_TIMEOUT_MS),
		onData: (data) => {
			output += data;
		},
	});
	if (output === "read\nunwritten\n") return prefix;
	throw new Error(
		/not found/.test(output) ? "bubblewrap is not installed" : `bubblewrap failed its self-test: ${output.trim()}`,
	);
}

/** Runs a child's commands on its machine, with its environment and within its access. */
export class MachineShell {
	/** For the child's own commands, which must have passed `wrapCommand`. */
	readonly operations = this.#createOperations(false);
	/** The machine's `setup` command. */
	readonly setup: WorktreeSetup | undefined;
	readonly #workspace: MachineWorkspace;
	readonly #options: ShellOptions;
	readonly #mapping: WorktreeMapping | undefined;
	#hasRunCommand = false;

	constructor(workspace: MachineWorkspace, options: ShellOptions, { name, setup }: Machine, stallMs: number) {
		this.setup = setup === undefined ? undefined : { command: setup, stallMs, machineName: name };
		this.#workspace = workspace;
		this.#options = options;
		const { worktree } = options;
		this.#mapping = worktree && { root: workspace.root, sourceRoots: [worktree.root, ...worktree.sourceRoots] };
	}

	async wrapCommand(command: string): Promise<WrappedCommand> {
		// The machine may share a file system with this one.
		const block = findParentPath(command, this.#mapping, this.#options.skillDirectories);
		if (block) return { block };
		this.#hasRunCommand = true;
		return (await this.isSandboxed()) ? { command } : applyAllowlist(command, this.#options.access);
	}

	async wrapVerifyCommand(command: string): Promise<WrappedCommand> {
		return killGroupOnExit(await this.wrapCommand(redirectVerifyCommand(command, this.#mapping)));
	}

	async isSandboxed(): Promise<boolean> {
		return (await this.#getSandboxPrefix()) !== undefined;
	}

	/** Kills what the commands left running, and resolves to the command lines. A lost machine does that by itself. */
	async close(): Promise<string[]> {
		return this.#hasRunCommand
			? withTimeout(KILL_TIMEOUT_MS, this.#workspace.connection.killProcesses()).catch(() => [])
			: [];
	}

	/** With `isSetup` it runs the user's own command in the tree's root, which may write whatever the child's access is. */
	createBash(isSetup = false): AgentTool {
		const operations = isSetup ? this.#createOperations(true) : this.operations;
		return createBashTool(this.#workspace.cwd, { operations }) as AgentTool;
	}

	/** Undefined for a full shell, and on a machine without a sandbox. */
	readonly #getSandboxPrefix = memoizeAsync(async () => {
		const { shell, network } = this.#options.access;
		const { connection, cwd } = this.#workspace;
		if (shell === "full") return undefined;
		if (shell === "workspace") await this.#workspace.waitForFiles(connection.signal).catch(() => {});
		const writableDirectory = shell === "workspace" ? cwd : undefined;
		return prepareMachineSandbox(connection, { network, writableDirectory }).catch(() => undefined);
	});

	#createOperations(isSetup: boolean): BashOperations {
		const exec: BashOperations["exec"] = async (command, _cwd, { onData, signal, timeout, env = {} }) => {
			if (timeout !== undefined && !(timeout > 0))
				throw new Error("Invalid timeout: must be a finite number of seconds");
			const { connection, root, cwd } = this.#workspace;
			const prefix = isSetup ? undefined : await this.#getSandboxPrefix();
			const argv = [...(prefix ?? []), connection.info.shell, "-c", command];
			const session = Object.fromEntries(SESSION_VARIABLES.flatMap((name) => (env[name] ? [[name, env[name]]] : [])));
			const timeoutController = new AbortController();
			let timer: NodeJS.Timeout | undefined;
			const outcome = await connection
				.runCommand(argv, {
					cwd: isSetup ? root : cwd,
					env: { ...session, ...this.#options.env },
					signal: AbortSignal.any([timeoutController.signal, ...(signal ? [signal] : [])]),
					onData,
					onStart() {
						if (timeout) timer = setTimeout(() => timeoutController.abort(), Math.min(timeout * 1000, 2 ** 31 - 1));
					},
				})
				.catch((error) => new Error(`${getErrorMessage(error)}\nThe command may have run in part.`))
				.finally(() => clearTimeout(timer));
			// Pi's `bash` tool recognizes the next two messages.
			if (signal?.aborted && !connection.signal.aborted) throw new Error("aborted");
			if (timeoutController.signal.aborted) throw new Error(`timeout:${timeout}`);
			if (outcome instanceof Error) throw outcome;
			return { exitCode: outcome };
		};
		return { exec };
	}
}
