// Translates the paths of file tools between the child's directory and the user's project.
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { isLexicallyInside, isPathInside, rebasePath, resolveRealPath, resolveUserPath } from "../lib/paths.ts";
import { READING_TOOLS } from "../policy/tools.ts";
import { EDIT_TOOLS } from "../runs/plan.ts";
import { mapToWorktree } from "../shell/parent-paths.ts";
import type { ChildSpec } from "./child-spec.ts";

export const WORKSPACE_HINT = "You can write only in your working directory, and not in its .git.";

/** Replaces `input.path` of one of Pi's file tools, and returns the new path. */
export function mapToolPath(toolName: string, input: object, map: (path: string) => string): string | undefined {
	if (!READING_TOOLS.includes(toolName) && !EDIT_TOOLS.includes(toolName)) return undefined;
	const path = map(String(Reflect.get(input, "path") || "."));
	Object.assign(input, { path });
	return path;
}

/** Resolves `path` as Pi's file tools do. An extension's replacement would resolve it against the parent's cwd. */
function resolveToolPath(path: string, cwd: string): string {
	return path.startsWith("file://") ? fileURLToPath(path) : resolveUserPath(cwd, path);
}

/** The absolute path that permission hooks see. */
export function toProjectPath(path: string, { cwd, projectCwd, worktree, machine }: ChildSpec): string {
	const roots = worktree ? [machine?.root ?? worktree.root, worktree.root, ...worktree.sourceRoots] : [];
	const absolutePath = resolveToolPath(path, cwd);
	const projectPath = rebasePath(absolutePath, roots, roots.at(-1) ?? "") ?? absolutePath;
	// An SDK host's cwd may lead through a symlink, and rules compare paths with `ctx.cwd`.
	return rebasePath(projectPath, [resolveRealPath(projectCwd)], projectCwd) ?? projectPath;
}

/** The absolute path that the tool gets. In a worktree, a path into the parent's tree names the worktree's copy. */
export function toChildPath(path: string, spec: ChildSpec, isRead: boolean): string {
	const absolutePath = resolveToolPath(path, spec.cwd);
	// Skills may be ignored files, which a worktree lacks.
	const isSkillFile = isRead && spec.prompt.skills?.some(({ baseDir }) => isLexicallyInside(baseDir, absolutePath));
	return isSkillFile ? absolutePath : mapToWorktree(absolutePath, spec.worktree);
}

/** The counterpart on the child's machine of a result of `toChildPath`, in which `~` has become the local home. */
export function toMachinePath(path: string, { worktree, machine }: ChildSpec): string {
	if (!worktree || !machine) return path;
	if (isLexicallyInside(dirname(machine.root), path)) return path;
	return rebasePath(path, [worktree.root], machine.root) ?? rebasePath(path, [homedir()], machine.home || "/") ?? path;
}

/** Whether a symlink leads `path` from the worktree back into the parent's tree. */
export function leadsToParentTree(path: string, { worktree, machine }: ChildSpec): boolean {
	return !machine && (worktree?.sourceRoots.some((root) => isPathInside(root, path)) ?? false);
}

/** Whether `shell: workspace` allows a write to `path`, a result of `toChildPath`. */
export function isInWorkspace(path: string, spec: ChildSpec): boolean {
	const isInside = spec.machine ? isLexicallyInside : isPathInside;
	return isWritableIn(toMachinePath(spec.cwd, spec), toMachinePath(path, spec), isInside);
}

/** Whether `path` is in `directory` and outside its `.git`. */
export function isWritableIn(directory: string, path: string, isInside: typeof isPathInside): boolean {
	return isInside(directory, path) && !isInside(join(directory, ".git"), path);
}
