// Drives worktrees with the real git and without Pi. A shell command stands in for the child.
import { lstatSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { onTestFinished, vi } from "vitest";
import { applyWork, diffWork, discardWork } from "../../src/workspace/worktree/operations.ts";
import { planWorktree } from "../../src/workspace/worktree/plan.ts";
import { openWorktree } from "../../src/workspace/worktree/worktree-workspace.ts";
import { TempHome } from "./temp-home.mjs";

export const { signal } = new AbortController();
export const COMMIT = "git add -A && git commit -qm setup";
export const NINE_LINES = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";
export const STRIP_FILTER =
	"git config filter.strip.clean 'sed /^OUTPUT/d'; git config filter.strip.smudge cat; echo '*.ipynb filter=strip' >>.gitattributes";
export const ADD_SUBMODULE = `git clone -q . ../lib && git -c protocol.file.allow=always submodule add -q ../lib sub && ${COMMIT}`;
const DEPENDENCY_NAMES = ["node_modules", ".venv", "venv", "vendor"];

/** The mode and bytes of every file under `root`, by path, without any `.git`. */
export function readTree(root, directory = "") {
	const locate = (path) => Buffer.concat([Buffer.from(`${root}/`), Buffer.from(path, "latin1")]);
	const entries = readdirSync(locate(directory), "latin1").flatMap((name) => {
		const path = directory + name;
		const stats = lstatSync(locate(path));
		if (name === ".git") return [];
		if (stats.isDirectory()) return Object.entries(readTree(root, `${path}/`));
		if (stats.isSymbolicLink()) return [[path, `link ${readlinkSync(locate(path))}`]];
		return stats.isFile()
			? [[path, `${(stats.mode & 0o777).toString(8)} ${readFileSync(locate(path), "latin1")}`]]
			: [];
	});
	return Object.fromEntries(entries);
}

export class WorktreeHarness extends TempHome {
	/** By child id: the argument of the worktree operations. */
	references = new Map();

	static create(setupCommand = "", files = {}) {
		const harness = new this({ files });
		onTestFinished(() => harness.remove());
		harness.runShell(setupCommand);
		return harness;
	}

	constructor(options) {
		super(options);
		vi.stubEnv("HOME", this.root);
		vi.stubEnv("XDG_CONFIG_HOME", undefined);
	}

	/** Opens the worktree of the child `id`, or resumes it. */
	async open({ id = "w", cwd = ".", base, runSignal = signal, ...settings } = {}) {
		const request = {
			cwd: this.resolvePath(cwd),
			agentDirectory: this.agentDir,
			name: id,
			dependencyNames: DEPENDENCY_NAMES,
		};
		const { worktree, missingPaths } = await planWorktree(request, signal);
		const isNew = !this.references.has(id);
		const record = { ...worktree, branch: `subagent/${id}` };
		const reference = { agentDirectory: this.agentDir, record, id, agent: "worker", task: "Task" };
		this.references.set(id, reference);
		const spec = {
			...reference,
			isNew,
			dependencyNames: DEPENDENCY_NAMES,
			base: this.references.get(base),
			...settings,
		};
		const workspace = await this.openWorkspace(spec, runSignal);
		return {
			workspace,
			missingPaths,
			path: record.path,
			runShell: (command) => this.runShell(`cd '${record.cwd}' && { ${command}\n}`),
			close: async () => {
				const outcome = await workspace.close(signal);
				reference.record = outcome.worktree;
				return outcome;
			},
		};
	}

	openWorkspace(spec, runSignal) {
		return openWorktree(spec, runSignal, runSignal);
	}

	runChildCommand(child, command) {
		return child.runShell(command);
	}

	/** One run whose only tool call is `command`. */
	async runChild(command, options) {
		const child = await this.open(options);
		await child.workspace.prepareToolCall("command", signal);
		const output = await this.runChildCommand(child, command);
		return { ...(await child.close()), output, path: child.path, missingPaths: child.missingPaths };
	}

	apply({ id = "w", ...request } = {}) {
		return applyWork(this.references.get(id), request, signal);
	}

	discard(id = "w") {
		return discardWork(this.references.get(id), signal);
	}

	async diff(paths, id = "w") {
		return (await diffWork(this.references.get(id), paths, signal)).patch;
	}

	getStatus() {
		return this.runShell("git status --porcelain -uall");
	}

	/** Branches, pins, directories and state that are left. */
	listRemains() {
		return this.runShell(
			"git for-each-ref --format='%(refname)' refs/heads/subagent refs/pi-deputy/base; find ~/.pi/agent/subagent-worktrees ~/.pi/agent/subagent-changes/state ~/.pi/agent/subagent-changes/locks -mindepth 1 -maxdepth 1 2>/dev/null || true",
		);
	}
}
