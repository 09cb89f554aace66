import { createRequire } from "node:module";
import { basename } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { getErrorMessage } from "../lib/errors.ts";
import { isRecord } from "../lib/objects.ts";
import type { Role, RoleContent } from "../policy/roles.ts";
import { isSettingLine, normalizePunctuation, parseYamlLines, splitKeyLine } from "./frontmatter.ts";
import { findRoleKey, readRoleFields } from "./role-fields.ts";
import { readText } from "./text-file.ts";

const FRONTMATTER = /^(\s*---[ \t]*\n)([\s\S]*?)^---[ \t]*$/m;
/** A name that needs no YAML parser: quoted without escapes, or plain up to a comment. */
const SIMPLE_NAME =
	/^["']?name["']?[ \t]*[:=][ \t]*(?:"([^"\\\n]+)"|'([^'\n]+)'|([^\s"'#>|&*!].*?))(?:[ \t]+#.*|[ \t]*)$/im;
const TOML_FILE = /\.toml$/i;
const TOML_ROLE_KEY = /^\W*(developer_instructions|sandbox_mode)\b/m;
const COPILOT_FILE = /\.(agent|chatmode)\.md$|[/\\]\.(github|copilot)[/\\]/i;
/** Keys that hold the prompt of a file without a body. */
const PROMPT_KEYS = ["developer_instructions", "system_prompt", "systemPrompt", "prompt", "instructions"];
const MISPLACED_SETTING = 'settings count only between two "---" lines at the very top of a UTF-8 file.';

export interface RoleFile extends Role {
	/** `plain` is Markdown without frontmatter, and `other` is TOML that defines no agent. */
	readonly format: "role" | "plain" | "other" | "unreadable";
}

type ParsedRole = RoleContent & { readonly packageName?: string };

/** Reads `file` and extracts the role's name. The rest is parsed on first access to `content`. */
export function readRoleFile(file: string, scope: Role["scope"]): RoleFile {
	let text = "";
	let content: ParsedRole | undefined;
	try {
		text = stripVTControlCharacters(readText(file) ?? "").replace(/\r\n?/g, "\n");
	} catch (error) {
		content = createInvalidRole(file, 1, `the file cannot be read: ${getErrorMessage(error)}.`);
	}
	const getContent = () => {
		content ??= parseRole(file, text);
		return content;
	};
	const isToml = TOML_FILE.test(file);
	const yaml = isToml ? undefined : matchFrontmatter(text)?.[2];
	// Without frontmatter, a name near the top belongs to misplaced frontmatter, and so to the role that is refused.
	const header = normalizePunctuation(
		yaml ??
			text
				.split(/"""|'''|^\[/m, 1)
				.join()
				.split("\n", 10)
				.join("\n"),
	);
	const isRole = isToml ? TOML_ROLE_KEY.test(text) || /^\W*(name|description)\b/m.test(header) : yaml !== undefined;
	const simpleName = SIMPLE_NAME.exec(header)?.slice(1).find(Boolean);
	const hasComplexName = isRole && !simpleName && (isToml || /\bname\W*:/i.test(header));
	const declaredName = hasComplexName ? getContent().fields.name : simpleName;
	const name = declaredName ?? basename(file).replace(/(\.agent|\.chatmode)?\.(md|toml)$/i, "");
	const packageName = /^package:/m.test(header) ? getContent().packageName : undefined;
	const isUnreadable = text.trim() === "" || text.includes("\0") || (hasComplexName && !declaredName && content?.error);
	return {
		name: `${packageName ? `${packageName}.` : ""}${name}`.replace(/\s+/g, " ").trim().toLowerCase(),
		scope,
		file,
		format: isUnreadable ? "unreadable" : isRole ? "role" : isToml ? "other" : "plain",
		mayBeDisabled: /\b(enabled|disabled?|disable.?model.?invocation)["' \t]*[:=]/i.test(isToml ? text : header),
		get content() {
			return getContent();
		},
	};
}

function matchFrontmatter(text: string): RegExpExecArray | undefined {
	const match = FRONTMATTER.exec(text);
	return match?.index === 0 ? match : undefined;
}

function createInvalidRole(file: string, line: number, message: string): RoleContent {
	return { fields: {}, body: "", error: `${file}:${line}  ${message}`, warnings: [] };
}

export function parseRole(file: string, text: string): ParsedRole {
	// A failed save can truncate a read-only role's file, which must not then run with every tool.
	if (text.trim() === "") return createInvalidRole(file, 1, "the file is empty. Write the role, or delete the file.");
	if (TOML_FILE.test(file)) return parseTomlRole(file, text);
	const match = matchFrontmatter(text);
	if (!match) return parsePlainRole(file, text);
	const [block, opening = "", yaml = ""] = match;
	const firstLine = opening.split("\n").length;
	const lines = normalizePunctuation(yaml).split("\n");
	let raw: unknown;
	try {
		raw = parseYamlLines(lines);
	} catch (error) {
		const line = (error as { linePos?: { line: number }[] }).linePos?.[0]?.line ?? 1;
		const reason = getErrorMessage(error).replace(/ at line [\s\S]*/, "");
		const hint = 'Write "key: value", and quote a value that holds ": ".';
		return createInvalidRole(file, firstLine + line - 1, `${reason}. ${hint}`);
	}
	if (!isRecord(raw)) return createInvalidRole(file, firstLine, 'write each line as "key: value".');
	const body = text.slice(block.length).trim();
	// The frontmatter was closed too early, or there is a second block.
	const [strayBlock] = /^(---\n)?([a-z][\w-]*:.*\n)*?(\w*[tT]ools|readonly):/.exec(body) ?? [];
	if (strayBlock) {
		const line = text.slice(0, text.lastIndexOf(body) + strayBlock.length).split("\n").length;
		return createInvalidRole(file, line, MISPLACED_SETTING);
	}
	const findLine = (key: string) => lines.findIndex((line) => splitKeyLine(line.trim())[0] === key);
	return buildRole(file, raw, body, (key) => firstLine + Math.max(findLine(key), 0));
}

function parseTomlRole(file: string, text: string): RoleContent {
	let raw: Record<string, unknown>;
	try {
		// Loaded on first use, because most users have no TOML roles.
		const { parse }: typeof import("smol-toml") = createRequire(import.meta.url)("smol-toml");
		raw = parse(text);
	} catch (error) {
		return createInvalidRole(file, (error as { line?: number }).line ?? 1, `${getErrorMessage(error).split("\n")[0]}.`);
	}
	const findLine = (key: string) => text.split("\n").findIndex((line) => line.match(/[\w-]+/)?.[0] === key);
	return buildRole(file, raw, "", (key) => Math.max(findLine(key), 0) + 1);
}

function buildRole(
	file: string,
	raw: Record<string, unknown>,
	body: string,
	getLine: (key: string) => number,
): ParsedRole {
	const { package: packageName, ...entries } = raw;
	const promptKey = body ? undefined : PROMPT_KEYS.find((key) => typeof entries[key] === "string");
	const prompt = promptKey ? String(entries[promptKey]).trim() : body;
	if (promptKey && prompt.startsWith("{file:"))
		return createInvalidRole(file, getLine(promptKey), `"${promptKey}" names a file. Put its text in the body.`);
	if (promptKey) delete entries[promptKey];
	// @tintinweb/pi-subagents' spelling of "no limit".
	if (entries.max_turns === 0 || entries.max_turns === "0") delete entries.max_turns;
	const { fields, diagnostics, rawKeyByField } = readRoleFields(entries);
	// Copilot's `edit` is a set of tools, which also creates files.
	if (COPILOT_FILE.test(file) && fields.tools?.includes("edit")) fields.tools.push("editFiles");
	const located = diagnostics.map(({ key, message, fatal }) => ({
		fatal,
		text: `${file}:${getLine(key)}  ${message}`,
	}));
	const pluginRoot = file.replace(/^(.*)[/\\]agents[/\\].*/, "$1");
	return {
		fields,
		body: prompt.replace(/\$\{CLAUDE_PLUGIN_ROOT\}/g, () => pluginRoot),
		error: located.find(({ fatal }) => fatal)?.text,
		warnings: located.filter(({ fatal }) => !fatal).map(({ text }) => text),
		locateField: (field) => `${file}:${getLine(rawKeyByField.get(field) ?? field)}`,
		packageName: typeof packageName === "string" ? packageName : undefined,
	};
}

/** Parses plain Markdown as a role with no fields, unless it appears to contain misplaced frontmatter. */
function parsePlainRole(file: string, text: string): RoleContent {
	const lines = normalizePunctuation(text.split("\n", 40).join("\n")).split("\n");
	// Prose such as "Permissions: none" is not a setting, so a capitalized key counts only if it is a role key.
	const isProse = (key: string) => /^[A-Z]/.test(key) && !findRoleKey(key);
	const isSetting = (line: string) => isSettingLine(line) && !isProse(splitKeyLine(line.trim())[0]);
	const index = lines.findIndex((line) => isSetting(line) || line.includes("\0"));
	if (index < 0) return { fields: {}, body: text.trim(), warnings: [] };
	return createInvalidRole(file, index + 1, MISPLACED_SETTING);
}
