// Pi's `grep` and `find` for a machine that has git, but neither ripgrep nor fd.
import { posix } from "node:path";
import { StringDecoder } from "node:string_decoder";
import {
	DEFAULT_MAX_BYTES,
	formatSize,
	type GrepToolInput,
	truncateHead,
	truncateLine,
} from "@earendil-works/pi-coding-agent";
import { Minimatch } from "minimatch";
import { listAncestors } from "../workspace/files/paths.ts";
import type { Connection } from "../workspace/machine/connection.ts";
import type { MachineFiles } from "../workspace/machine/machine-files.ts";

const DEFAULT_MATCH_LIMIT = 100;
/** As with ripgrep, the ignore rules do not apply to a file or an ignored directory that the call names. */
const GREP_SCRIPT = `target=$1 syntax=$2; shift 2
[ "$target" != . ] || git check-ignore -q . 2>/dev/null || set -- --exclude-standard "$@"
[ "$syntax" = -F ] || { git grep --no-index -P -q -e . -- .pi-deputy-absent 2>/dev/null; [ $? -le 1 ] || syntax=-E; }
exec git --literal-pathspecs -c grep.fullName=false grep --no-index --no-color -I -z -n --column "$syntax" "$@" -- "$target"`;
const FIND_SCRIPT = `if [ "$(git rev-parse --is-inside-work-tree 2>/dev/null)" = true ] && ! git check-ignore -q .
then GIT_INDEX_FILE=$(git rev-parse --absolute-git-dir)/absent git ls-files -z --others --exclude-standard
else find . -name .git -prune -o ! -type d -exec printf '%s\\0' {} + 2>/dev/null || :; fi`;
/** Git lists no directory without files. Prints four fields for each directory: source, line, ignore pattern and path. */
const DIRECTORY_SCRIPT = `list_directories() { find . -name .git -prune -o -type d ! -name . -exec printf "$1" {} + 2>/dev/null; }
if [ "$(git rev-parse --is-inside-work-tree 2>/dev/null)" = true ] && ! git check-ignore -q .
then list_directories '%s\\0' | git check-ignore --no-index --stdin -z --verbose --non-matching 2>/dev/null
else list_directories '\\0\\0\\0%s\\0'; fi`;

interface ScriptOptions {
	readonly directory: string;
	readonly separator: string;
	readonly signal: AbortSignal | undefined;
	/** Returns false to end the script. */
	onRecord(record: string): boolean;
}

/** Resolves to whether the script failed. Exit code 1 means that nothing was found. */
async function runScript(
	connection: Connection,
	argv: string[],
	{ directory, separator, signal, onRecord }: ScriptOptions,
) {
	const controller = new AbortController();
	const decoder = new StringDecoder();
	let pending = "";
	const exitCode = await connection.runCommand(["sh", "-c", ...argv], {
		cwd: directory,
		signal: AbortSignal.any([controller.signal, ...(signal ? [signal] : [])]),
		onData(data) {
			const records = decoder.write(data).split(separator);
			records[0] = pending + records[0];
			pending = records.pop() ?? "";
			if (!controller.signal.aborted && !records.every(onRecord)) controller.abort();
		},
	});
	if (signal?.aborted) throw new Error("Operation aborted");
	return exitCode > 1 && !controller.signal.aborted;
}

/** A pattern without a slash matches names at any depth. */
const createMatcher = (pattern: string, options: { nocase?: boolean; nonegate?: boolean } = {}) =>
	new Minimatch(pattern.replace(/^(!?)(\.\/)+/, "$1"), {
		dot: true,
		matchBase: true,
		noext: true,
		nocomment: true,
		...options,
	});

