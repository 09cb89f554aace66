// A task's images are too large for the journal, so they wait in the child's transcript until the child receives them.
import type { ImageContent } from "@earendil-works/pi-ai";
import { SessionManager } from "@earendil-works/pi-coding-agent";
import { readTranscript } from "./transcripts.ts";

const IMAGES_ENTRY_TYPE = "subagent-images";

export function saveTaskImages(sessionFile: string, images: readonly ImageContent[]): void {
	SessionManager.open(sessionFile).appendCustomEntry(IMAGES_ENTRY_TYPE, images);
}

/** The images that were saved after the child's last user message. */
export function readUnsentImages(sessionFile: string): ImageContent[] {
	const { entries } = readTranscript(sessionFile);
	const promptIndex = entries.findLastIndex((entry) => entry.type === "message" && entry.message.role === "user");
	return entries
		.slice(promptIndex + 1)
		.flatMap((entry) =>
			entry.type === "custom" && entry.customType === IMAGES_ENTRY_TYPE ? (entry.data as ImageContent[]) : [],
		);
}
