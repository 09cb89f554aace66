import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { randomBytes, randomInt } from "node:crypto";
import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { raceWithAbort, withTimeout } from "../../lib/async.ts";
import { quoteShellArgument as quote, stripControlCharacters } from "../../lib/strings.ts";
import type { Machine } from "../../runs/plan.ts";
import { createReplyParser, type ReplyListener } from "./reply-parser.ts";

const LIBRARY = readFileSync(new URL("remote.sh", import.meta.url), "utf8").replace(/^\s*#.*\n/gm, "");
const PASSED_VARIABLES = ["PATH", "HOME", "USER", "SSH_AUTH_SOCK"];
const PROMPT = /(password|passphrase|passcode|verification code|yes\/no)[^\n]*[:?] *$/i;
const PING_INTERVAL_MS = 1000;
const MAX_SILENCE_SECONDS = 20;
const MIN_SILENCE_SECONDS = 3;
const EXIT_TIMEOUT_MS = 10_000;
const KILL_TIMEOUT_MS = 2000;
const MAX_DIAGNOSTIC_LENGTH = 1500;

export interface EngineOptions {
	/** Names the run's directory on the machine. */
	readonly directoryName: string;
	/** The limit for an engine that has reported progress, such as a queued job. It also caps the limit on silence. */
	readonly stallMs: number;
}

/** The engine's process and the `sh` that it runs. Either side ends the connection when the other is silent. */
export class Engine {
	/** Aborts, with an error that quotes the engine, when the connection is lost or closed. */
	readonly signal: AbortSignal;
	/** Receives the replies. */
	listener: ReplyListener | undefined;
	/** Set while raw bytes are in transit. `head` may read ahead, so no request may follow them. */
	isUploading = false;
	readonly #controller = new AbortController();
	readonly #process: ChildProcessWithoutNullStreams;
	readonly #exit: Promise<unknown>;
	readonly #ready = Promise.withResolvers<void>();
	readonly #cleanup = Promise.withResolvers<void>();
	#isReady = false;
	#silentSeconds = 0;
	/** What the engine has printed outside replies. */
	#diagnostics = "";

	constructor({ command, passEnv = [] }: Machine, { directoryName, stallMs }: EngineOptions) {
		const [program = "", ...args] = command;
		const env = Object.fromEntries([...PASSED_VARIABLES, ...passEnv].map((name) => [name, process.env[name]]));
		// Without a controlling terminal, an engine cannot draw a password prompt over Pi's screen.
		this.#process = spawn(program, [...args, "sh"], { env, cwd: homedir(), detached: true, windowsHide: true });
		this.signal = this.#controller.signal;
		const { stdin, stdout, stderr } = this.#process;
		const marker = `pi-deputy-${randomBytes(12).toString("hex")}`;
		const addDiagnostics = (data: Buffer) => {
			this.#diagnostics = (this.#diagnostics + data).slice(-MAX_DIAGNOSTIC_LENGTH);
		};
		const onMarker = (name: string, value: number) => this.#handleMarker(name, value);
		const onData = (data: Buffer) => {
			if (!this.#isReady) return addDiagnostics(data);
			this.#silentSeconds = 0;
			this.listener?.onData(data);
		};
		stdout.on("data", createReplyParser(marker, { onData, onMarker }));
		stderr.on("data", createReplyParser(marker, { onData: addDiagnostics, onMarker }));
		stdin.on("error", () => {}); // The exit follows.
		this.#exit = new Promise((resolve) => this.#process.on("exit", resolve).on("error", resolve));
		this.#process.on("error", (error) => this.fail(error.message));
		this.#process.on("exit", async (exitCode, signalName) => {
			// Its last words may follow the exit, and a descendant may keep the streams open.
			await withTimeout(PING_INTERVAL_MS, new Promise((resolve) => this.#process.on("close", resolve))).catch(() => {});
			this.fail(`${program} ${signalName ? `was killed by ${signalName}` : `exited with code ${exitCode}`}`);
		});

		const stallSeconds = Math.max(Math.ceil(stallMs / 1000), MIN_SILENCE_SECONDS);
		const leaseSeconds = Math.min(stallSeconds, MAX_SILENCE_SECONDS);
		// Ticks are counted, not time, so that a blocked event loop is not mistaken for a silent machine.
		const timer = setInterval(() => this.#checkLiveness(leaseSeconds, stallSeconds), PING_INTERVAL_MS);
		this.signal.addEventListener("abort", () => clearInterval(timer));
		const variables = `marker=${marker} rlimit_tag=${randomInt(2 ** 40, 2 ** 42)} lease_seconds=${leaseSeconds}`;
		this.send(`{ library=${quote(LIBRARY)} ${variables}; eval "$library"; serve ${quote(directoryName)}; exit; }\n`);
	}

	/** Resolves once the machine accepts requests. Rejects if the connection ends or `signal` aborts first. */
	async waitUntilReady(signal: AbortSignal): Promise<void> {
		const combined = AbortSignal.any([signal, this.signal]);
		await raceWithAbort(this.#ready.promise, combined);
		combined.throwIfAborted();
	}

	send(data: string | Buffer): void {
		if (!this.signal.aborted) this.#process.stdin.write(data);
	}

	/** Ends the connection. The first `reason` wins. */
	fail(reason: string): void {
		const words = stripControlCharacters(this.#diagnostics).trim();
		this.#controller.abort(new Error(words ? `${reason}: ${words}` : reason));
		this.#process.stdin.end();
	}

	/** The machine ends its processes and deletes its files when stdin closes. The engine is killed unless that is confirmed. */
	async close(): Promise<void> {
		const isResponsive = this.#isReady && !this.signal.aborted;
		this.fail("the connection was closed");
		const outcome = Promise.race([this.#exit.then(() => false), this.#cleanup.promise.then(() => true)]);
		const isCleanedUp = await withTimeout(isResponsive ? EXIT_TIMEOUT_MS : 0, outcome).catch(() => false);
		// An ssh that is a `ControlMaster` stays until the other sessions that share it have ended.
		if (isCleanedUp) await withTimeout(KILL_TIMEOUT_MS, this.#exit).catch(() => this.#process.unref());
		else await this.#killProcessGroup();
		for (const stream of this.#process.stdio) stream?.destroy();
	}

	async #killProcessGroup(): Promise<void> {
		for (const signalName of ["SIGTERM", "SIGKILL"]) {
			if (!this.#process.pid || this.#process.exitCode !== null) break;
			await Promise.try(process.kill, -this.#process.pid, signalName).catch(() => {});
			await withTimeout(KILL_TIMEOUT_MS, this.#exit).catch(() => {});
		}
	}

	#handleMarker(name: string, value: number): void {
		this.#silentSeconds = 0;
		if (name === "ready") {
			this.#isReady = true;
			this.#diagnostics = "";
			this.#ready.resolve();
		} else if (name === "closed") this.#cleanup.resolve();
		else if (name !== "pong") this.listener?.onMarker(name, value);
	}

	#checkLiveness(leaseSeconds: number, stallSeconds: number): void {
		const limitSeconds = this.#isReady || this.#diagnostics === "" ? leaseSeconds + 1 : stallSeconds;
		if (++this.#silentSeconds > limitSeconds) this.fail(`it did not answer for ${limitSeconds} s`);
		else if (!this.#isReady && this.#silentSeconds > 1 && PROMPT.test(this.#diagnostics))
			this.fail("it asked for input, but the command must log in without any");
		else if (this.#isReady && !this.isUploading) this.send("ping\n");
	}
}
