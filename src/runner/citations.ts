// Finds `path:line` references to nothing. A doubtful one is not reported, because a false alarm discredits a true answer.
import { readdir, readFile, stat } from "node:fs/promises";
import { basename, extname, join } from "node:path";
import { memoizeAsync } from "../lib/async.ts";
import { resolveUserPath } from "../lib/paths.ts";
import { extractText } from "../lib/strings.ts";
import { mapToWorktree, type WorktreeMapping } from "../shell/parent-paths.ts";
import { readTranscript } from "../storage/transcripts.ts";

const MAX_CITATIONS = 200;
const MAX_REPORTED = 5;
const MAX_FILE_BYTES = 4 * 1024 * 1024;
const SEARCH_TIMEOUT_MS = 1000;
const SKIPPED_DIRECTORIES = [".git", "node_modules", ".venv"];
/** Code blocks hold examples and other programs' output. */
const QUOTED_TEXT = /^[ \t]*(```|~~~).*?^[ \t]*\1|\b\w{2,20}:\/\/\S+|\bnode:\S+/gms;
const CITATION = /(?<![\w./~@+-])([\w./~@+-]{1,300}\.[A-Za-z]\w{0,9}):(\d+)\b(?!\.\d)/g;
/** With another ending and no directory, a name such as `db.internal:5432` is more likely a host. */
const SOURCE_EXTENSION =
	/^\.([cm]?[jt]sx?|py|rb|go|rs|java|kt|swift|cs|[ch](pp)?|cc|php|scala|exs?|lua|sh|sql|vue|svelte|s?css|html|md|txt|json|ya?ml|toml|xml)$/;
const HOST_PREFIX = /^[\w-]+(\.[\w-]+)+\//;

export interface CitationScope {
	readonly cwd: string;
	readonly workspaceRoot: string;
	readonly sessionFile: string;
	readonly worktree?: WorktreeMapping;
}

/** Undefined if there is no such file. One that cannot be counted has any number of lines. */
async function countLines(path: string): Promise<number | undefined> {
	const stats = await stat(path).catch(() => undefined);
	if (!stats) return undefined;
	const text = stats.isFile() && stats.size <= MAX_FILE_BYTES && (await readFile(path, "latin1").catch(() => false));
	return typeof text === "string" ? text.replace(/\n$/, "").split("\n").length : Infinity;
}

/** The files under `root` whose name ends in one of `names`, or undefined if the search took too long. */
async function findFilesByName(root: string, names: readonly string[]): Promise<string[] | undefined> {
	const deadline = Date.now() + SEARCH_TIMEOUT_MS;
	const files: string[] = [];
	const directories = [root];
	for (const directory of directories) {
		if (Date.now() > deadline) return undefined;
		for (const entry of await readdir(directory, { withFileTypes: true }).catch(() => [])) {
			if (entry.isDirectory() && !SKIPPED_DIRECTORIES.includes(entry.name))
				directories.push(join(directory, entry.name));
			else if (names.some((name) => entry.name.endsWith(name))) files.push(join(directory, entry.name));
		}
	}
	return files;
}

/** What the child's successful tool calls named or returned. A path in it may be deleted, or lie in another tree. */
function readToolText(sessionFile: string): string {
	const messages = readTranscript(sessionFile).entries.flatMap((entry) =>
		entry.type === "message" ? [entry.message] : [],
	);
	const results = messages.filter((message) => message.role === "toolResult").filter(({ isError }) => !isError);
	const succeededIds = new Set(results.map(({ toolCallId }) => toolCallId));
	const calls = messages
		.flatMap((message) => (message.role === "assistant" ? message.content : []))
		.filter((part) => part.type === "toolCall" && succeededIds.has(part.id));
	return [JSON.stringify(calls), ...results.map(extractText)].join("\n");
}

/** Returns the broken citations in `text`, each with its cause. */
export async function findBrokenCitations(
	text: string,
	{ cwd, workspaceRoot, sessionFile, worktree }: CitationScope,
): Promise<string[]> {
	const matches = text.replace(QUOTED_TEXT, " ").matchAll(CITATION).take(MAX_CITATIONS);
	const citations = [
		...new Map(matches.map(([label, path = "", line]) => [label, { label, path, line: Number(line) }])).values(),
	];
	const searchWorkspace = memoizeAsync(() =>
		findFilesByName(
			workspaceRoot,
			citations.map(({ path }) => basename(path)),
		),
	);
	const getToolText = memoizeAsync(async () => readToolText(sessionFile));
	const lineCounts = new Map<string, Promise<number | undefined>>();
	const countEach = async (files: string[]) =>
		(await Promise.all(files.map((file) => lineCounts.getOrInsertComputed(file, countLines)))).filter(
			(count) => count !== undefined,
		);
	const broken: string[] = [];
	for (const { label, path, line } of citations) {
		const counts = await countEach(
			[cwd, workspaceRoot].map((base) => mapToWorktree(resolveUserPath(base, path), worktree)),
		);
		if (counts.some((count) => count >= line)) continue;
		// Models shorten paths, and copy the prefixes of a diff.
		const suffix = path.replace(/^([ab]\/|.*\.\/)/, "");
		const files = await searchWorkspace();
		counts.push(...(await countEach(files?.filter((file) => file.endsWith(suffix)) ?? [])));
		if (!files || counts.some((count) => count >= line)) continue;
		const isFileName = path.includes("/") ? !HOST_PREFIX.test(path) : SOURCE_EXTENSION.test(extname(path));
		if (counts.length > 0) broken.push(`${label} (no such line)`);
		else if (isFileName && !(await getToolText()).includes(suffix)) broken.push(`${label} (no such file)`);
	}
	return broken.length > MAX_REPORTED
		? [...broken.slice(0, MAX_REPORTED), `and ${broken.length - MAX_REPORTED} more`]
		: broken;
}
