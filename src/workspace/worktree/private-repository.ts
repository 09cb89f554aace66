import { cpSync, existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { BytePath } from "../files/paths.ts";
import { Git } from "../git/client.ts";
import { openWorkingTree, type Repository } from "../git/repository.ts";
import { toPattern } from "./ignored.ts";

/** Settings that describe the user's git directory, or start something that serves it. */
const OMITTED_KEYS =
	/^(core\.(repositoryformatversion|bare|worktree|hookspath|fsmonitor|splitindex|untrackedcache|sharedrepository)|extensions\.(?!partialclone).*|index\.sparse|include\..*|includeif\..*|maintenance\..*|lfs\.storage|hook\..*)$/;
/** Global settings that `includeIf "gitdir:…"` commonly sets, which would not match the worktree's location. */
const CONDITIONAL_KEYS = /^(user|core|filter|commit|gpg|url)\./;
const COPIED_PATHS = ["shallow", "info/exclude", "info/attributes", "info/sparse-checkout", "git-crypt"];
const COPIED_REFS = ["refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/replace"];

const quote = (text: string) => `"${text.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n")}"`;

function formatSetting(key: string, value = "true"): string {
	const [, section, subsection, name] = /^([^.]*)(?:\.(.*))?\.([^.]*)$/s.exec(key) ?? [];
	return `[${section}${subsection === undefined ? "" : ` ${quote(subsection)}`}]\n\t${name} = ${quote(value)}\n`;
}

async function copyConfig(source: Git, { objectFormat }: Repository): Promise<string> {
	const fields = await source.listFields(["config", "--list", "--show-scope", "-z"]);
	const settings = fields.flatMap((field, index) => {
		const [, key = "", value] = /^([^\n]*)(?:\n(.*))?$/s.exec(field) ?? [];
		const scope = index % 2 === 1 ? fields[index - 1] : undefined;
		const isCopied = scope === "local" || scope === "worktree" || (scope === "global" && CONDITIONAL_KEYS.test(key));
		// Git reads the global configuration here too, and its hooks ignore `core.hooksPath`.
		if (/^hook\..+\.command$/s.test(key)) return [formatSetting(key.replace(/command$/, "enabled"), "false")];
		return isCopied && !OMITTED_KEYS.test(key) ? [formatSetting(key, value)] : [];
	});
	const isSha1 = objectFormat === "sha1";
	return [
		formatSetting("core.repositoryformatversion", isSha1 ? "0" : "1"),
		isSha1 ? "" : formatSetting("extensions.objectformat", objectFormat),
		...settings,
		// The user's hooks act on the user's repository.
		formatSetting("core.hooksPath", ".git/hooks"),
		formatSetting("gc.auto", "0"),
		formatSetting("maintenance.auto", "false"),
	].join("");
}

/** Git in the private repository of `repository`. Only for use before the child has had access to its configuration. */
export function openPrivateRepository(repository: Repository, root: string, signal: AbortSignal): Git {
	return new Git(openWorkingTree(repository, root, signal).cwd, signal, { GIT_DIR: ".git", GIT_WORK_TREE: "." });
}

/**
 * Creates a git directory in the copy of `repository` under `root`. It reads the user's objects through alternates and
 * has copies of the refs and configuration. The caller writes its index and HEAD. Returns the commits of the refs.
 */
export async function createPrivateRepository(
	repository: Repository,
	root: string,
	baseObjectDirectory: string,
	signal: AbortSignal,
): Promise<string[]> {
	const source = openWorkingTree(repository, root, signal);
	const [config, { stdout: refs }] = await Promise.all([
		copyConfig(source, repository),
		source.execute(["for-each-ref", "--format=%(objectname) %(refname)", ...COPIED_REFS]),
	]);
	const gitDir = join(source.cwd, ".git");
	for (const directory of ["objects/info", "objects/pack", "refs/heads", "refs/tags", "info", "hooks"])
		mkdirSync(join(gitDir, directory), { recursive: true });
	writeFileSync(join(gitDir, "config"), config, "latin1");
	writeFileSync(join(gitDir, "packed-refs"), refs);
	writeFileSync(join(gitDir, "HEAD"), "ref: refs/heads/unborn\n");
	// Git LFS also finds the user's objects through this file.
	writeFileSync(
		join(gitDir, "objects/info/alternates"),
		`${join(repository.commonDir, "objects")}\n${baseObjectDirectory}\n`,
	);
	for (const path of COPIED_PATHS) {
		const original = [repository.gitDir, repository.commonDir]
			.map((directory) => join(directory, path))
			.find(existsSync);
		if (original) cpSync(original, join(gitDir, path), { recursive: true, dereference: true });
	}
	return refs.toString().match(/^\w+/gm) ?? [];
}

/** Hides `paths` from the private repository, so that `git status` is clean and `git add -A` leaves them out. */
export function excludePaths(git: Git, paths: readonly BytePath[]): void {
	const patterns = paths.map((path) => `\n${toPattern(path)}`);
	writeFileSync(join(git.cwd, ".git/info/exclude"), `${patterns.join("")}\n`, { encoding: "latin1", flag: "a" });
}
