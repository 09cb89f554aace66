import { open } from "node:fs/promises";

const NEWLINE = 10;
const CHUNK_BYTES = 256 * 1024;
const spareBuffers: Buffer[] = [];

/** Yields the lines of a file. Each is valid only until the next, because new buffers would pile up faster than they are collected. */
export async function* readFileLines(path: string): AsyncGenerator<Buffer> {
	await using file = await open(path);
	const buffer = spareBuffers.pop() ?? Buffer.allocUnsafe(CHUNK_BYTES);
	async function* readChunks() {
		for (let read = await file.read(buffer); read.bytesRead > 0; read = await file.read(buffer))
			yield buffer.subarray(0, read.bytesRead);
	}
	yield* readLines(readChunks());
	spareBuffers.push(buffer);
}

/** Splits `stream` into lines without decoding them. Skips blank lines, and yields an unterminated last line. */
export async function* readLines(stream: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
	let pieces: Buffer[] = [];
	for await (const chunk of stream) {
		let start = 0;
		for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
			const piece = chunk.subarray(start, end);
			const line = pieces.length > 0 ? Buffer.concat([...pieces, piece]) : piece;
			// A blank line of a CRLF file has one byte.
			if (line.length > 1) yield line;
			pieces = [];
			start = end + 1;
		}
		if (start < chunk.length) pieces.push(Buffer.from(chunk.subarray(start)));
	}
	if (pieces.length > 0) yield Buffer.concat(pieces);
}
