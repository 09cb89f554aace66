import type { AutocompleteItem } from "@earendil-works/pi-tui";
import { stripControlCharacters } from "../lib/strings.ts";
import { GROUPINGS } from "../runs/history.ts";
import { formatModelName, THINKING_LEVELS } from "../runs/plan.ts";
import { canDetach, isActive, type Run } from "../runs/run.ts";
import type { SubagentService } from "../service/subagent-service.ts";
import { hasUnappliedChanges } from "../ui/states.ts";
import { listRoleWords } from "./role-mention.ts";
import { formatOptionName, OPTION_TYPES, parseOptions, splitFirstWord, USAGE } from "./syntax.ts";

/** Completes the last word of `/subagent PREFIX`. */
export function completeSubagentCommand(service: SubagentService, prefix: string): AutocompleteItem[] {
	const [, start = "", word = ""] = /^(.*\s)?(\S*)$/s.exec(prefix) ?? [];
	const choices = listChoices(service, start, word);
	// A complete word gets no list, so that Enter runs the command.
	return (choices.includes(word) ? [] : choices)
		.filter((choice) => choice.startsWith(word))
		.map((choice) => ({ value: start + choice, label: stripControlCharacters(USAGE.get(start + choice) ?? choice) }));
}

/** The words that may follow `start`. */
function listChoices(service: SubagentService, start: string, word: string): readonly string[] {
	const [subcommand, args] = splitFirstWord(start);
	const listIds = (predicate: (run: Run) => boolean) =>
		service.listChildren().flatMap((run) => (predicate(run) ? run.id : []));
	const listRoles = () => [...listRoleWords(service).keys()];
	if (subcommand === "run" || subcommand === "history" || subcommand === "report") {
		const listValues = new Map<string, () => readonly string[]>([
			["--by", () => Object.keys(GROUPINGS)],
			["--model", () => service.config.listModels().map(formatModelName)],
			["--thinking", () => THINKING_LEVELS],
			["--machine", () => Object.keys(service.config.getConfig().settings.machines ?? {})],
			["--base", () => listIds(hasUnappliedChanges)],
		]).get(args.trim().split(/\s+/).at(-1) ?? "");
		if (listValues) return listValues();
		if (!hasOnlyOptions(subcommand, args)) return [];
		const options = Object.keys(OPTION_TYPES[subcommand]).map(formatOptionName);
		return subcommand === "run" && !word.startsWith("-") ? listRoles() : options;
	}
	const listOperands = new Map([
		["", () => [...USAGE.keys()]],
		["show", listRoles],
		["stop", () => ["all", ...listIds(isActive)]],
		["detach", () => ["all", ...listIds(canDetach)]],
		["resume", () => ["all", ...listIds((run) => !isActive(run))]],
	]).get(start.trim());
	return listOperands?.() ?? [];
}

function hasOnlyOptions(subcommand: keyof typeof OPTION_TYPES, args: string): boolean {
	try {
		return parseOptions(subcommand, args).rest === "";
	} catch {
		return false;
	}
}
