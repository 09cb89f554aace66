import {
	type ApplyOutcome,
	type Archive,
	type Changes,
	type DiffOutcome,
	type DiscardOutcome,
	type FileChange,
	summarizeChanges,
	type UnappliedWork,
	type Worktree,
} from "./changes.ts";

const MAX_LISTED = 40;

export function formatTruncatedList(lines: readonly string[], separator = "\n"): string {
	const more = lines.length > MAX_LISTED ? [`… and ${lines.length - MAX_LISTED} more`] : [];
	return [...lines.slice(0, MAX_LISTED), ...more].join(separator);
}

const quotePath = (path: string) => (/\p{Cc}/u.test(path) ? JSON.stringify(path) : path);
const joinLines = (...lines: (string | false | undefined)[]) => lines.filter(Boolean).join("\n");

export function formatFileChanges(files: readonly FileChange[]): string {
	return formatTruncatedList([
		summarizeChanges(files),
		...files.map(({ status, path }) => `${status} ${quotePath(path)}`),
	]);
}

export function formatChanges(
	id: string,
	{ files, branch, ignored, overlapped }: Changes,
	worktree?: Worktree,
): string {
	const isUnapplied = worktree?.state === "unapplied";
	return joinLines(
		`changes: ${formatFileChanges(files)}`,
		overlapped &&
			`Another writer overlapped (${formatTruncatedList(overlapped, ", ")}), so some of these may be theirs.`,
		isUnapplied &&
			`${branch ? `Saved on branch ${branch}, not` : "Not"} applied. Use subagent_control apply or discard with id "${id}".`,
		isUnapplied &&
			ignored &&
			`No branch holds these, so they stay in ${worktree.path} until apply or discard archives them: ${formatTruncatedList(ignored.map(quotePath), ", ")}`,
	);
}

function formatRemoval(archive: Archive | undefined, content: string, notes: readonly string[]): string {
	return joinLines(
		archive?.ref && `A copy is kept at ${archive.ref}.`,
		archive?.directory && `${content} are in ${archive.directory}`,
		...notes.map((note) => `note: ${note}`),
	);
}

export function formatApplyOutcome({ id, worktree, files, remainingFiles, archive, notes }: ApplyOutcome): string {
	return joinLines(
		files?.length
			? `Applied ${id}, unstaged: ${formatFileChanges(files)}`
			: `${id} has nothing to apply: its worktree is ${worktree.state}.`,
		!!remainingFiles?.length && `Still unapplied: ${formatFileChanges(remainingFiles)}`,
		formatRemoval(archive, "Ignored files, and whatever else git cannot keep,", notes),
	);
}

export function formatDiscardOutcome({ id, worktree, archive, notes }: DiscardOutcome): string {
	if (archive) return joinLines(`Discarded ${id}'s worktree.`, formatRemoval(archive, "Its exact files", notes));
	return worktree.state === "discarded"
		? `${id} has already been discarded.`
		: `${id} has nothing to discard: its worktree is ${worktree.state}.`;
}

export function formatDiffOutcome({ id, worktree, files, patch }: DiffOutcome): string {
	if (!files) return `${id} has no unapplied changes: its worktree is ${worktree.state}.`;
	return `${id}, not applied: ${formatFileChanges(files)}\n\n${patch}`.trimEnd();
}

/** One line, for a list of unapplied work. */
export function formatUnappliedWork({ id, agent, worktree, changes, isFromOtherSession }: UnappliedWork): string {
	const origin = isFromOtherSession ? ` | from another session in ${worktree.repository}` : "";
	return `[id: ${id} | agent: ${agent}${origin}] not applied: ${worktree.branch}, ${summarizeChanges(changes.files)}`;
}
