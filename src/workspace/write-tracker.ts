interface Writer {
	readonly tree: string;
	readonly name: string;
	readonly overlapped: Set<string>;
}

/** Records which writers overlap in a tree, since the files do not say who changed them. */
export class WriteTracker {
	readonly #activeWriters = new Set<Writer>();

	/** Call the result when the writer is done. It returns the names of the others, which `overlapped` collects. */
	begin(tree: string, name: string, overlapped = new Set<string>()): () => string[] {
		const writer: Writer = { tree, name, overlapped };
		for (const other of this.#activeWriters) {
			if (other.tree !== tree) continue;
			other.overlapped.add(name);
			overlapped.add(other.name);
		}
		this.#activeWriters.add(writer);
		return () => {
			this.#activeWriters.delete(writer);
			return [...overlapped];
		};
	}
}
