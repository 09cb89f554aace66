import { type ChildProcessByStdio, spawn } from "node:child_process";
import type { Readable, Writable } from "node:stream";
import { fileURLToPath } from "node:url";
import { getAgentDir } from "@earendil-works/pi-coding-agent";
import { buildToolFilters, type ChildSpec } from "../child/child-spec.ts";
import { connectIpc } from "../child/ipc.ts";
import type { ChildApi, ChildSession, Dialog, DialogHandler, ParentApi } from "../child/protocol.ts";
import { readLines } from "../lib/json-lines.ts";
import { formatExtensionArgs, getPiScriptArgs } from "../pi/command-line.ts";

const PRE_EXTENSION_PATH = fileURLToPath(new URL("../child/subprocess-pre.ts", import.meta.url));
const POST_EXTENSION_PATH = fileURLToPath(new URL("../child/subprocess-post.ts", import.meta.url));
const MAX_STDERR_LENGTH = 2000;

export interface SpawnOptions {
	readonly env: Record<string, string>;
	/** Must ensure that the process ends with its run, and with Pi. */
	onSpawn(pid: number): void;
}

type PiProcess = ChildProcessByStdio<Writable, Readable, Readable>;
type RpcResponse = { type: "response"; id: string; success: boolean; error?: string; data?: { disposition?: string } };
type UiRequest = Dialog | { method: "notify"; message: string; notifyType?: "info" };
type RpcRecord =
	| RpcResponse
	| { type: "extension_error"; extensionPath: string; event: string; error: string }
	| ({ type: "extension_ui_request"; id: string } & UiRequest);

/** Starts `pi --mode rpc`. Commands and dialogs use Pi's protocol, and `parent` is served over IPC. */
export async function openSubprocess(
	spec: ChildSpec,
	parent: ParentApi,
	dialogHandler: DialogHandler | undefined,
	options: SpawnOptions,
): Promise<ChildSession> {
	const pi = spawnPi(spec, options.env);
	if (pi.pid) options.onSpawn(pi.pid);
	const exit = waitForExit(pi);
	const exitError = exit.then((description) => Promise.reject(new Error(description)));
	exitError.catch(() => {});
	const responseHandlers = new Map<string, (response: RpcResponse) => void>();
	const writeRecord = (record: object) => pi.stdin.write(`${JSON.stringify(record)}\n`);
	const sendCommand = async (command: object) => {
		const id = String(responseHandlers.size);
		writeRecord({ id, ...command });
		const response = await Promise.race([
			new Promise<RpcResponse>((resolve) => responseHandlers.set(id, resolve)),
			exitError,
		]);
		if (!response.success) throw new Error(response.error);
		return response.data;
	};

	let settled = Promise.withResolvers<void>();
	let startupError: Error | undefined;
	const childApi = connectIpc<ChildApi>(pi, {
		...parent,
		getSpec: () => spec,
		notifySettled: () => settled.resolve(),
		flush() {},
	});
	const handleRecord = async (record: RpcRecord) => {
		if (record.type === "response") responseHandlers.get(record.id)?.(record);
		else if (record.type === "extension_error") {
			if (record.event === "session_start") startupError ??= createExtensionError(record.extensionPath, record.error);
		} else if (record.method === "notify") dialogHandler?.notify(record.message, record.notifyType);
		else if (["select", "confirm", "input", "editor"].includes(record.method)) {
			const answer = await dialogHandler?.ask(record);
			const reply = answer === undefined ? { cancelled: true } : { value: answer, confirmed: answer === true };
			writeRecord({ type: "extension_ui_response", id: record.id, ...reply });
		}
	};
	// A broken stream shows as an exit.
	readRecords(pi.stdout, handleRecord).catch(() => {});

	const child: ChildSession = {
		async prompt(text, images) {
			settled = Promise.withResolvers();
			// The space keeps a task that starts with "/" from running as a command. The child removes it.
			const response = await sendCommand({ type: "prompt", message: ` ${text}`, images });
			if (response?.disposition === "started") await Promise.race([settled.promise, exitError]);
		},
		runCommand: (command) => Promise.race([childApi.runCommand(command), exitError]),
		setModel: (model) => Promise.race([childApi.setModel(model), exitError]),
		async abort() {
			void childApi.abortCommands();
			await sendCommand({ type: "abort" }).catch(() => {});
		},
		async close() {
			pi.stdin.end();
			await exit;
		},
	};
	await sendCommand({ type: "get_state" });
	if (!startupError) return child;
	await child.close();
	throw startupError;
}

function createExtensionError(path: string, error: string): Error {
	const advice = "It may hold a permission hook, so nothing ran. Fix it, or list it in excludeExtensions.";
	return new Error(`The extension ${path} failed in the child: ${error}\n${advice}`);
}

function spawnPi(spec: ChildSpec, env: Record<string, string>): PiProcess {
	const { plan, subprocess: { extensions = [] } = {} } = spec;
	const { allow, deny } = buildToolFilters(spec);
	const args = [
		...getPiScriptArgs(),
		...["--mode", "rpc", "--session", spec.sessionFile, spec.isTrusted ? "--approve" : "--no-approve"],
		...["--provider", plan.model.provider, "--model", plan.model.id, "--thinking", plan.model.thinking],
		...["--tools", allow.join(), ...(deny.length > 0 ? ["--exclude-tools", deny.join()] : [])],
		...formatExtensionArgs([PRE_EXTENSION_PATH, ...extensions, POST_EXTENSION_PATH]),
	];
	const childEnv = { PI_SUBAGENT_CHILD: "1", PI_SUBAGENT_INHERITED_TOOLS: plan.access.tools.join() };
	const pi = spawn(process.execPath, args, {
		cwd: spec.cwd,
		env: { ...process.env, PI_CODING_AGENT_DIR: getAgentDir(), ...env, ...childEnv },
		stdio: ["pipe", "pipe", "pipe", "ipc"],
		detached: process.platform !== "win32",
		windowsHide: true,
	}) as PiProcess;
	pi.stdin.on("error", () => {}); // A dead child shows as an exit.
	return pi;
}

/** Resolves to a description of the exit, with the end of the process's standard error. */
function waitForExit(pi: PiProcess): Promise<string> {
	let stderr = "";
	pi.stderr.setEncoding("utf8").on("data", (chunk: string) => {
		stderr = (stderr + chunk).slice(-MAX_STDERR_LENGTH);
	});
	return new Promise((resolve) => {
		const report = () => resolve(`its Pi process exited (${pi.signalCode ?? `code ${pi.exitCode}`}). ${stderr}`.trim());
		pi.on("error", (error) => resolve(`its Pi process could not run: ${error.message}`));
		// An orphaned descendant can hold the pipes open, and then "close" is never emitted.
		pi.on("exit", () => setTimeout(report, 200).unref()).on("close", report);
	});
}

async function readRecords(stdout: Readable, onRecord: (record: RpcRecord) => unknown): Promise<void> {
	for await (const line of readLines(stdout)) {
		// Most of Pi's output is other events, and IPC already carries what we need of those.
		const isRelevant = /^\{("id":"\d+",)?"type":"(response|extension_)/.test(line.toString("latin1", 0, 60));
		if (isRelevant) onRecord(JSON.parse(line.toString()));
	}
}
