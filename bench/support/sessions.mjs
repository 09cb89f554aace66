// Synthetic history in Pi's session format.
import { randomUUID } from "node:crypto";
import { MODEL_IDS } from "../../test/support/temp-home.mjs";
import { generateText } from "./mock-responder.mjs";
import { createArray } from "./statistics.mjs";

const ZERO_USAGE = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
const ASSISTANT_MESSAGE = {
	role: "assistant",
	api: "openai-completions",
	provider: "scripted",
	model: MODEL_IDS[0],
	usage: { ...ZERO_USAGE, totalTokens: 0, cost: { ...ZERO_USAGE, total: 0 } },
	stopReason: "stop",
};

/** Returns `count` JSON lines of alternating user and assistant messages. */
export function generateMessageLines(count, textBytes) {
	const now = new Date();
	const formatEntryId = (index) => (index < 0 ? null : index.toString(16).padStart(8, "0"));
	const content = [{ type: "text", text: generateText(textBytes) }];
	return createArray(count, (index) => {
		const message = { ...(index % 2 ? ASSISTANT_MESSAGE : { role: "user" }), content, timestamp: now.getTime() };
		return `${JSON.stringify({ type: "message", id: formatEntryId(index), parentId: formatEntryId(index - 1), timestamp: now, message })}\n`;
	}).join("");
}

/** Writes a session with `entryCount` entries and returns the arguments that make Pi open it. */
export function writeSessionFile(home, entryCount) {
	const header = { type: "session", version: 3, id: randomUUID(), timestamp: new Date(), cwd: home.project };
	home.write({ "~/saved/session.jsonl": `${JSON.stringify(header)}\n${generateMessageLines(entryCount, 200)}` });
	return ["--session", home.resolvePath("~/saved/session.jsonl")];
}
