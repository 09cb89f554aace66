import { stripVTControlCharacters } from "node:util";

const CONTROL_CHARACTER = /[^\P{Cc}\n]|[\u202a-\u202e\u2066-\u2069\u2028\u2029]/gu;
const ESCAPE = "\u001b";
const STRING_SEQUENCE = new RegExp(`${ESCAPE}[\\]_P][^\u0007${ESCAPE}\n]*(\u0007|${ESCAPE}\\\\)`, "g");

/** Removes the escape sequences and control characters, except newlines, that a terminal would interpret. */
export function stripControlCharacters(text: string): string {
	const stripped = stripVTControlCharacters(text.replace(STRING_SEQUENCE, ""));
	return stripped.replaceAll("\t", "   ").replace(CONTROL_CHARACTER, "").toWellFormed();
}

/** The start of `text`, at most `length` characters long, with its line breaks. */
export function truncateText(text: string, length: number): string {
	return text.length > length ? `${text.slice(0, length - 1).toWellFormed()}…` : text;
}

/** The start of `text` on one line. */
export function truncateToLine(text: string, length: number): string {
	const line = text
		.slice(0, length * 4)
		.replace(/\s+/g, " ")
		.trim();
	return truncateText(line, length);
}

/** The text parts of a message or a tool result. */
export function extractText({ content }: { content: string | readonly { type: string; text?: string }[] }): string {
	return typeof content === "string" ? content : content.flatMap(({ text }) => text ?? []).join("\n");
}

export function globToRegExp(glob: string): RegExp {
	return new RegExp(`^${glob.split(/\*+/).map(RegExp.escape).join(".*")}$`, "i");
}

export function quoteShellArgument(text: string): string {
	return `'${text.replaceAll("'", "'\\''")}'`;
}
