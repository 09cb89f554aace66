// What the service does on a machine outside a run.
import { randomUUID } from "node:crypto";
import { getAgentDir } from "@earendil-works/pi-coding-agent";
import { getErrorMessage } from "../lib/errors.ts";
import { findMachines } from "../policy/machines.ts";
import type { Settings } from "../policy/settings.ts";
import { MachineShell, prepareMachineSandbox } from "../runner/machine-shell.ts";
import { SubagentError } from "../runs/errors.ts";
import type { Machine } from "../runs/plan.ts";
import type { ShellOptions } from "../shell/command-wrapper.ts";
import { Connection } from "../workspace/machine/connection.ts";
import { MachineWorkspace } from "../workspace/machine/machine-workspace.ts";
import type { MergedTree } from "../workspace/worktree/merged-tree.ts";

/** A queued job would otherwise hold up `doctor`. */
const DOCTOR_STALL_MS = 20_000;

/** Connects to `machine`, and describes its latency, git and sandbox. */
export async function diagnoseMachine(machine: Machine, stallMs: number, signal: AbortSignal): Promise<string> {
	const startedAt = performance.now();
	const options = { directoryName: randomUUID(), stallMs: Math.min(stallMs, DOCTOR_STALL_MS) };
	const connection = await Connection.open(machine, options, signal);
	try {
		const connectedAt = performance.now();
		await connection.runOperation([":"]);
		const [connectMs, latencyMs] = [connectedAt - startedAt, performance.now() - connectedAt].map(Math.ceil);
		const sandbox = await prepareMachineSandbox(connection, { network: false }).then(
			() => "bubblewrap",
			(error) => `the allowlist, as there is no sandbox (${getErrorMessage(error)})`,
		);
		return `Machine ${machine.name}: latency ${latencyMs} ms, connected in ${connectMs} ms, ${connection.info.gitVersion}. Read-only shell: ${sandbox}.`;
	} finally {
		await connection.close();
	}
}

/** Sends a merged tree to the first usable machine that `pattern` matches. Closing the result leaves the tree open. */
export async function openMergedTreeOnMachine(
	{ record, workspace: local }: MergedTree,
	pattern: string,
	settings: Settings,
	options: ShellOptions,
	signal: AbortSignal,
) {
	const failures: string[] = [];
	const recordFailure = (error: unknown) => void failures.push(getErrorMessage(error));
	for (const machine of (await Promise.try(findMachines, settings, pattern).catch(recordFailure)) ?? []) {
		const engineOptions = { directoryName: randomUUID(), stallMs: settings.stallMs };
		const connection = await Connection.open(machine, engineOptions, signal).catch(recordFailure);
		if (!connection) continue;
		const machineOptions = { agentDirectory: getAgentDir(), record, signal, isScratch: true };
		const workspace = new MachineWorkspace(local, connection, machineOptions);
		const shell = new MachineShell(workspace, options, machine, settings.stallMs);
		const close = () => workspace.disconnect();
		if (await workspace.waitForFiles(signal).then(() => true, recordFailure))
			return { workspace, shell, bash: shell.createBash(), setup: shell.setup, close };
		await close();
	}
	signal.throwIfAborted();
	const reason = `the merged files must be verified on a machine. ${failures.join("\n")}`;
	throw new SubagentError("START_FAILED", `Not applied: ${reason}\nPass force to skip the verification.`);
}
