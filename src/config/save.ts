import { mkdir } from "node:fs/promises";
import { dirname } from "node:path";
import { withFileMutationQueue } from "@earendil-works/pi-coding-agent";
import { applyEdits, createScanner, findNodeAtLocation, modify, type Node, parseTree } from "jsonc-parser";
import writeAtomically from "write-file-atomic";
import { SubagentError } from "../runs/errors.ts";
import { parseSettings } from "./settings-file.ts";
import { readText } from "./text-file.ts";

/** Replaces `file` atomically, creating its directory. Writes through a symlink and preserves the file mode. */
export async function writeFileAtomic(file: string, text: string): Promise<void> {
	await mkdir(dirname(file), { recursive: true });
	await writeAtomically(file, text);
}

/** Sets one value, or clears it when `value` is undefined. */
export function saveSetting(file: string, path: readonly string[], value: unknown): Promise<void> {
	return withFileMutationQueue(file, async () => {
		const text = editSettings(readText(file) ?? "", path, value);
		const { error } = parseSettings(file, text);
		if (error) throw new SubagentError("INVALID_CONFIG", `Not saved. ${error}`);
		await writeFileAtomic(file, text);
	});
}

export function editSettings(text: string, path: readonly string[], value: unknown): string {
	const tree = parseTree(text);
	if (value === undefined) {
		const property = tree && findNodeAtLocation(tree, [...path])?.parent;
		return property ? removeProperty(text, property) : text;
	}
	const source = tree ? text : `${text && `${text}\n`}{}\n`;
	const formattingOptions = { insertSpaces: !/^\t/m.test(text), tabSize: /^ +/m.exec(text)?.[0].length ?? 2 };
	// Inserting first leaves a trailing comment on the line that it was written for.
	return applyEdits(source, modify(source, [...path], value, { formattingOptions, getInsertionIndex: () => 0 }));
}

// jsonc-parser's own removal takes the neighbouring comments with it.
function removeProperty(text: string, property: Node): string {
	const { offset, length, parent } = property;
	const previous = parent?.children?.[parent.children.indexOf(property) - 1];
	const comma = findCommaAfter(text, property) ?? (previous && findCommaAfter(text, previous));
	const sliceWithoutComma = (from: number, to = text.length) =>
		comma !== undefined && comma >= from && comma < to
			? text.slice(from, comma) + text.slice(comma + 1, to)
			: text.slice(from, to);
	const [before, after] = [sliceWithoutComma(0, offset), sliceWithoutComma(offset + length)];
	return (/^[ \t]*\r?\n/.test(after) ? before.replace(/\r?\n[ \t]*$/, "") : before) + after;
}

function findCommaAfter(text: string, { offset, length }: Node): number | undefined {
	const scanner = createScanner(text, true);
	scanner.setPosition(offset + length);
	scanner.scan();
	return text[scanner.getTokenOffset()] === "," ? scanner.getTokenOffset() : undefined;
}
