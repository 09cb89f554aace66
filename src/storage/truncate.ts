import { writeFile } from "node:fs/promises";
import { formatSize } from "@earendil-works/pi-coding-agent";

const MAX_TEXT_BYTES = 16 * 1024;

export interface TruncatedText {
	readonly text: string;
	readonly outputFile?: string;
}

/** Keeps the head and tail of a long text, and writes all of it to `file`. If that fails, it names `fallbackLocation`. */
export async function truncateToFile(text: string, file: string, fallbackLocation: string): Promise<TruncatedText> {
	if (Buffer.byteLength(text) <= MAX_TEXT_BYTES) return { text };
	const bytes = Buffer.from(text);
	const outputFile = await writeFile(file, bytes, { mode: 0o600 }).then(
		() => file,
		() => undefined,
	);
	const marker = `\n\n[… cut. All ${formatSize(bytes.length)} are in ${outputFile ?? fallbackLocation} …]\n\n`;
	const maxBytes = MAX_TEXT_BYTES - Buffer.byteLength(marker);
	const tailBytes = maxBytes >> 2;
	// A cut inside a character decodes to replacement characters.
	const head = bytes.toString("utf8", 0, maxBytes - tailBytes).replace(/\uFFFD+$/, "");
	const tail = bytes.toString("utf8", bytes.length - tailBytes).replace(/^\uFFFD+/, "");
	return { text: head + marker + tail, outputFile };
}
