import { addAbortListener } from "node:events";
import { createMutex, raceWithAbort } from "../../lib/async.ts";
import { getErrorMessage } from "../../lib/errors.ts";
import type { Machine } from "../../runs/plan.ts";
import { Engine, type EngineOptions } from "./engine.ts";
import { escapeBytes } from "./reply-parser.ts";

/** sshd drops connections beyond ten unauthenticated ones (`MaxStartups`), and machines may share a host. */
const MAX_CONNECTING = 8;
/** A slower engine is waiting for something else, such as a scheduler, so it stops counting. */
const CONNECTING_TIMEOUT_MS = 10_000;
/** `read` takes one byte at a time, so more input than this is uploaded. */
const MAX_INLINE_BYTES = 4096;
export const UPLOAD_CHUNK_BYTES = 1024 * 1024;
const MAX_BUFFERED_REPLY_BYTES = 256 * 1024 * 1024;
const MAX_ERROR_LENGTH = 1000;
const KILL_TIMEOUT_MS = 5000;

/** A string is sent as UTF-8. */
export type Argument = string | Buffer;

export interface OperationOptions {
	readonly input?: Buffer | AsyncIterable<Buffer>;
	/** Receives stdout, which is then not returned. If it throws, the operation rejects once it has ended. */
	readonly onData?: (data: Buffer) => void;
}

export interface CommandOptions {
	readonly cwd: string;
	readonly env?: Readonly<Record<string, string>>;
	/** Receives stdout and stderr. */
	readonly onData: (data: Buffer) => void;
	/** Kills the command's process group. */
	readonly signal?: AbortSignal;
	/** Called when the command leaves the queue. */
	readonly onStart?: () => void;
}

const connecting = new Set<Promise<unknown>>();

function formatArguments(args: readonly Argument[]): string {
	// The shell would drop it, and use another path or command than the one that the guards checked.
	if (args.some((argument) => argument.includes("\0"))) throw new Error("A path or command cannot contain a NUL byte.");
	return args.map((argument) => `argument ${escapeBytes(Buffer.from(argument))}\n`).join("");
}

/** Runs operations of remote.sh and commands on a machine, one at a time. Nothing is ever sent twice. */
export class Connection {
	readonly machineName: string;
	/** `directory` is private to this connection, `shell` is bash if there is one, and `architecture` is `uname -m`. */
	info = { directory: "", home: "", shell: "", architecture: "", gitVersion: "" };
	readonly #engine: Engine;
	readonly #runExclusively = createMutex();

	/** Rejects with the engine's own words if the machine is unreachable. */
	static async open(machine: Machine, options: EngineOptions, signal: AbortSignal): Promise<Connection> {
		while (connecting.size >= MAX_CONNECTING && !signal.aborted) await raceWithAbort(Promise.race(connecting), signal);
		signal.throwIfAborted();
		const engine = new Engine(machine, options);
		const ready = engine.waitUntilReady(signal);
		const slot: Promise<unknown> = raceWithAbort(ready, AbortSignal.timeout(CONNECTING_TIMEOUT_MS))
			.catch(() => {})
			.then(() => connecting.delete(slot));
		connecting.add(slot);
		try {
			await ready;
			const connection = new Connection(machine.name, engine);
			const [directory = "", home = "", shell = "", architecture = "", gitVersion = ""] = String(
				await connection.runOperation(["describe_machine"]),
			).split("\0");
			connection.info = { directory, home, shell, architecture, gitVersion };
			return connection;
		} catch (error) {
			await engine.close();
			throw new Error(`The machine ${machine.name} cannot be used: ${getErrorMessage(error)}`);
		}
	}

	private constructor(machineName: string, engine: Engine) {
		this.machineName = machineName;
		this.#engine = engine;
	}

	/** Aborts when the connection is lost or closed. */
	get signal(): AbortSignal {
		return this.#engine.signal;
	}

	describeLoss(): string {
		return `the connection to the machine ${this.machineName} was lost: ${getErrorMessage(this.signal.reason)}`;
	}

