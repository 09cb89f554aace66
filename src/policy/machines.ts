import { globToRegExp, truncateToLine } from "../lib/strings.ts";
import { SubagentError } from "../runs/errors.ts";
import { DELEGATING_TOOLS, type Machine, type ToolAccess } from "../runs/plan.ts";
import type { RoleFields, Settings } from "./settings.ts";
import { expandToolEntry } from "./tool-names.ts";
import { PI_TOOLS } from "./tools.ts";

export function listMachines({ machines = {} }: Pick<Settings, "machines">): Machine[] {
	return Object.entries(machines).map(([name, machine]) => ({ ...machine, name }));
}

/** The machine named `pattern`, or else those that it matches. Throws if there is none. */
export function findMachines(settings: Pick<Settings, "machines">, pattern: string): Machine[] {
	const machines = listMachines(settings);
	const named = machines.filter(({ name }) => name === pattern);
	const matches = named.length > 0 ? named : machines.filter(({ name }) => globToRegExp(pattern).test(name));
	if (matches.length > 0) return matches;
	const choices =
		machines.length > 0
			? `Machines: ${machines.map(({ name }) => name).join(", ")}.`
			: "The user's settings have no `machines`.";
	throw new SubagentError("INVALID_ARGUMENT", `No machine matches "${truncateToLine(pattern, 80)}". ${choices}`);
}

/** Keeps the tools that run on the machine, and the extension tools that the role names. A nested child would run here. */
export function restrictToMachine(
	access: ToolAccess,
	{ tools: roleEntries = [] }: RoleFields,
	notes: string[],
): ToolAccess {
	const known = [...access.tools, ...access.deferredTools];
	const named = roleEntries.filter((entry) => entry !== "*").flatMap((entry) => expandToolEntry(entry, known));
	const isKept = (name: string) =>
		name !== "powershell" && !DELEGATING_TOOLS.includes(name) && (PI_TOOLS.includes(name) || named.includes(name));
	const removed = access.tools.filter((name) => !isKept(name));
	if (removed.length > 0)
		notes.push(`Left out, because they would not run on the machine: ${truncateToLine(removed.join(", "), 300)}.`);
	const [tools, deferredTools] = [access.tools.filter(isKept), access.deferredTools.filter(isKept)];
	return { ...access, tools, deferredTools, deniedTools: undefined };
}

export function assertInProcess(isProcess: boolean): void {
	if (!isProcess) return;
	const fix = "Set `process: false` for this role, without extraExtensions or mcpServers, or omit `machine`.";
	throw new SubagentError("INVALID_ARGUMENT", `A child on a machine cannot have a Pi process of its own. ${fix}`);
}
