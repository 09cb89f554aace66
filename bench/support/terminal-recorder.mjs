// Records terminal output through tmux control mode. Polling spawns a process per capture, too slow for key latency.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { MODEL_IDS } from "../../test/support/temp-home.mjs";
import { TmuxSession } from "../../test/support/tmux-session.mjs";

/** The escape sequence that starts each frame, as encoded by tmux control mode. */
const FRAME_START = "\\033[?2026h";

/** Starts Pi in tmux, and waits for its first screen. */
export async function startTui(home, args) {
	const terminal = new TmuxSession(home, args, { columns: 120, rows: 40 });
	await terminal.waitForText(MODEL_IDS[0]);
	return terminal;
}

export class TerminalRecorder {
	#client;
	#output = "";
	#onOutput;

	static async attach(terminal) {
		const recorder = new TerminalRecorder();
		const socket = terminal.runTmux("display-message", "-p", "#{socket_path}").trim();
		recorder.#client = spawn("tmux", ["-u", "-S", socket, "-C", "attach"], { env: terminal.home.env });
		const lines = createInterface({ input: recorder.#client.stdout }).on("line", (line) => {
			recorder.#output += /^%output %\d+ (.*)/s.exec(line)?.[1] ?? "";
			recorder.#onOutput?.();
		});
		await once(lines, "line");
		return recorder;
	}

	/** Sends `key` and returns the time until the output contains all of `texts`. */
	measureKeyLatencyMs(key, ...texts) {
		this.#output = "";
		const start = performance.now();
		this.#client.stdin.write(`send-keys ${key}\n`);
		return new Promise((resolve) => {
			this.#onOutput = () => texts.every((text) => this.#output.includes(text)) && resolve(performance.now() - start);
		});
	}

	/** Counts the frames that Pi renders while `wait` runs. */
	async countFrames(wait) {
		this.#output = "";
		await wait();
		return this.#output.split(FRAME_START).length - 1;
	}
}
