const MAX_MARKER_LINE_BYTES = 64;

export interface ReplyListener {
	onData(data: Buffer): void;
	onMarker(name: string, value: number): void;
}

/** Returns a function that splits chunks into data and lines of the form "`marker` NAME VALUE", wherever chunks end. */
export function createReplyParser(marker: string, listener: ReplyListener): (chunk: Buffer) => void {
	const markerBytes = Buffer.from(marker);
	let pending: Buffer = Buffer.alloc(0);
	const emitData = (length: number) => {
		if (length > 0) listener.onData(pending.subarray(0, length));
		pending = pending.subarray(length);
	};
	return (chunk) => {
		pending = pending.length > 0 ? Buffer.concat([pending, chunk]) : chunk;
		for (let index = pending.indexOf(markerBytes); index >= 0; index = pending.indexOf(markerBytes)) {
			emitData(index);
			const endIndex = pending.subarray(0, MAX_MARKER_LINE_BYTES).indexOf("\n");
			if (endIndex < 0 && pending.length < MAX_MARKER_LINE_BYTES) return;
			const [, name, value] = /^\S+ ([a-z]+) (\d+)$/.exec(pending.toString("latin1", 0, Math.max(endIndex, 0))) ?? [];
			if (name === undefined) emitData(markerBytes.length);
			else {
				pending = pending.subarray(endIndex + 1);
				listener.onMarker(name, Number(value));
			}
		}
		// The last bytes may be the start of a marker.
		let heldLength = Math.min(pending.length, markerBytes.length - 1);
		while (heldLength > 0 && !pending.subarray(-heldLength).equals(markerBytes.subarray(0, heldLength))) heldLength--;
		emitData(pending.length - heldLength);
	};
}

/** Encodes bytes as one line of printable ASCII, which `printf %b` decodes. */
export function escapeBytes(bytes: Buffer): string {
	return bytes
		.toString("latin1")
		.replace(/[^ -[\]-~]/g, (character) => `\\0${character.charCodeAt(0).toString(8).padStart(3, "0")}`);
}
