import { existsSync, lstatSync, mkdirSync, writeFileSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { listNames } from "../../lib/directories.ts";
import { isPathInside } from "../../lib/paths.ts";

const USER_ID = process.getuid?.();
/** The last resort, for a repository at `HOME`. It survives a reboot, but the system may delete old files in it. */
const EXPIRING_DIRECTORY = join(process.platform === "win32" ? tmpdir() : "/var/tmp", `pi-deputy-${USER_ID ?? "user"}`);

const isOwnedByUser = (path: string) => existsSync(path) && (USER_ID === undefined || lstatSync(path).uid === USER_ID);

/** The directory for the worktrees of the checkout at `repository`. It is always outside that checkout. */
export function getTreesDirectory(agentDirectory: string, repository: string | undefined): string {
	const stateHome = process.env.XDG_STATE_HOME || join(homedir(), ".local/state");
	const candidates = [join(agentDirectory, "subagent-worktrees"), join(stateHome, "pi-deputy/worktrees")];
	return candidates.find((directory) => !repository || !isPathInside(repository, directory)) ?? EXPIRING_DIRECTORY;
}

export function createTreesDirectory(agentDirectory: string, directory: string): void {
	mkdirSync(directory, { recursive: true, mode: 0o700 });
	if (!isPathInside(agentDirectory, directory) && !isOwnedByUser(directory))
		throw new Error(`${directory} belongs to another user.`);
}

/** Set if the system may delete old files in the worktree at `path`. This file is older than all, so it goes first. */
export function getExpiryMarkerPath(path: string): string | undefined {
	return dirname(path) === EXPIRING_DIRECTORY ? `${path}.marker` : undefined;
}

/** The directories that hold the state of worktrees, and what removed ones left. They are private to the user. */
export class WorktreeLocations {
	readonly locksDirectory: string;
	readonly trashDirectory: string;
	readonly archiveDirectory: string;
	readonly #root: string;
	/** Earlier builds kept state here if the agent directory was inside the repository. */
	readonly #legacyRoot = join(tmpdir(), `pi-deputy-worktrees-${USER_ID ?? "user"}`);

	constructor(agentDirectory: string) {
		this.#root = join(agentDirectory, "subagent-changes");
		this.locksDirectory = join(this.#root, "locks");
		this.trashDirectory = join(this.#root, "trash");
		this.archiveDirectory = join(this.#root, "archive");
	}

	/** The agent directory may be in a dotfiles repository, and saved bytes may be decrypted secrets. */
	hideFromGit(): void {
		const ignoreFile = join(this.#root, ".gitignore");
		mkdirSync(this.#root, { recursive: true, mode: 0o700 });
		if (!existsSync(ignoreFile)) writeFileSync(ignoreFile, "*\n");
	}

	listStateNames(): string[] {
		return [...listNames(join(this.#root, "state")), ...this.#listLegacyNames()];
	}

	getStateDirectory(name: string): string {
		const root = this.#listLegacyNames().includes(name) ? join(this.#legacyRoot, "subagent-changes") : this.#root;
		return join(root, "state", name);
	}

	#listLegacyNames(): string[] {
		return isOwnedByUser(this.#legacyRoot) ? listNames(join(this.#legacyRoot, "subagent-changes/state")) : [];
	}
}
