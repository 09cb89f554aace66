import { closeSync, mkdirSync, openSync, readSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import {
	CURRENT_SESSION_VERSION,
	getAgentDir,
	parseSessionEntries,
	type SessionEntry,
} from "@earendil-works/pi-coding-agent";
import { getErrorMessage } from "../lib/errors.ts";
import { resolveUserPath } from "../lib/paths.ts";
import { extractText } from "../lib/strings.ts";
import { parseRunKey } from "../runs/child-ids.ts";
import { SubagentError } from "../runs/errors.ts";
import type { Run } from "../runs/run.ts";
import { getJournalRecord } from "./journal.ts";
import { type TruncatedText, truncateToFile } from "./truncate.ts";

const OWNER_ONLY_MODE = 0o600;
const STATE_ENTRY_TYPES = new Set<SessionEntry["type"]>(["model_change", "thinking_level_change", "custom"]);

export function getTranscriptDirectory(): string {
	const configured = process.env.PI_SUBAGENT_SESSION_DIR;
	return configured ? resolveUserPath(".", configured) : join(getAgentDir(), "subagent-sessions");
}

/** Creates the file before the child starts, because Pi would make it world-readable and report a failure too late. */
export function createTranscript(id: string, sessionId: string, cwd: string, history: readonly SessionEntry[]): string {
	const header = {
		type: "session",
		version: CURRENT_SESSION_VERSION,
		id: sessionId,
		timestamp: new Date().toISOString(),
		cwd,
	};
	const file = join(getTranscriptDirectory(), `${header.timestamp.replace(/[:.]/g, "-")}_${sessionId}_${id}.jsonl`);
	try {
		mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
		const lines = [header, ...history].map((entry) => `${JSON.stringify(entry)}\n`);
		writeFileSync(file, lines.join(""), { mode: OWNER_ONLY_MODE, flag: "wx" });
		return file;
	} catch (error) {
		const advice = "Make the directory writable, or set PI_SUBAGENT_SESSION_DIR.";
		throw new SubagentError(
			"IO_ERROR",
			`The child's transcript cannot be saved in ${dirname(file)}: ${getErrorMessage(error)}. ${advice}`,
		);
	}
}

/** Reads the complete lines from byte `offset` on. `end` is the offset for the next read. */
export function readTranscript(file: string, offset = 0): { entries: SessionEntry[]; end: number } {
	const size = statSync(file, { throwIfNoEntry: false })?.size ?? 0;
	if (size <= offset) return { entries: [], end: offset };
	const bytes = Buffer.allocUnsafe(size - offset);
	const descriptor = openSync(file, "r");
	try {
		const length = bytes.subarray(0, readSync(descriptor, bytes, 0, bytes.length, offset)).lastIndexOf("\n") + 1;
		const entries = parseSessionEntries(bytes.toString("utf8", 0, length)).filter((entry) => entry.type !== "session");
		return { entries, end: offset + length };
	} finally {
		closeSync(descriptor);
	}
}

/** An unreadable transcript must not keep the parent from receiving the run's result. */
export function readTranscriptOrEmpty(file: string): SessionEntry[] {
	try {
		return readTranscript(file).entries;
	} catch {
		return [];
	}
}

/** Pi saves a steer some time after the child consumes it, so only the transcript proves that it arrived. */
export function filterUnreadSteers(
	steers: readonly { text: string; time: number }[],
	transcript: readonly SessionEntry[],
): string[] {
	const received = transcript.filter(
		(entry) => entry.type === "custom_message" || (entry.type === "message" && entry.message.role === "user"),
	);
	return steers.flatMap(({ text, time }) =>
		received.some((entry) => Date.parse(entry.timestamp) >= time && entryContainsText(entry, text)) ? [] : text,
	);
}

export function entryContainsText(entry: SessionEntry | undefined, text: string): boolean {
	const message = entry?.type === "message" ? entry.message : entry;
	return message !== undefined && "content" in message && extractText(message).includes(text.trim());
}

/** The conversation up to, and not including, the message that requests the fork. */
export function getForkHistory(branch: readonly SessionEntry[]): SessionEntry[] {
	const replies = branch.map(
		(entry) => entry.type === "message" && entry.message.role === "assistant" && entry.message,
	);
	const replyIndex = replies.findLastIndex(Boolean);
	const reply = replies[replyIndex];
	// When the user starts the fork, the last reply is an answer and belongs to the conversation.
	const isAnswer = reply && !reply.content.some(({ type }) => type === "toolCall");
	return omitCompactedEntries(branch.slice(0, isAnswer ? replyIndex + 1 : Math.max(replyIndex, 0)));
}

/** Drops the entries that the last compaction replaced, except for the state that Pi and extensions read from them. */
function omitCompactedEntries(branch: SessionEntry[]): SessionEntry[] {
	const compaction = branch.findLast((entry) => entry.type === "compaction");
	if (!compaction) return branch;
	const firstKeptIndex = branch.findIndex(({ id }) => id === compaction.firstKeptEntryId || id === compaction.id);
	return branch
		.filter(
			(entry, index) => index >= firstKeptIndex || (STATE_ENTRY_TYPES.has(entry.type) && !getJournalRecord(entry)),
		)
		.map((entry, index, entries) => ({ ...entry, parentId: entries[index - 1]?.id ?? null }));
}

/** Keeps the head and tail of a long answer, and puts all of it in a file. */
export function truncateAnswer(run: Run, text: string): Promise<TruncatedText> {
	const file = run.sessionFile.replace(/\.jsonl$/, `.${parseRunKey(run.key).number}.md`);
	return truncateToFile(text, file, run.sessionFile);
}
