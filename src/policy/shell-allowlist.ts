import { type Command, parse, type Redirection, type SyntaxNode, type Word, type WordPart } from "unbash";
import { isReadOnlyCommand, OPERANDS, READ_ONLY_COMMANDS } from "./read-only-commands.ts";

const HARMLESS_ASSIGNMENT = /^((LC_\w+|LANG|TZ|NO_COLOR)=[\w./-]*|(GIT_)?PAGER=(cat)?)$/;
/** Any other loop variable could be one that the shell or a program reads, such as PATH or zsh's `path`. */
const LOOP_VARIABLE = /^(?![a-z]?d?path$)[a-z]+$/;
/** It prints only commit ids, so it cannot supply an option. */
const MERGE_BASE_SUBSTITUTION = /^("?)\$\(git merge-base( \w[\w./~^-]*)+\)(\.{2,3}\w*)?\1$/;
/** A glob with no literal prefix could match a file whose name parses as an option. */
const OPTION_FILE_GUARD = `if ls | grep -q '^-'; then echo 'A file name here starts with "-". Start the glob with ./' >&2; exit 126; fi`;

function isLiteral(part: WordPart): boolean {
	if (part.type === "DoubleQuoted") return part.parts.every(isLiteral);
	return part.type === "Literal" || part.type === "SingleQuoted";
}

function isPattern(part: WordPart): boolean {
	const isWildcard = part.type === "Glob" || part.type === "BraceExpansion";
	return isWildcard ? (part.parts ?? []).every(isPattern) : isLiteral(part);
}

const isLiteralWord = (word: Word) => (word.parts ?? []).every(isLiteral);

function isReadOnlyRedirect(redirect: Redirection): boolean {
	if (redirect.type === "HereDoc" || redirect.descriptor?.type === "FileDescriptorVariable") return false;
	const { operator, target } = redirect;
	if (!target || !isLiteralWord(target)) return false;
	if (operator === "<<<" || target.value === "/dev/null") return true;
	// Bash opens a network connection for /dev/tcp.
	return operator === "<" ? !target.value.startsWith("/dev/") : operator === ">&" && /^[12]$/.test(target.value);
}

/** What a rule sees for `word`. Undefined if the word could expand to an option that the rule has not seen. */
function toRuleArgument(word: Word): string | undefined {
	if (isLiteralWord(word)) return word.value;
	if (MERGE_BASE_SUBSTITUTION.test(word.text)) return OPERANDS;
	if (!word.parts?.every(isPattern)) return undefined;
	if (/^--[\w-]+=/.test(word.text)) return word.value;
	return /^[\w./~*?[]/.test(word.text) ? OPERANDS : undefined;
}

/** Whether expanding `part` runs only read-only commands and assigns nothing. */
function isReadOnlyPart(part: WordPart): boolean {
	if (part.type === "DoubleQuoted") return part.parts.every(isReadOnlyPart);
	if (part.type === "SimpleExpansion") return true;
	if (part.type === "ParameterExpansion") return /^\$\{\w+\}$/.test(part.text);
	// Backquotes and `>(…)` are left out. A guard cannot be inserted into a substitution.
	if (!("script" in part) || !/^[$<]\(/.test(part.text)) return isPattern(part);
	const globCommands: Command[] = [];
	const { script } = part;
	return !!script && !script.errors?.length && !findUnsafeNode(script, globCommands) && globCommands.length === 0;
}

const isReadOnlyWord = (word: SyntaxNode) => word.type === "Word" && (word.parts ?? []).every(isReadOnlyPart);

function isReadOnlySimpleCommand(node: Command, globCommands: Command[]): boolean {
	const { name, args, prefix, redirects } = node;
	const hasHarmlessPrefix = prefix.every((item) => item.type === "Assignment" && HARMLESS_ASSIGNMENT.test(item.text));
	if (!name || !hasHarmlessPrefix || !redirects.every(isReadOnlyRedirect)) return false;
	if (!isLiteralWord(name) || !args.every(isReadOnlyWord)) return false;
	if (READ_ONLY_COMMANDS.has(name.value)) return true;
	const values = args.map((word) => toRuleArgument(word as Word));
	if (args.some((word) => /^[*?[]/.test(word.text))) globCommands.push(node);
	return values.every((value) => value !== undefined) && isReadOnlyCommand(name.value, values);
}

/** The first part of `node` that is not known to be read-only. `globCommands` collects those that need the guard. */
function findUnsafeNode(node: SyntaxNode, globCommands: Command[]): SyntaxNode | undefined {
	const findIn = (...children: (SyntaxNode | undefined)[]) =>
		children.map((child) => child && findUnsafeNode(child, globCommands)).find(Boolean);
	switch (node.type) {
		case "Script":
		case "CompoundList":
		case "AndOr":
		case "Pipeline":
			return findIn(...node.commands);
		case "Statement":
			return node.background ? node : findIn(node.command);
		case "Subshell":
		case "BraceGroup":
			return findIn(node.body);
		case "Redirected":
			return node.redirects.every(isReadOnlyRedirect) ? findIn(node.command) : node;
		case "If":
			return findIn(node.clause, node.then, ...node.elif.flatMap((branch) => [branch.clause, branch.then]), node.else);
		case "For":
			return LOOP_VARIABLE.test(node.name.text) && node.wordlist?.every(isReadOnlyWord) ? findIn(node.body) : node;
		case "Command":
			return isReadOnlySimpleCommand(node, globCommands) ? undefined : node;
		default:
			return node;
	}
}

export type CommandCheck =
	{ violation: string; guardedCommand?: undefined } | { violation?: undefined; guardedCommand: string };

/** Returns why a read-only shell with no sandbox refuses `command`, or the command to run in its place. */
export function checkReadOnlyCommand(command: string): CommandCheck {
	const script = parse(command);
	const [error] = script.errors ?? [];
	if (error) return { violation: `it does not parse: ${error.message}` };
	const globCommands: Command[] = [];
	const unsafeNode = findUnsafeNode(script, globCommands);
	if (unsafeNode)
		return {
			violation: `\`${command.slice(unsafeNode.pos, unsafeNode.end).slice(0, 200)}\` is not known to be read-only`,
		};
	const insertGuard = (text: string, { pos, end }: Command) =>
		`${text.slice(0, pos)}{ ${OPTION_FILE_GUARD}; ${text.slice(pos, end)}; }${text.slice(end)}`;
	return { guardedCommand: globCommands.reduceRight(insertGuard, command) };
}
