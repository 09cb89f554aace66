// The parts of a run that exist only on a machine.
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import type { ToolDefinition } from "@earendil-works/pi-coding-agent";
import type { ChildSpec } from "../child/child-spec.ts";
import { createMachineTools } from "../child/machine-tools.ts";
import type { ChildSession, ParentApi } from "../child/protocol.ts";
import { raceWithAbort } from "../lib/async.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { describeSandboxNeed, type Machine } from "../runs/plan.ts";
import { selectMachine } from "../runs/queue.ts";
import type { RunContext } from "../runs/supervisor.ts";
import { Connection } from "../workspace/machine/connection.ts";
import { MachineWorkspace } from "../workspace/machine/machine-workspace.ts";
import type { Workspace } from "../workspace/workspace.ts";
import type { WorktreeSpec } from "../workspace/worktree/worktree-workspace.ts";
import { MachineShell } from "./machine-shell.ts";
import type { RunSpec } from "./run-spec.ts";
import { getShellOptions } from "./shell-options.ts";

const SLOT_POLL_INTERVAL_MS = 100;
/** A checkpoint reads the status of every file. Above this count that is too slow to delay the next request for. */
const MAX_BLOCKING_FILE_COUNT = 1000;

/** Connects to the run's machine, or else to the least busy other one of `machines`. Rejects if none can be used. */
async function connectToMachine(machines: readonly Machine[], context: RunContext): Promise<[Machine, Connection]> {
	const { signal, dispatch } = context;
	const { sessionId: directoryName, plan } = context.run;
	const failures: string[] = [];
	for (let remaining = machines; remaining.length > 0;) {
		const machine =
			remaining.find(({ name }) => name === context.run.progress.machine) ??
			selectMachine(remaining, context.activeRuns);
		dispatch({ type: "machineSelected", name: machine?.name });
		if (!machine) {
			await sleep(SLOT_POLL_INTERVAL_MS, undefined, { signal });
			continue;
		}
		try {
			const connection = await Connection.open(machine, { directoryName, stallMs: plan.budget.stallMs }, signal);
			for (const failure of failures) dispatch({ type: "noteAdded", text: `It ran on ${machine.name}. ${failure}` });
			return [machine, connection];
		} catch (error) {
			signal.throwIfAborted();
			failures.push(getErrorMessage(error));
			remaining = remaining.filter((other) => other !== machine);
		}
	}
	throw new Error(failures.join("\n"));
}

/** A run's connection to its machine. A lost connection or a failed checkpoint fails the run. */
export class MachineRun {
	readonly workspace: MachineWorkspace;
	readonly shell: MachineShell;
	readonly machine: Machine;
	readonly #spec: RunSpec;
	readonly #context: RunContext;

	/** Connects first, so that an unreachable machine leaves nothing behind. */
	static async open(spec: RunSpec, context: RunContext, worktree: WorktreeSpec, openLocal: () => Promise<Workspace>) {
		const [machine, connection] = await connectToMachine(spec.machines ?? [], context);
		const local = await openLocal().catch(async (error) => {
			await connection.close();
			throw error;
		});
		const workspace = new MachineWorkspace(local, connection, { ...worktree, signal: context.signal });
		return new MachineRun(spec, context, machine, workspace);
	}

	private constructor(spec: RunSpec, context: RunContext, machine: Machine, workspace: MachineWorkspace) {
		const { connection } = workspace;
		this.#spec = spec;
		this.#context = context;
		this.machine = machine;
		this.workspace = workspace;
		this.shell = new MachineShell(
			workspace,
			getShellOptions(spec, context.run),
			machine,
			context.run.plan.budget.stallMs,
		);
		const limitation = describeSandboxNeed(context.run.plan.access);
		const text = `${limitation}, which needs a sandbox on ${machine.name}. See /subagent doctor.`;
		if (limitation)
			void this.shell
				.isSandboxed()
				.then((isSandboxed) => isSandboxed || context.signal.aborted || context.dispatch({ type: "noteAdded", text }));
		// Until the files are there, a loss is a failure to start.
		workspace
			.waitForFiles(context.signal)
			.then(() => (connection.signal.aborted ? [] : once(connection.signal, "abort")))
			.then(() => this.#fail(connection.describeLoss()))
			.catch(() => {});
	}

	/** Opens the child with tools that run on the machine, a prompt that says so, and a checkpoint after each turn. */
	async openChild(
		childSpec: ChildSpec,
		parent: ParentApi,
		open: (childSpec: ChildSpec, parent: ParentApi, tools: ToolDefinition[]) => Promise<ChildSession>,
	): Promise<ChildSession> {
		const { root, cwd, connection } = this.workspace;
		const { prompt, fork, worktree } = childSpec;
		const description = [
			`Your shell and file tools run on the machine ${this.machine.name}, in a private copy of ${worktree?.sourceRoots[0]} at ${root}.`,
			"Its git repository has no history. Only changes to files in the copy are kept.",
			"Only the file tools can open skills and the full output of a command.",
			this.#spec.missingPathsText,
		].join(" ");
		const machineSpec: ChildSpec = {
			...childSpec,
			machine: { root, home: connection.info.home },
			prompt: fork ? prompt : { ...prompt, cwd, sections: { ...prompt.sections, machine: description.trim() } },
		};
		const pollMessages = async () => {
			const saving = this.#saveCheckpoint();
			if (this.workspace.fileCount <= MAX_BLOCKING_FILE_COUNT) await saving;
			return parent.pollMessages();
		};
		const autoResizeImages = this.#spec.resources.settings.images?.autoResize;
		const tools = createMachineTools(machineSpec, { connection, cwd, bash: this.shell.operations, autoResizeImages });
		const child = await open(machineSpec, { ...parent, pollMessages }, tools);
		// A fork keeps its parent's system prompt.
		const unsent = fork ? [description] : [];
		return {
			...child,
			// An answer counts only once its work is saved.
			prompt: (text, images) =>
				child.prompt([text, ...unsent.splice(0)].join("\n\n"), images).finally(() => this.#saveCheckpoint()),
			runCommand: (command) => child.runCommand(command).finally(() => this.#saveCheckpoint()),
		};
	}

	async #saveCheckpoint(): Promise<void> {
		const saving = this.workspace.saveCheckpoint().catch((error) => {
			this.#fail(`its changes could not be fetched from the machine ${this.machine.name}: ${getErrorMessage(error)}`);
		});
		await raceWithAbort(saving, this.#context.signal);
	}

	#fail(reason: string): void {
		if (!this.#context.signal.aborted) this.#context.dispatch({ type: "closed", cause: { status: "failed", reason } });
	}
}
