// Parses hand-written YAML frontmatter. No repair changes a line's number, or hides a line that could be a key.
import { parseFrontmatter } from "@earendil-works/pi-coding-agent";
import { isSignificantKey } from "./role-fields.ts";

const KEY_LINE = /^["']?(\p{L}[\p{L}\p{N}_-]*(?: \p{L}+)?)["']?[ \t]*:(.*)$/u;
/** Lines of the example dialogues in Claude Code's descriptions, which only look like keys. */
const DIALOGUE = /^(user|assistant|context|examples?|commentary|note|human)$/i;
/** Keys that, capitalized, are more often headings in prose. */
const PROSE_HEADING = /^(Steps|Skill|Kind|Features|Agents|Async|Verify|Fork)$/;
/** A key that restricts access, with Markdown around it, a Cyrillic or Greek "o", or a separator other than a colon. */
const MALFORMED_RESTRICTION =
	/^[^\p{L}#]*((dis)?allowed.?|deny.?|exclude.?)?((t[o\u043e\u03bf]{2}ls?|read.?only)[*`"']*\s*[:=;]|tools?\s+(?:[-=>]+\s*)?\w+\s*(,|$))/iu;

/** Returns the key of a `key: value` line, or "", and the text after the colon. */
export function splitKeyLine(line: string): [key: string, value: string] {
	const [, key = "", value = ""] = KEY_LINE.exec(line) ?? [];
	return [key, value];
}

/** Whether `line` appears to set a role key. */
export function isSettingLine(line: string): boolean {
	const [key] = splitKeyLine(line.trim());
	return key !== "" && !PROSE_HEADING.test(key) && isSignificantKey(key);
}

/** Replaces the characters that word processors, chat clients and input methods substitute for YAML's punctuation. */
export function normalizePunctuation(yaml: string): string {
	if (!/[^\n -~]/.test(yaml)) return yaml;
	return yaml
		.replace(/[\u0085\u2028\u2029]/g, "\n")
		.replace(/(?!\u200d\p{Extended_Pictographic})\p{Cf}/gu, "")
		.replace(/^[\t\p{Zs}]+/gmu, (indent) => indent.replace(/[^ ]/g, "  "))
		.replace(/^.*[^\n -~].*$/gm, (line) => {
			const asciiLine = line
				.replace(/[：﹕∶꞉](?! )/, ": ")
				.normalize("NFKC")
				.replace(/[“”„«»]/g, '"')
				.replace(/[‘’]/g, "'")
				.replace(/[‐-―−]/g, "-")
				.replace(/[∶꞉]/g, ":")
				.replaceAll("、", ",");
			const [key] = splitKeyLine(asciiLine.trim());
			// These values are text, in which the characters are intended.
			if (/^(name|description)$/i.test(key)) return line.replace(/^(\s*).*?[:：﹕∶꞉]\s*/, `$1${key}: `);
			const isListItem = /^\s*- \S+$/.test(asciiLine);
			return isListItem || isSettingLine(asciiLine) || MALFORMED_RESTRICTION.test(asciiLine) ? asciiLine : line;
		});
}

/** Throws the YAML parser's error. */
export function parseYamlLines(lines: readonly string[]): unknown {
	const repairedLines = quoteDescription(lines.map(dedentRestriction)).map(quoteValue).map(quoteTag);
	// Pi's parser would end the frontmatter there, and drop the keys after it.
	const index = repairedLines.findIndex((line) => line.startsWith("---"));
	if (index >= 0)
		throw Object.assign(new Error('Only "---" alone ends the frontmatter'), { linePos: [{ line: index + 1 }] });
	// The parser passes its warnings to `process.emitWarning`, which prints over the terminal UI.
	const { emitWarning } = process;
	process.emitWarning = (warning) => {
		// An unknown tag leaves its value blank.
		if (Object(warning).code === "TAG_RESOLVE_FAILED") throw warning;
	};
	try {
		return parseFrontmatter(`---\n${repairedLines.join("\n")}\n---`).frontmatter;
	} finally {
		process.emitWarning = emitWarning;
	}
}

/** YAML would append an indented `tools = read` to the plain value above it. */
function dedentRestriction(line: string, index: number, lines: readonly string[]): string {
	const [, previousValue] = splitKeyLine(lines[index - 1] ?? "");
	const continuesValue = /^\s*[^\s|>[{#]/.test(previousValue);
	return continuesValue && MALFORMED_RESTRICTION.test(line) ? line.trimStart() : line;
}

/** Quotes a description that is not strict YAML. Line numbers stay as they were. */
function quoteDescription(lines: readonly string[]): string[] {
	const start = lines.findIndex((line) => /^description[ \t]*:/i.test(line));
	if (start < 0) return [...lines];
	const first = lines[start]?.replace(/^[^:]*:/, "").trim() ?? "";
	const firstTextLine = lines.slice(start + 1).find((line) => line.trim()) ?? "";
	const blockIndent = /^[|>]/.test(first) ? /^\s+/.exec(firstTextLine)?.[0] : undefined;
	const nextKeyIndex = lines.findIndex((line, index) => index > start && endsDescription(line, blockIndent));
	const end = nextKeyIndex < 0 ? lines.length : nextKeyIndex;
	const rest = lines.slice(start + 1, end).filter((line) => !line.startsWith("#"));
	const joined = [first.replace(/^[|>][+-]?\d?$/, ""), ...rest.map((line) => line.trim())].join(" ").trim();
	const isQuoted = /^"([^"\\]|\\["\\/nt])*"$|^'([^']|'')*'$/.test(joined);
	const quoted = `description: ${isQuoted ? joined : JSON.stringify(joined.replaceAll("\\n", " "))}`;
	return lines.map((line, index) => (index === start ? quoted : index > start && index < end ? "" : line));
}

/** A description may span lines, but ends at any line that could be a key, even a misspelt or indented one. */
function endsDescription(line: string, blockIndent: string | undefined): boolean {
	const isIndented = /^\s/.test(line);
	if (blockIndent && line.startsWith(blockIndent)) return false;
	if (MALFORMED_RESTRICTION.test(line)) return true;
	const [key, value] = splitKeyLine(line.trim());
	if (key === "" || DIALOGUE.test(key) || value.startsWith("//")) return false;
	return isSettingLine(line) || (!isIndented && /^[a-z]\S*$/.test(key));
}

/** Quotes values that are invalid YAML: `tools: *`, a name with a colon, and the values of ignored keys. */
function quoteValue(line: string): string {
	const [key, value] = splitKeyLine(line);
	const needsQuotes =
		key !== "name" && isSignificantKey(key) ? value.trim() === "*" : /^[^"'].*(: |\] +\[)/.test(value.trim());
	return key && needsQuotes ? `${key}: ${JSON.stringify(value.trim())}` : line;
}

/** YAML reads `!bash` as a tag on an empty value, which would leave a restriction blank. Quoted, it can be refused. */
function quoteTag(line: string): string {
	const [key, value] = splitKeyLine(line);
	if (/^\s+!(?!!)/.test(value)) return `${key}: ${JSON.stringify(value.trim())}`;
	const isList = key === "" || (isSignificantKey(key) && value.trim().startsWith("["));
	return isList ? line.replace(/(?<=^\s*(- +)?|[[,]\s*)![\w*-]+/g, '"$&"') : line;
}
