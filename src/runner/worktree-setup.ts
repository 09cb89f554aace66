import type { AgentTool } from "@earendil-works/pi-agent-core";
import { createBashTool } from "@earendil-works/pi-coding-agent";
import { getErrorMessage } from "../lib/errors.ts";
import { getExitCode, getOutput } from "../pi/bash-result.ts";
import { type CommandResult, formatCommandFailure } from "../runs/verification.ts";
import type { CommandWrapper } from "../shell/command-wrapper.ts";
import type { Workspace } from "../workspace/workspace.ts";

const MAX_NOTE_OUTPUT_LENGTH = 1500;

/** The `worktreeSetup` setting. It is the user's own command, so it runs whatever the child's access is. */
export interface WorktreeSetup {
	readonly command: string;
	/** It is killed after this long without output. */
	readonly stallMs: number;
	/** Set if it is the `setup` of a machine. */
	readonly machineName?: string;
}

/** Runs a wrapped command through `bash`, and kills it after `stallMs` without output. Rejects only on `signal`. */
export async function executeCommand(
	bash: AgentTool,
	command: string,
	stallMs: number,
	signal: AbortSignal,
): Promise<CommandResult> {
	const stallController = new AbortController();
	const timer = setTimeout(() => stallController.abort(), Math.min(stallMs, 2 ** 31 - 1));
	const result = await bash
		.execute("subagent-command", { command }, AbortSignal.any([signal, stallController.signal]), () => timer.refresh())
		.catch((error) => ({ content: [{ type: "text" as const, text: getErrorMessage(error) }], isError: true }))
		.finally(() => clearTimeout(timer));
	signal.throwIfAborted();
	const stallText = stallController.signal.aborted ? `\nIt was killed after ${stallMs / 1000} s without output.` : "";
	return { exitCode: getExitCode(result), output: getOutput(result) + stallText };
}

export function createLocalBash({ options: { cwd, shellPath } }: CommandWrapper): AgentTool {
	return createBashTool(cwd, { shellPath }) as AgentTool;
}

/** The setting that holds the setup command. */
export const getSetupName = ({ machineName }: WorktreeSetup) =>
	machineName ? `machines.${machineName}.setup` : "worktreeSetup";

/** Runs the setup command once the dependencies are copied. Resolves to a description of its failure, if any. */
export async function runWorktreeSetup(
	setup: WorktreeSetup,
	workspace: Workspace,
	shell: CommandWrapper | { createBash(isSetup: true): AgentTool },
	signal: AbortSignal,
): Promise<string | undefined> {
	await workspace.waitForDependencies(signal);
	const { command, stallMs } = setup;
	const [bash, wrapped] =
		"createBash" in shell
			? [shell.createBash(true), command]
			: [createLocalBash(shell), await shell.wrapSetupCommand(command)];
	const result = await workspace.runSetup(() => executeCommand(bash, wrapped, stallMs, signal), signal);
	return result.exitCode === 0
		? undefined
		: `${getSetupName(setup)} ${formatCommandFailure(command, result, MAX_NOTE_OUTPUT_LENGTH)}`;
}