export async function findOnMachine(
	connection: Connection,
	{ pattern, directory, limit }: { pattern: string; directory: string; limit: number },
	signal: AbortSignal | undefined,
): Promise<string[]> {
	const matcher = createMatcher(pattern, { nocase: pattern === pattern.toLowerCase(), nonegate: true });
	const matches = new Set<string>();
	const addMatches = (path: string) => {
		for (const candidate of [...listAncestors(path).map((ancestor) => `${ancestor}/`), path]) {
			const absolutePath = posix.join(directory, candidate);
			if (matcher.match((pattern.startsWith("/") ? absolutePath : candidate).replace(/\/$/, "")))
				matches.add(absolutePath);
		}
		return matches.size < limit;
	};
	// Git prints a nested repository as one path with a trailing slash.
	const prefixes = [""];
	for (const prefix of prefixes) {
		const onRecord = (record: string) => {
			const path = prefix + record.replace(/^\.\//, "");
			if (record.endsWith("/") && path !== prefix) prefixes.push(path);
			return addMatches(path);
		};
		const options = { directory: posix.join(directory, prefix), separator: "\0", signal, onRecord };
		if ((await runScript(connection, [FIND_SCRIPT], options)) && prefix === "")
			throw new Error(`${directory} is not a directory that can be listed.`);
		if (matches.size >= limit) return [...matches].slice(0, limit);
	}
	const fields: string[] = [];
	const onRecord = (field: string) => {
		if (fields.push(field) < 4) return true;
		const [, , ignorePattern = "", path = ""] = fields.splice(0);
		const isIgnored = ignorePattern !== "" && !ignorePattern.startsWith("!");
		return isIgnored || addMatches(`${path.replace(/^\.\//, "")}/`);
	};
	await runScript(connection, [DIRECTORY_SCRIPT], { directory, separator: "\0", signal, onRecord });
	return [...matches].slice(0, limit);
}

export async function grepOnMachine(files: MachineFiles, input: GrepToolInput, signal: AbortSignal | undefined) {
	const { pattern, path = ".", glob, ignoreCase, literal, context = 0 } = input;
	if (!(await files.exists(path))) throw new Error(`Path not found: ${path}`);
	const isDirectory = (await files.stat(path)).isDirectory();
	const limit = Math.max(1, Math.floor(input.limit ?? DEFAULT_MATCH_LIMIT));
	const contextLines = Math.min(Math.max(Math.floor(context), 0), 1e6);
	const matcher = glob && isDirectory ? createMatcher(glob) : undefined;
	const lines: string[] = [];
	const errors: string[] = [];
	let matchCount = 0;
	let lastMatch = { file: "", lineNumber: 0 };
	let hasTruncatedLine = false;
	const onRecord = (record: string) => {
		// A match has a column, and a line of context has none.
		const [file = "", lineText, ...rest] = record.split("\0");
		if (lineText === undefined) errors.push(record);
		if (lineText === undefined || matcher?.match(file) === false) return true;
		const lineNumber = Number(lineText);
		const isMatch = rest.length > 1 && ++matchCount <= limit;
		if (isMatch) lastMatch = { file, lineNumber };
		const isTrailing = file === lastMatch.file && lineNumber <= lastMatch.lineNumber + contextLines;
		if (matchCount >= limit && !isTrailing) return matchCount <= limit;
		const { text, wasTruncated } = truncateLine(rest.at(-1)?.replace(/\r$/, "") ?? "");
		hasTruncatedLine ||= wasTruncated;
		lines.push(isMatch ? `${file}:${lineNumber}: ${text}` : `${file}-${lineNumber}- ${text}`);
		return true;
	};
	const [directory, target] = isDirectory ? [path, "."] : [posix.dirname(path), posix.basename(path)];
	const options = [literal ? "-F" : "-P", ...(ignoreCase ? ["-i"] : []), `-C${contextLines}`, "-e", pattern];
	const argv = [GREP_SCRIPT, "sh", target, ...options];
	if (await runScript(files.connection, argv, { directory, separator: "\n", signal, onRecord }))
		throw new Error(errors.join("\n"));
	const { content, truncated } = truncateHead(lines.join("\n"), { maxLines: Number.MAX_SAFE_INTEGER });
	const notices = [
		matchCount > limit && `${limit} matches limit reached. Use limit=${limit * 2} for more, or refine pattern`,
		truncated && `${formatSize(DEFAULT_MAX_BYTES)} limit reached`,
		hasTruncatedLine && "Some lines truncated to 500 chars. Use read tool to see full lines",
	].filter(Boolean);
	const text = (content || "No matches found") + (notices.length > 0 ? `\n\n[${notices.join(". ")}]` : "");
	return { content: [{ type: "text" as const, text }], details: undefined };
}
