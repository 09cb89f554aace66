// Notes that check a child's word against what happened. They cost no model call, and never change the status.
import { basename } from "node:path";
import { createLazyImport } from "../lib/async.ts";
import { getFinalText } from "../runs/final-text.ts";
import type { RunContext } from "../runs/supervisor.ts";
import type { OpenedWorkspace } from "./open-workspace.ts";
import type { RunSpec } from "./run-spec.ts";

const MAX_NAMED_PROCESSES = 5;
const importCitationsModule = createLazyImport(() => import("./citations.ts"));

/** The program and up to two operands. The rest of a command line may hold a secret that the shell expanded. */
function abbreviateCommandLine(commandLine: string): string {
	const [program = "", ...args] = commandLine.trim().split(/\s+/, 3);
	const endIndex = args.findIndex((arg) => !/^[\w./][\w./-]*$/.test(arg));
	return [program, ...args.slice(0, endIndex < 0 ? undefined : endIndex)]
		.map((word) => basename(word).slice(0, 40))
		.join(" ");
}

export function describeKilledProcesses(commandLines: readonly string[]): string[] {
	const names = [...new Set(commandLines.map(abbreviateCommandLine))].map((name) => `\`${name}\``);
	if (names.length === 0) return [];
	const list = names.slice(0, MAX_NAMED_PROCESSES).join(", ") + (names.length > MAX_NAMED_PROCESSES ? ", …" : "");
	return [`These processes were killed when its run ended: ${list}. If you need one, start it yourself.`];
}

/** Names a last command that failed, and the citations in the run's text that point at nothing. */
export async function collectFactNotes(
	{ run, stopSignal }: RunContext,
	{ child, worktree }: RunSpec,
	{ workspace, machineRun }: Partial<OpenedWorkspace> = {},
): Promise<string[]> {
	const notes = run.activity.commandFailure ? [run.activity.commandFailure] : [];
	const text = getFinalText(run);
	// A replaced `read` may see another machine's files.
	if (!workspace || stopSignal.aborted || child.replacedTools.includes("read") || !/\.\w+:\d/.test(text)) return notes;
	// The copy of a worktree is abandoned if the child answers before it is complete.
	const hasFiles = await workspace.waitForFiles(stopSignal).then(
		() => true,
		() => false,
	);
	if (!hasFiles) return notes;
	const { findBrokenCitations } = await importCitationsModule();
	const localText = machineRun ? text.replaceAll(`${machineRun.workspace.root}/`, "") : text;
	const citations = await findBrokenCitations(localText, { ...run, cwd: child.cwd, worktree: child.worktree });
	// The local worktree has neither a machine's other directories nor its dependencies.
	const isRemoteOnly = (citation: string) =>
		/^[/~]/.test(citation) || worktree?.dependencyNames.some((name) => citation.split("/").includes(name));
	const broken = citations.filter((citation) => !machineRun || !isRemoteOnly(citation));
	return broken.length > 0 ? [...notes, `It cites what does not exist: ${broken.join(", ")}.`] : notes;
}
