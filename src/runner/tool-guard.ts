import { PROTOCOL_TOOLS } from "../child/child-spec.ts";
import type { ToolExecutionApi } from "../child/protocol.ts";
import { createLazyImport, memoizeAsync } from "../lib/async.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { META_TOOLS, READING_TOOLS } from "../policy/tools.ts";
import { DELEGATING_TOOLS, EDIT_TOOLS } from "../runs/plan.ts";
import type { RunContext } from "../runs/supervisor.ts";
import type { CommandWrapper } from "../shell/command-wrapper.ts";
import type { ToolEffect } from "../workspace/workspace.ts";
import type { OpenedWorkspace } from "./open-workspace.ts";
import type { RunEnvironment, RunSpec } from "./run-spec.ts";
import { getShellOptions } from "./shell-options.ts";
import { getSetupName, runWorktreeSetup } from "./worktree-setup.ts";

const NON_WRITING_TOOLS = [...READING_TOOLS, ...META_TOOLS, ...DELEGATING_TOOLS, ...PROTOCOL_TOOLS];
const importCommandWrapperModule = createLazyImport(() => import("../shell/command-wrapper.ts"));

/** The parent's side of a child's tool calls: it authorizes them, wraps commands and proxies the parent's tools. */
export class ToolGuard {
	readonly env: Record<string, string>;
	readonly api: ToolExecutionApi;
	readonly #spec: RunSpec;
	readonly #context: RunContext;
	readonly #workspace: Promise<OpenedWorkspace>;
	readonly #setup: Promise<void> | undefined;
	readonly #pendingNotices: string[] = [];
	#commandWrapper: CommandWrapper | undefined;
	#isSetupAwaited = false;
	#hasDependencyNotices = false;

	constructor(spec: RunSpec, context: RunContext, environment: RunEnvironment, workspace: Promise<OpenedWorkspace>) {
		const proxiedCalls = new Map<string, AbortController>();
		this.#spec = spec;
		this.#context = context;
		this.#workspace = workspace;
		this.env = getShellOptions(spec, context.run).env;
		this.#setup = spec.worktree && this.#runSetup();
		this.api = {
			authorizeToolCall: (name, input) => this.#authorizeToolCall(name, input),
			notifyCommandExit: () => this.#commandWrapper?.reaper.pruneExitedGroups(),
			cancelToolCall: (toolCallId) => proxiedCalls.get(toolCallId)?.abort(),
			callParentTool(name, toolCallId, input) {
				const controller = proxiedCalls.getOrInsert(toolCallId, new AbortController());
				const signal = AbortSignal.any([controller.signal, context.signal]);
				return environment
					.callParentTool(name, toolCallId, input, signal)
					.finally(() => proxiedCalls.delete(toolCallId));
			},
		};
	}

	readonly getCommandWrapper = memoizeAsync(async () => {
		const { CommandWrapper } = await importCommandWrapperModule();
		this.#context.signal.throwIfAborted();
		this.#commandWrapper = new CommandWrapper(getShellOptions(this.#spec, this.#context.run));
		return this.#commandWrapper;
	});

	/** Kills the run's processes, and returns their command lines. */
	async close(): Promise<string[]> {
		await this.#setup;
		const opened = await this.#workspace.catch(() => undefined);
		return (await (opened?.machineRun?.shell ?? this.#commandWrapper)?.close()) ?? [];
	}

	/** Commands and writes wait for this, so that no output of the setup command passes for the child's work. */
	async #runSetup(): Promise<void> {
		const { signal, dispatch } = this.#context;
		const opened = await this.#workspace.catch(() => undefined);
		const shell = opened?.machineRun?.shell;
		const setup = shell?.setup ?? this.#spec.worktreeSetup;
		if (!opened || !setup) return;
		const run = async () =>
			runWorktreeSetup(setup, opened.workspace, shell ?? (await this.getCommandWrapper()), signal);
		const text = await run().catch((error) => {
			if (!signal.aborted) return `${getSetupName(setup)} could not run: ${getErrorMessage(error)}`;
			return this.#isSetupAwaited
				? `${getSetupName(setup)} had not finished, so the child's commands never ran.`
				: undefined;
		});
		if (text) dispatch({ type: "noteAdded", text });
		if (text) this.#pendingNotices.push(text);
	}

	/** Returns once what went wrong in preparing the worktree, which the child must know. */
	takeNotices(): string[] {
		return this.#pendingNotices.splice(0);
	}

	async #authorizeToolCall(
		name: string,
		input: Record<string, unknown>,
	): Promise<{ block?: string; command?: string }> {
		const { signal } = this.#context;
		const path = typeof input.path === "string" ? input.path : undefined;
		const effect = this.#getEffect(name);
		const { workspace, machineRun } = await this.#workspace;
		// If the worktree cannot be made, the run is closing.
		await workspace.prepareToolCall(effect, signal, path).catch(() => {});
		if (effect !== "read") {
			this.#isSetupAwaited = true;
			await this.#setup;
		}
		if (name === "bash" && !this.#hasDependencyNotices) {
			this.#hasDependencyNotices = true;
			this.#pendingNotices.push(...(await workspace.waitForDependencies(signal).catch(() => [])));
		}
		if (signal.aborted) return { block: "The run is ending." };
		if (name !== "bash") return {};
		const wrapper = machineRun?.shell ?? (await this.getCommandWrapper());
		// Without a sandbox a command can reach the parent's tree, so what changes there is reported.
		if ("isConfined" in wrapper && !(await wrapper.isConfined()))
			await workspace.prepareToolCall("external", signal).catch(() => {});
		const command = String(input.command);
		return command === this.#context.run.plan.verify
			? wrapper.wrapVerifyCommand(command)
			: wrapper.wrapCommand(command);
	}

	#getEffect(name: string): ToolEffect {
		if (name === "bash") return this.#context.run.plan.access.shell === "read-only" ? "inspect" : "command";
		if (name === "powershell") return "command";
		if (EDIT_TOOLS.includes(name)) return "write";
		return NON_WRITING_TOOLS.includes(name) || this.#spec.readOnlyTools.includes(name) ? "read" : "external";
	}
}
