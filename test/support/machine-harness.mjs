// Drives a worktree's copy on a machine, without Pi.
import { randomUUID } from "node:crypto";
import { afterAll, beforeAll, onTestFinished } from "vitest";
import { Connection } from "../../src/workspace/machine/connection.ts";
import { MachineWorkspace } from "../../src/workspace/machine/machine-workspace.ts";
import { HAS_SSHD } from "./prerequisites.mjs";
import { SshServer } from "./ssh-server.mjs";
import { signal, WorktreeHarness } from "./worktree-harness.mjs";

/** Starts one sshd for the calling test file. The result has it as `server` once the tests run. */
export function useSshServer() {
	const fixture = {};
	beforeAll(async () => {
		fixture.server = HAS_SSHD ? await SshServer.start() : undefined;
	});
	afterAll(() => fixture.server?.stop());
	return fixture;
}

export async function openConnection(command, { stallMs = 300_000, passEnv } = {}) {
	const connection = await Connection.open(
		{ name: "box", command, passEnv },
		{ directoryName: randomUUID(), stallMs },
		signal,
	);
	onTestFinished(() => connection.close());
	return connection;
}

export async function runRemoteCommand(connection, command, options) {
	const chunks = [];
	const onData = (data) => chunks.push(data);
	const exitCode = await connection.runCommand(["sh", "-c", command], { cwd: "/", onData, ...options });
	return { exitCode, output: Buffer.concat(chunks).toString() };
}

/** Returns a `WorktreeHarness` class whose children run on the machine with the engine `getCommand()`. */
export function defineMachineHarness(getCommand) {
	return class extends WorktreeHarness {
		async openWorkspace(spec, runSignal) {
			const connection = await openConnection(getCommand());
			const local = await super.openWorkspace({ ...spec, machine: "box" }, runSignal);
			return new MachineWorkspace(local, connection, { ...spec, signal: runSignal });
		}

		async runChildCommand({ workspace: { connection, cwd } }, command) {
			const { exitCode, output } = await runRemoteCommand(connection, command, { cwd });
			if (exitCode !== 0) throw new Error(`${command} exited with code ${exitCode}: ${output}`);
			return output;
		}
	};
}
