// A temporary home directory in which Pi is configured with only the mock model server.
import { execFileSync } from "node:child_process";
import {
	existsSync,
	mkdirSync,
	mkdtempSync,
	readdirSync,
	readFileSync,
	realpathSync,
	rmSync,
	symlinkSync,
	writeFileSync,
} from "node:fs";
import { tmpdir, userInfo } from "node:os";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { PRICES } from "./mock-model-server.mjs";

export const PACKAGE_DIRECTORY = fileURLToPath(new URL("../..", import.meta.url));
export const PI_PACKAGE_DIRECTORY =
	process.env.PI_UNDER_TEST ?? join(PACKAGE_DIRECTORY, "node_modules/@earendil-works/pi-coding-agent");
export const PI_COMMAND = [
	process.env.NODE_UNDER_TEST ?? process.execPath,
	join(PI_PACKAGE_DIRECTORY, "dist/bundle/cli.js"),
];
export const MODEL_IDS = ["gpt-main", "gpt-small", "claude-sonnet-5", "claude-haiku-5"];

export function createProviderConfig(baseUrl, api = "openai-completions", modelIds = MODEL_IDS) {
	return {
		baseUrl,
		api,
		apiKey: "scripted",
		models: modelIds.map((id) => ({ id, reasoning: true, cost: PRICES, contextWindow: 50_000_000 })),
	};
}

/** Lists the processes whose environment has `variable`. macOS has no /proc, but `ps -E` appends it to the command. */
function listMacProcesses(variable) {
	const readCommands = (flags) => {
		const output = execFileSync("ps", [flags, "-o", "pid=,command="], { encoding: "utf8", maxBuffer: 2 ** 28 });
		return [...output.matchAll(/^ *(\d+) (.*)$/gm)].map(([, pid, line]) => ({
			pid: Number(pid),
			command: line.trim(),
		}));
	};
	const matches = readCommands("-AwwE").filter(({ command }) => command.split(" ").includes(variable));
	return readCommands("-Aww").filter(({ pid }) => matches.some((match) => match.pid === pid));
}

export class TempHome {
	root = realpathSync(mkdtempSync(join(tmpdir(), "deputy-test-")));
	project = join(this.root, "project");
	agentDir = join(this.root, ".pi/agent");
	env = { PATH: process.env.PATH, HOME: this.root, TMPDIR: join(this.root, "tmp"), LANG: "C.UTF-8", PI_OFFLINE: "1" };

	/** Command prefix for spawning Pi, such as bwrap and its arguments. */
	launcher = [];
	/** The program that runs Pi's script. */
	runtime = PI_COMMAND[0];

	/** Paths in `files` are relative to the project directory. `~/` expands to the temporary home. */
	constructor({ providers = {}, piSettings, files } = {}) {
		this.write({
			"~/.pi/agent/models.json": { providers },
			"~/.pi/agent/settings.json": {
				defaultProvider: "scripted",
				defaultModel: MODEL_IDS[0],
				retry: { enabled: false },
				...piSettings,
			},
			"~/.gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n",
			"notes.txt": "Some notes.\n",
			...files,
		});
		mkdirSync(this.env.TMPDIR);
		// Compilation dominates a cold start. These caches are keyed by content, so all homes can share them.
		for (const cacheName of ["jiti", "node-compile-cache"]) {
			const sharedCache = join(tmpdir(), `deputy-test-cache-${userInfo().uid}`, cacheName);
			mkdirSync(sharedCache, { recursive: true });
			symlinkSync(sharedCache, join(this.env.TMPDIR, cacheName));
		}
		this.runShell("git init -q && git add -A && git commit -qm first");
	}

	resolvePath(name) {
		return resolve(this.project, name.replace(/^~/, this.root));
	}

	write(files) {
		for (const [name, content] of Object.entries(files)) {
			mkdirSync(dirname(this.resolvePath(name)), { recursive: true });
			writeFileSync(
				this.resolvePath(name),
				typeof content === "string" || Buffer.isBuffer(content) ? content : JSON.stringify(content),
			);
		}
	}

	read(name) {
		return readFileSync(this.resolvePath(name), "utf8");
	}

	fileExists(name) {
		return existsSync(this.resolvePath(name));
	}

	runShell(command) {
		return execFileSync("sh", ["-c", command], { cwd: this.project, env: this.env, encoding: "utf8", stdio: "pipe" });
	}

	/** Lists the processes whose HOME is this directory, including detached ones. */
	listProcesses() {
		if (process.platform === "darwin") return listMacProcesses(`HOME=${this.root}`);
		const belongsToHome = (pid) =>
			readFileSync(`/proc/${pid}/environ`, "utf8").split("\0").includes(`HOME=${this.root}`);
		return (existsSync("/proc") ? readdirSync("/proc") : []).filter(Number).flatMap((pid) => {
			try {
				return belongsToHome(pid)
					? [{ pid: Number(pid), command: readFileSync(`/proc/${pid}/cmdline`, "utf8").split("\0").join(" ").trim() }]
					: [];
			} catch {
				return [];
			}
		});
	}

	isProcessRunning(command) {
		return this.listProcesses().some((entry) => entry.command === command);
	}

	remove() {
		for (const { pid } of this.listProcesses()) {
			try {
				process.kill(pid, "SIGKILL");
			} catch {
				// The process has already exited.
			}
		}
		rmSync(this.root, { recursive: true, force: true, maxRetries: 10 });
	}
}
