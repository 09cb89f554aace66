import { canEdit, type MachineLimit } from "./plan.ts";
import type { Run } from "./run.ts";

/** The first queued run that may start now, given all active runs in launch order. */
export function selectNextRun(
	activeRuns: readonly Run[],
	maxConcurrent: number,
	waitingSessionIds: readonly (string | undefined)[] = [],
): Run | undefined {
	if (!hasFreeSlot(activeRuns, maxConcurrent, waitingSessionIds)) return undefined;
	const started = activeRuns.filter((run) => run.phase.name !== "queued");
	const isAncestor = (ancestor: Run, run: Run | undefined): boolean =>
		run?.parent !== undefined &&
		(run.parent === ancestor.key ||
			isAncestor(
				ancestor,
				started.find(({ key }) => key === run.parent),
			));
	const queued = activeRuns.filter((run) => run.phase.name === "queued");
	// A waiting writer cannot continue before `run` ends if one of its own queued descendants must wait for `run` too.
	const waitsFor = (writer: Run, run: Run) =>
		isAncestor(writer, run) ||
		(run.parent !== undefined && queued.some((other) => isAncestor(writer, other) && hasWriteConflict(other, run)));
	return queued.find(
		(run) =>
			!isWaitingForMachine(run, started) &&
			started.every((other) => !hasWriteConflict(run, other) || waitsFor(other, run)),
	);
}

/** A run that waits for its own children or through the API frees its slot, but it still counts as a writer. */
export function hasFreeSlot(
	activeRuns: readonly Run[],
	maxConcurrent: number,
	waitingSessionIds: readonly (string | undefined)[],
): boolean {
	const parentKeys = new Set(activeRuns.map((run) => run.parent));
	const isWorking = ({ phase, key, sessionId }: Run) =>
		phase.name !== "queued" && !parentKeys.has(key) && !waitingSessionIds.includes(sessionId);
	return activeRuns.filter(isWorking).length < maxConcurrent;
}

/** The one of `machines` with the fewest of `activeRuns`, unless all are at their `maxConcurrent`. */
export function selectMachine<Machine extends MachineLimit>(
	machines: readonly Machine[],
	activeRuns: readonly Run[],
): Machine | undefined {
	const countRuns = ({ name }: Machine) => activeRuns.filter(({ progress }) => progress.machine === name).length;
	return machines
		.filter((machine) => countRuns(machine) < (machine.maxConcurrent ?? Number.POSITIVE_INFINITY))
		.sort((first, second) => countRuns(first) - countRuns(second))[0];
}

export function isWaitingForMachine({ plan, progress }: Run, activeRuns: readonly Run[]): boolean {
	return !!plan.machineLimits && progress.machine === undefined && !selectMachine(plan.machineLimits, activeRuns);
}

// Pi queues edits of one file within a process, but not across processes.
function hasWriteConflict(first: Run, second: Run): boolean {
	const bothWrite = canEdit(first.plan.access.tools) && canEdit(second.plan.access.tools);
	return bothWrite && first.workspaceRoot === second.workspaceRoot && (first.plan.process || second.plan.process);
}
