import { truncateToLine } from "../lib/strings.ts";
import { summarizeChanges, type UnappliedWork } from "../runs/changes.ts";
import { formatTable } from "../ui/text.ts";

export function formatChangesTable(works: readonly UnappliedWork[]): string {
	if (works.length === 0) return "This repository has no unapplied work.";
	const formatRow = ({ id, agent, task, worktree, changes }: UnappliedWork) => [
		...[id, agent, summarizeChanges(changes.files), worktree.branch, worktree.repository],
		truncateToLine(task, 60),
	];
	return [
		...formatTable([["id", "role", "changes", "branch", "checkout", "task"], ...works.map(formatRow)]),
		"Open /subagent to review, apply or discard one.",
	].join("\n");
}