	/** Calls a function of remote.sh or a program, in the tree's root. Resolves to its stdout, or rejects with its stderr. */
	runOperation(argv: readonly Argument[], { input, onData }: OperationOptions = {}): Promise<Buffer> {
		return this.#runExclusively(async () => {
			if (!input || (Buffer.isBuffer(input) && input.length <= MAX_INLINE_BYTES))
				return this.#call(
					`${formatArguments(argv)}input ${escapeBytes(input ?? Buffer.alloc(0))}\noperation\n`,
					onData,
				);
			const request = `${formatArguments(["with_upload", ...argv])}operation\n`;
			await this.#upload(input).catch(async (error) => {
				await this.#call(`${formatArguments(["discard_upload"])}operation\n`);
				throw error;
			});
			return this.#call(request, onData);
		});
	}

	/** Runs `argv` in its own process group, and resolves to its exit code. */
	runCommand(argv: readonly string[], { cwd, env = {}, onData, signal, onStart }: CommandOptions): Promise<number> {
		const { promise, resolve, reject } = Promise.withResolvers<number>();
		const variables = Object.entries(env).map(([name, value]) => `${name}=${value}`);
		this.#runExclusively(async () => {
			signal?.throwIfAborted();
			onStart?.();
			using cleanup = new DisposableStack();
			let groupId = 0;
			const killGroup = () => {
				this.#engine.send(`kill ${groupId}\n`);
				const timer = setTimeout(() => this.#engine.fail("a killed command did not end"), KILL_TIMEOUT_MS);
				cleanup.defer(() => clearTimeout(timer));
			};
			const request = `${formatArguments([cwd, ...variables, "--", ...argv])}command\n`;
			const exitCode = await this.#request(request, onData, (name, value) => {
				// Groups 0 and 1 would mean other processes.
				if (name !== "pid" || value <= 1) return;
				groupId = value;
				if (signal) cleanup.use(addAbortListener(signal, () => cleanup.disposed || killGroup()));
			});
			cleanup.dispose();
			resolve(exitCode);
			await this.#request(`release ${groupId}\n`, () => {});
		}).catch(reject);
		return promise;
	}

	/** Kills every process that the commands have left, and resolves to their command lines where the system shows them. */
	async killProcesses(): Promise<string[]> {
		return String(await this.#runExclusively(() => this.#call("sweep\n"))).match(/[^\n]+/g) ?? [];
	}

	close(): Promise<void> {
		return this.#engine.close();
	}

	async #upload(input: Buffer | AsyncIterable<Buffer>): Promise<void> {
		for await (const buffer of Buffer.isBuffer(input) ? [input] : input) {
			for (let offset = 0; offset < buffer.length; offset += UPLOAD_CHUNK_BYTES) {
				const chunk = buffer.subarray(offset, offset + UPLOAD_CHUNK_BYTES);
				this.#engine.isUploading = true;
				await this.#call(Buffer.concat([Buffer.from(`upload ${chunk.length}\n`), chunk])).finally(() => {
					this.#engine.isUploading = false;
				});
			}
		}
	}

	async #call(request: string | Buffer, onData?: (data: Buffer) => void): Promise<Buffer> {
		const chunks: Buffer[] = [];
		let byteCount = 0;
		let stderr: string | undefined;
		let failure: unknown;
		const collectData = (data: Buffer) => {
			byteCount += data.length;
			if (byteCount > MAX_BUFFERED_REPLY_BYTES) throw new Error("The reply is over 256 MB. Use bash to read a part.");
			chunks.push(data);
		};
		const handleData = (data: Buffer) => {
			try {
				if (stderr !== undefined) stderr = (stderr + data).slice(-MAX_ERROR_LENGTH);
				else if (failure === undefined) (onData ?? collectData)(data);
			} catch (error) {
				failure = error;
			}
		};
		const exitCode = await this.#request(request, handleData, () => {
			stderr = "";
		});
		if (exitCode !== 0) throw new Error(stderr?.trim() || `exit code ${exitCode}`);
		if (failure !== undefined) throw failure;
		return Buffer.concat(chunks);
	}

	/** Resolves to the value of the reply's `exit` marker. `onMarker` gets the markers before it. */
	async #request(
		request: string | Buffer,
		onData: (data: Buffer) => void,
		onMarker?: (name: string, value: number) => void,
	): Promise<number> {
		const exit = Promise.withResolvers<number>();
		this.#engine.listener = {
			onData,
			onMarker: (name, value) => {
				if (name !== "exit") return onMarker?.(name, value);
				this.#engine.listener = undefined;
				exit.resolve(value);
			},
		};
		this.#engine.send(request);
		const exitCode = await raceWithAbort(exit.promise, this.signal);
		if (exitCode === undefined) throw new Error(this.describeLoss());
		return exitCode;
	}
}
