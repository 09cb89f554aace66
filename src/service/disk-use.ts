import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { dirname } from "node:path";
import { getAgentDir } from "@earendil-works/pi-coding-agent";
import { findRepositoryRoot } from "../lib/paths.ts";
import { getTranscriptDirectory } from "../storage/transcripts.ts";
import { getTreesDirectory, WorktreeLocations } from "../workspace/worktree/locations.ts";

const MEASURE_TIMEOUT_MS = 10_000;

/** The bytes that each kind of stored data occupies. A size is undefined if `du` is missing or times out. */
export async function measureDiskUse(cwd: string) {
	const agentDirectory = getAgentDir();
	const [transcripts, worktrees, savedChanges] = await Promise.all([
		measureDirectory(getTranscriptDirectory()),
		measureDirectory(getTreesDirectory(agentDirectory, findRepositoryRoot(cwd))),
		measureDirectory(dirname(new WorktreeLocations(agentDirectory).archiveDirectory)),
	]);
	return { transcripts, worktrees, savedChanges };
}

async function measureDirectory(directory: string): Promise<number | undefined> {
	if (!existsSync(directory)) return 0;
	// `du` exits with 1 if a running child deletes a file meanwhile, and still prints the total.
	const output = await new Promise<string>((resolve) => {
		execFile("du", ["-skH", directory], { timeout: MEASURE_TIMEOUT_MS }, (_error, stdout) => resolve(stdout));
	});
	return output === "" ? undefined : Number.parseInt(output, 10) * 1024;
}
