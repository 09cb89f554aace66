import { SubagentError } from "./errors.ts";
import type { Run } from "./run.ts";

const RESERVED_IDS = ["all", "roles"];
const MAX_SLUG_LENGTH = 32;
const MAX_LISTED_IDS = 30;

/** The latest run of each child, in the order of their first launch. */
export function getLatestRuns(runs: readonly Run[]): Run[] {
	const latest = new Map<string, Run>();
	for (const run of runs) latest.set(run.id, run);
	return [...latest.values()];
}

/** Ignores letter case, invisible characters, Unicode normalization and the choice of word separator. */
export function normalizeName(name: string): string {
	const lowercase = name
		.normalize("NFKC")
		.toLowerCase()
		.replace(/\p{DI}/gu, "");
	return lowercase
		.normalize("NFC")
		.trim()
		.replace(/[\s_-]+/g, "-");
}

/** Ids go into paths and git refs, so they hold only letters and digits of any script, and hyphens. */
export function slugify(label: string): string {
	const words = normalizeName(label.slice(0, 200)).match(/[\p{L}\p{N}][\p{L}\p{N}\p{M}]*/gu) ?? [];
	return [...words.join("-")].slice(0, MAX_SLUG_LENGTH).join("").replace(/-$/, "");
}

/** The slug of the first label that has one, numbered if it is taken. */
export function createChildId(labels: readonly (string | undefined)[], usedIds: ReadonlySet<string>): string {
	const stem = labels.map((label) => slugify(label ?? "")).find(Boolean) ?? "agent";
	let id = stem;
	for (let n = 2; usedIds.has(id) || RESERVED_IDS.includes(id); n++) id = `${stem}-${n}`;
	return id;
}

export function createRunKey(id: string, previous?: Run): string {
	return `${id}#${previous ? parseRunKey(previous.key).number + 1 : 1}`;
}

export function parseRunKey(key: string): { id: string; number: number } {
	const [id = "", number] = key.split("#");
	return { id, number: Number(number) };
}

/** The child with this id or branch, or else those with this name. A slug would confuse `C++ API` with `C# API`. */
export function findNamedChildren(children: readonly Run[], reference: string): Run[] {
	const exact = children.find((run) => [run.id, run.progress.worktree?.branch].includes(reference));
	const name = normalizeName(reference);
	return exact ? [exact] : children.filter(({ id, plan }) => id === name || normalizeName(plan.name ?? id) === name);
}

/** Finds a child by its branch, its id, its name, its session id, or a unique prefix of either id. */
export function findChild(children: readonly Run[], reference: string): Run {
	const named = findNamedChildren(children, reference);
	// `audit-1` is another child's id, and no abbreviation of `audit-12`.
	const splitsNumber = (id: string) => /^\d\d/.test(id.slice(reference.length - 1));
	const hasPrefix = ({ id, sessionId }: Run) =>
		(id.startsWith(reference) && !splitsNumber(id)) || sessionId.startsWith(reference);
	const matches = named.length > 0 ? named : children.filter(hasPrefix);
	const [match] = matches;
	if (match && matches.length === 1) return match;
	const recentIds = (match ? matches : children).slice(-MAX_LISTED_IDS).map((run) => run.id);
	const list = recentIds.join(", ");
	if (match)
		throw new SubagentError(
			"INVALID_ARGUMENT",
			`"${reference}" is ambiguous: it matches ${list}. Use one of these ids.`,
		);
	const advice = list ? `Its children: ${list}.` : "It has none yet: start one with subagent.";
	throw new SubagentError("CHILD_NOT_FOUND", `This session has no child "${reference}". ${advice}`);
}
