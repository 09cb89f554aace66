import { isAbsolute, relative, resolve } from "node:path";
import { isPathInside } from "../../lib/paths.ts";
import type { FileChange } from "../../runs/changes.ts";
import { SubagentError } from "../../runs/errors.ts";
import type { Change } from "../files/blob-store.ts";
import { decodePath, isWithin } from "../files/paths.ts";
import type { WorktreeState } from "./state.ts";

const MAX_SUGGESTED_PATHS = 20;

/**
 * The changes at or under `paths`, or all without any. A path is relative to the repository's root, as results list it,
 * or else to the directory that the child worked in. An absolute one may name either tree.
 */
export function selectChanges(state: WorktreeState, paths: readonly string[] | undefined): readonly Change[] {
	const { changes, repository, path: root, cwd, id } = state;
	if (!paths?.length) return changes;
	const filterWithin = (directory: string) => changes.filter(({ path }) => isWithin(directory, decodePath(path)));
	const selected = paths.flatMap((path) => {
		const candidates = isAbsolute(path)
			? [relative(isPathInside(root, path) ? root : repository, path)]
			: [root, cwd].map((directory) => relative(root, resolve(directory, path)));
		const matches = candidates.map(filterWithin).find((found) => found.length > 0);
		if (matches && path !== "") return matches;
		// Models also pass several paths as one string.
		if (path.includes(","))
			return selectChanges(
				state,
				path.split(",").map((part) => part.trim()),
			);
		const changed = changes
			.slice(0, MAX_SUGGESTED_PATHS)
			.map((change) => decodePath(change.path))
			.join(", ");
		throw new SubagentError(
			"INVALID_ARGUMENT",
			`paths has ${JSON.stringify(path)}, where ${id} has no unapplied change. It changed: ${changed || "nothing"}`,
		);
	});
	const members = new Set(selected);
	return changes.filter((change) => members.has(change));
}

/** The line counts of `changes`. `state.files` has one entry for each of `state.changes`, in the same order. */
export function selectFiles(state: WorktreeState, changes: readonly Change[]): FileChange[] {
	const paths = new Set(changes.map(({ path }) => path));
	return state.files.filter((_, index) => paths.has(state.changes[index]?.path ?? ""));
}
