import { truncateToLine } from "../lib/strings.ts";

/** Commands whose exit code 1 is an answer: no match, a difference or a false condition. */
const QUERY_COMMAND =
	/^\s*(xargs( -\S+)* )?([ef]?grep|rg|pgrep|diff|cmp|test|\[\[?|which|type|command -v|git (grep|diff|check-ignore|merge-base|config))\s/;

/** The note for a run whose last shell command was `command`, or undefined if that did not fail. */
export function describeCommandFailure(command: string, exitCode: number | undefined): string | undefined {
	if (exitCode === 0) return undefined;
	const unquoted = command.replace(/'[^']*'|"(\\.|[^"\\])*"|\\./gs, "_");
	const lastList = unquoted.trim().split(/[;\n]/).findLast(Boolean) ?? "";
	// The exit code is that of the last command of one of these pipelines.
	const deciders = lastList.split(/&&|\|\|/).map((pipeline) => pipeline.split("|").at(-1) ?? "");
	const fallible = deciders.filter((decider) => !/^\s*(cd|echo|cat|ls)\s/.test(decider));
	if (exitCode === 1 && fallible.length > 0 && fallible.every((decider) => QUERY_COMMAND.test(decider)))
		return undefined;
	const outcome = exitCode === undefined ? "was blocked or timed out" : `failed with exit code ${exitCode}`;
	return `Its last command ${outcome}: \`${truncateToLine(command, 120)}\``;
}
