// Finds the path of the parent's tree in shell text, for a child that must use its worktree instead.
import { homedir } from "node:os";
import { isAbsolute, sep } from "node:path";
import { isLexicallyInside, rebasePath, resolveRealPath } from "../lib/paths.ts";

/** The worktree that a child works in, its own or an ancestor's. */
export interface WorktreeMapping {
	readonly root: string;
	/** The trees that it was copied from, nearest first. The last is the user's project. */
	readonly sourceRoots: readonly string[];
}

const MAX_PATH_LENGTH = 4096;
/** A shell word: quoted strings, escaped characters and plain ones. Quotes never span lines here. */
const WORD = /(?:"[^"\n]*"|'[^'\n]*'|\\.|[^\s"'\\;&|<>()=`])+/g;
const QUOTED_PART = /"([^"]*)"|'([^']*)'|\\(.)/g;
const HOME_PREFIX = /^(?:~|\$HOME|\$\{HOME\})(?=\/)/;

const isPathLike = (text: string) => isAbsolute(text) && text.length <= MAX_PATH_LENGTH;

/** The worktree's copy of an absolute `path` that leads into the parent's tree, or else `path`. */
export function mapToWorktree(path: string, worktree: WorktreeMapping | undefined): string {
	// What these resolve to depends on the process.
	if (!worktree || /^\/(proc|dev\/fd)\//.test(path)) return path;
	const { root, sourceRoots } = worktree;
	return rebasePath(path, sourceRoots, root) ?? rebasePath(resolveRealPath(path), sourceRoots, root) ?? path;
}

/** The absolute paths among the words of `command`, unquoted and with `~` expanded. A quoted word may be a script too. */
function listAbsolutePaths(command: string): string[] {
	return [...new Set(command.match(WORD))].flatMap((word) => {
		const unquoted = word.replace(QUOTED_PART, "$1$2$3");
		const paths = [unquoted.replace(HOME_PREFIX, homedir)].filter(isPathLike);
		return unquoted === word ? paths : [...paths, ...listAbsolutePaths(unquoted)];
	});
}

/** Matches each of `roots` as a whole path or the start of one, also when it is written with `~` or `$HOME`. */
export function createRootPattern(roots: readonly string[]): RegExp {
	const home = homedir();
	const alternatives = roots.flatMap((root) => {
		const homeRelative = root.startsWith(home + sep) ? RegExp.escape(root.slice(home.length)) : undefined;
		return [RegExp.escape(root), ...(homeRelative ? [`(?:~|\\$HOME|\\$\\{HOME\\})${homeRelative}`] : [])];
	});
	return new RegExp(`(?<![\\w.~/}-])(?:${alternatives.join("|")})(?![\\p{L}\\p{N}_.@+~-])`, "gu");
}

/** The refusal of a command that names the parent's tree. Rewriting it could put the worktree's path into a file. */
export function findParentPath(
	command: string,
	worktree: WorktreeMapping | undefined,
	skillDirectories: readonly string[],
): string | undefined {
	if (!worktree) return undefined;
	const leadsToParent = (path: string) =>
		mapToWorktree(path, worktree) !== path &&
		// The worktree's own links may lead there: the sandbox covers those.
		![worktree.root, ...skillDirectories].some((directory) => isLexicallyInside(directory, path));
	const withoutSkills = skillDirectories.reduce((text, directory) => text.replaceAll(directory, ""), command);
	const path =
		withoutSkills.match(createRootPattern(worktree.sourceRoots))?.[0] ?? listAbsolutePaths(command).find(leadsToParent);
	return (
		path &&
		`${path} is the parent's tree, and you work in a copy of it. Use ${worktree.root} instead, or a relative path.`
	);
}

/** The author of a `verify` command cannot know the worktree's path, so the parent's is redirected. */
export function redirectVerifyCommand(command: string, worktree: WorktreeMapping | undefined): string {
	// A path that needs quotes cannot be inserted without parsing the command.
	if (!worktree || !/^[\p{L}\p{N}_./@+-]+$/u.test(worktree.root)) return command;
	return command.replace(createRootPattern(worktree.sourceRoots), () => worktree.root);
}

/** The variables of `env` that name the parent's tree, such as `PATH` or `VIRTUAL_ENV`, pointed at `worktree`. */
export function remapEnvironment(
	env: NodeJS.ProcessEnv,
	rootPattern: RegExp,
	worktree: WorktreeMapping,
): Record<string, string> {
	const entries = Object.entries(env).flatMap(([name, value = ""]) => {
		// Pi's and the shell's own variables describe where they really are.
		const isRemappable = /^[A-Za-z_]\w*$/.test(name) && !/^(PI_.*|HOME|PWD|OLDPWD|TMPDIR|_)$/.test(name);
		if (!isRemappable) return [];
		const parts = value.replace(rootPattern, () => worktree.root).split(":");
		const remapped = parts.map((part) => (isPathLike(part) ? mapToWorktree(part, worktree) : part)).join(":");
		if (remapped === value) return [];
		// Programs in ignored directories are not in the worktree, so the parent's remain as a fallback.
		return [[name, name === "PATH" ? `${remapped}:${value}` : remapped]];
	});
	return Object.fromEntries(entries);
}
