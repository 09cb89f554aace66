import { spawn } from "node:child_process";
import { buffer, text } from "node:stream/consumers";

const KILL_TIMEOUT_MS = 500;
const MAX_ERROR_LENGTH = 1000;

export interface ProcessOptions {
	readonly signal: AbortSignal;
	readonly env?: NodeJS.ProcessEnv;
	readonly input?: Buffer | string;
	/** Exit codes besides 0 that do not reject. */
	readonly isExpectedExit?: (exitCode: number) => boolean;
}

export interface ProcessResult {
	readonly stdout: Buffer;
	readonly exitCode: number;
}

/** Runs `argv` in its own process group. An abort ends the whole group, git's filters included, and then rejects. */
export async function runProcess(
	name: string,
	argv: readonly string[],
	options: ProcessOptions,
): Promise<ProcessResult> {
	const { signal, env, input, isExpectedExit } = options;
	signal.throwIfAborted();
	const [command = "", ...args] = argv;
	const child = spawn(command, args, { env, detached: process.platform !== "win32", windowsHide: true });
	child.stdin.on("error", () => {}).end(input);

	const killGroup = (signalName: NodeJS.Signals) => {
		try {
			if (child.pid) process.kill(-child.pid, signalName);
		} catch {
			child.kill(signalName);
		}
	};
	const aborted = Promise.withResolvers<never>();
	const terminate = () => {
		const kill = () => {
			clearTimeout(timer);
			killGroup("SIGKILL");
			aborted.reject(signal.reason);
		};
		const timer = setTimeout(kill, KILL_TIMEOUT_MS);
		child.once("exit", kill);
		// SIGTERM first, so that git removes its lock files.
		killGroup("SIGTERM");
	};
	signal.addEventListener("abort", terminate, { once: true });
	try {
		const exited = new Promise<number | null>((resolve, reject) => child.on("close", resolve).on("error", reject));
		const finished = Promise.all([buffer(child.stdout), text(child.stderr), exited]);
		const [stdout, stderr, exitCode] = await Promise.race([finished, aborted.promise]);
		signal.throwIfAborted();
		if (exitCode === 0 || (exitCode !== null && isExpectedExit?.(exitCode))) return { stdout, exitCode };
		throw new Error(`${name} failed: ${stderr.trim().slice(-MAX_ERROR_LENGTH) || `exit code ${exitCode}`}`);
	} finally {
		signal.removeEventListener("abort", terminate);
	}
}
