import type { ImageContent } from "@earendil-works/pi-ai";
import { findClosestMatches, normalizeIdentifier } from "../lib/fuzzy-match.ts";
import { SUBAGENT_PARAMETERS } from "../policy/parameters.ts";
import type { SubagentService } from "../service/subagent-service.ts";
import type { HistoryFilter } from "../ui/inspector/history-tab.ts";

export interface CommandContext {
	readonly service: SubagentService;
	readonly hasUI: boolean;
	/** Attached to the prompt that holds the command. */
	readonly images?: readonly ImageContent[];
	/** Only the terminal UI has it. */
	openHistory?(filter: HistoryFilter): Promise<void>;
}

export const USAGE = new Map([
	["list", "list"],
	["show", "show ROLE"],
	["run", "run [--model M] [--worktree] [--base ID] [--verify COMMAND] [--machine NAME] [--detach] ROLE TASK"],
	["stop", "stop ID|all"],
	["detach", "detach ID|all"],
	["resume", "resume ID|all [MESSAGE]"],
	["changes", "changes"],
	["on", "on"],
	["off", "off"],
	["doctor", "doctor"],
	["history", "history [--json] [--since DATE] [TEXT]"],
	["report", "report [--json] [--since DATE] [--by role|model|project|day]"],
]);

/** By subcommand, the JSON type of each option. `run` has the tool's parameters, less those that it sets itself. */
export const OPTION_TYPES: Record<"run" | "history" | "report", Readonly<Record<string, string>>> = {
	run: {
		detach: "boolean",
		...Object.fromEntries(
			Object.entries(SUBAGENT_PARAMETERS.properties)
				.filter(([name]) => !["task", "agent", "background", "resume"].includes(name))
				.map(([name, { type }]) => [name, type]),
		),
	},
	history: { json: "boolean", since: "string" },
	report: { json: "boolean", since: "string", by: "string" },
};

export function createUsageError(subcommand: string, cause = ""): Error {
	return new Error(`${cause} Usage: /subagent ${USAGE.get(subcommand)}`.trim());
}

/** `maxTurns` becomes `--max-turns`. */
export function formatOptionName(name: string): string {
	return `--${name.replace(/[A-Z]/g, "-$&").toLowerCase()}`;
}

/** Returns the first word of `text` without its quotes, and the unchanged text after it. */
export function splitFirstWord(text: string): [word: string, rest: string] {
	const [match = "", doubleQuoted, singleQuoted, bare = ""] =
		/^\s*(?:"((?:\\.|[^"\\])*)"(?!\S)|'([^']*)'(?!\S)|(\S*))\s*/s.exec(text) ?? [];
	return [doubleQuoted?.replace(/\\(["\\])/g, "$1") ?? singleQuoted ?? bare, text.slice(match.length)];
}

/**
 * Removes the leading options from `text`, up to the first other word or `--`. An unknown option is an error, unless
 * `stopsAtUnknown`. `util.parseArgs` needs all of the text as words, which would lose a task's quotes and line breaks.
 */
export function parseOptions(subcommand: keyof typeof OPTION_TYPES, text: string, stopsAtUnknown = false) {
	const types = OPTION_TYPES[subcommand];
	const names = Object.keys(types);
	const values: Record<string, string | boolean> = {};
	let rest = text.trimStart();
	while (/^--?[a-z]/i.test(rest)) {
		const [option = ""] = rest.split(/[\s=]/, 1);
		const name = names.find(
			(candidate) => `--${normalizeIdentifier(candidate)}` === option.replace(/(?<=\w)-/g, "").toLowerCase(),
		);
		if (!name && stopsAtUnknown) break;
		if (!name) {
			const nearest = findClosestMatches(option, names.map(formatOptionName), names.length).join(", ");
			throw createUsageError(subcommand, `Unknown option ${option}. Nearest: ${nearest}.`);
		}
		const hasEqualsSign = rest[option.length] === "=";
		const isFlag = types[name] === "boolean";
		rest = rest.slice(option.length + 1).trimStart();
		if (isFlag && hasEqualsSign) throw createUsageError(subcommand, `${option} takes no value.`);
		if (!isFlag && (rest === "" || (!hasEqualsSign && rest.startsWith("--"))))
			throw createUsageError(subcommand, `${option} needs a value.`);
		[values[name], rest] = isFlag ? [true, rest] : splitFirstWord(rest);
	}
	return { values, rest: rest.replace(/^--(\s+|$)/, "") };
}
