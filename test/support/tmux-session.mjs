import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { waitUntil } from "./pi-process.mjs";
import { PI_COMMAND } from "./temp-home.mjs";

/** Runs the real Pi in a dedicated tmux server. */
export class TmuxSession {
	constructor(home, args, { columns = 120, rows = 36 } = {}) {
		this.home = home;
		home.write({
			"~/tmux.conf":
				"set -g extended-keys on\nset -g status off\nset -s escape-time 0\nset -g default-terminal tmux-256color\n",
		});
		const sizeArgs = ["-x", String(columns), "-y", String(rows)];
		this.runTmux(
			"-f",
			home.resolvePath("~/tmux.conf"),
			"new-session",
			"-d",
			...sizeArgs,
			"-c",
			home.project,
			"env",
			"COLORTERM=truecolor",
			...PI_COMMAND,
			...args,
		);
	}

	runTmux(...args) {
		const socket = join(this.home.root, "tmux.socket");
		return execFileSync("tmux", ["-u", "-S", socket, ...args], { env: this.home.env, encoding: "utf8", stdio: "pipe" });
	}

	sendKeys(...keyNames) {
		this.runTmux("send-keys", ...keyNames);
	}

	typeText(text) {
		this.runTmux("send-keys", "-l", "--", text);
	}

	resize(columns, rows) {
		this.runTmux("resize-window", "-x", String(columns), "-y", String(rows));
	}

	captureScreen(withColor = false) {
		return this.runTmux("capture-pane", "-p", ...(withColor ? ["-e", "-N"] : []));
	}

	/** Waits until the screen matches `pattern`, a string or a regular expression. */
	waitForText(pattern) {
		return this.#waitForMatch(pattern, true);
	}

	/** Waits until the screen no longer matches `pattern`. */
	waitForTextRemoved(pattern) {
		return this.#waitForMatch(pattern, false);
	}

	async #waitForMatch(pattern, isMatchExpected) {
		const matchesScreen = () =>
			typeof pattern === "string" ? this.captureScreen().includes(pattern) : pattern.test(this.captureScreen());
		await waitUntil(() => matchesScreen() === isMatchExpected).catch(() => {
			throw new Error(
				`Timed out waiting for ${pattern} to ${isMatchExpected ? "appear" : "disappear"}. Screen:\n${this.captureScreen()}`,
			);
		});
	}

	/** Types `text` into the editor and presses Enter. */
	async submit(text) {
		this.typeText(text);
		await this.waitForText(text.slice(-15));
		this.sendKeys("Enter");
	}

	close() {
		this.runTmux("kill-server");
	}
}
