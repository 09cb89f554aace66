import { readdir } from "node:fs/promises";
import { join } from "node:path";
import type { SessionEntry } from "@earendil-works/pi-coding-agent";
import { readFileLines } from "../lib/json-lines.ts";
import type { Run } from "../runs/run.ts";
import { JOURNAL_TYPE, readJournal } from "./journal.ts";

/** The files of all saved parent sessions. `--session-dir` may name any directory, so that one is not searched recursively. */
export async function listSessionFiles(sessionsRoot: string, sessionDirectory: string): Promise<Set<string>> {
	const listFiles = async (directory: string, recursive: boolean) => {
		const names = await readdir(directory, { recursive }).catch(() => []);
		return names.filter((name) => name.endsWith(".jsonl")).map((name) => join(directory, name));
	};
	return new Set((await Promise.all([listFiles(sessionsRoot, true), listFiles(sessionDirectory, false)])).flat());
}

/** The runs that a saved session owns. An unreadable file or line is skipped. */
export async function readSavedRuns(file: string): Promise<Run[]> {
	const entries: SessionEntry[] = [];
	const collectEntries = async () => {
		for await (const line of readFileLines(file)) {
			if (entries.length > 0 && !line.subarray(0, 200).includes(`"customType":"${JOURNAL_TYPE}"`)) continue;
			await Promise.try(() => entries.push(JSON.parse(line.toString()))).catch(() => {});
		}
	};
	await collectEntries().catch(() => {});
	// The first line is the header, which has the session's id.
	return readJournal(entries, entries[0]?.id ?? "");
}
