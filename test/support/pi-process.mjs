import { spawn } from "node:child_process";
import { text } from "node:stream/consumers";
import { setTimeout as delay } from "node:timers/promises";
import { PI_COMMAND } from "./temp-home.mjs";

/** Polls `predicate` until it returns a truthy value, and returns that value. Throws after `timeoutMs`. */
export async function waitUntil(predicate, timeoutMs = 30_000) {
	for (const deadline = Date.now() + timeoutMs; Date.now() < deadline; await delay(4)) {
		const result = await predicate();
		if (result) return result;
	}
	throw new Error(`waitUntil timed out after ${timeoutMs} ms. Predicate: ${predicate}`);
}

function spawnPi(home, args, nodeArgs = []) {
	const [, script] = PI_COMMAND;
	const [program, ...programArgs] = [...home.launcher, home.runtime, ...nodeArgs, script, ...args];
	const pi = spawn(program, programArgs, { cwd: home.project, env: home.env });
	pi.stdin.on("error", () => {});
	return Object.assign(pi, {
		ended: new Promise((resolve) => pi.on("exit", (code, signal) => resolve(signal ?? code))),
	});
}

/** Runs Pi once. `output` resolves when it has exited. */
export function runPi(home, args) {
	const pi = spawnPi(home, args);
	pi.stdin.end();
	const output = Promise.all([text(pi.stdout), text(pi.stderr), pi.ended]).then(([stdout, stderr, exit]) => ({
		stdout,
		stderr,
		exit,
	}));
	return { process: pi, output };
}

/** Spawns Pi in RPC mode and records its events. */
export class RpcTestClient {
	events = [];
	stderr = "";
	/** Optional dialog handler. Receives the UI request and returns the fields of the response. */
	onDialog;
	#pendingRequests = new Map();
	#requestCount = 0;

	constructor(home, args, nodeArgs) {
		this.process = spawnPi(home, ["--mode", "rpc", ...args], nodeArgs);
		this.process.stderr.on("data", (bytes) => {
			this.stderr += bytes;
		});
		let partialLine = "";
		this.process.stdout.setEncoding("utf8").on("data", (chunk) => {
			const lines = chunk.split("\n");
			lines[0] = partialLine + lines[0];
			partialLine = lines.pop();
			for (const line of lines) this.#handleRecord(JSON.parse(line));
		});
		this.process.ended.then(() => {
			for (const { reject } of this.#pendingRequests.values()) reject(new Error(`Pi exited. ${this.stderr}`));
		});
	}

	async #handleRecord(record) {
		if (record.type === "response") {
			this.#pendingRequests.get(record.id)?.resolve(record.data ?? record);
			this.#pendingRequests.delete(record.id);
			return;
		}
		this.events.push(record);
		if (!this.onDialog || !["select", "confirm", "input", "editor"].includes(record.method)) return;
		this.#write({ type: "extension_ui_response", id: record.id, ...(await this.onDialog(record)) });
	}

	#write(record) {
		this.process.stdin.write(`${JSON.stringify(record)}\n`);
	}

	send(type, fields) {
		const id = `c${this.#requestCount++}`;
		this.#pendingRequests.set(id, Promise.withResolvers());
		this.#write({ id, type, ...fields });
		return this.#pendingRequests.get(id).promise;
	}

	prompt(message) {
		return this.send("prompt", { message, streamingBehavior: "followUp" });
	}

	waitForIdle(timeoutMs = 60_000) {
		return waitUntil(async () => !(await this.send("get_state")).isStreaming, timeoutMs);
	}

	async stop(signal) {
		if (signal) this.process.kill(signal);
		else this.process.stdin.end();
		return this.process.ended;
	}
}
