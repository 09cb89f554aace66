import type { ChildSession, ParentApi } from "../child/protocol.ts";
import { openInProcess } from "../drivers/in-process.ts";
import { createLazyImport } from "../lib/async.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { getFinalText } from "../runs/final-text.ts";
import { getTerminationCause, isHandedOff, type RunEvent } from "../runs/run.ts";
import type { RunContext } from "../runs/supervisor.ts";
import { truncateAnswer } from "../storage/transcripts.ts";
import { collectFactNotes, describeKilledProcesses } from "./fact-notes.ts";
import type { MachineRun } from "./machine-run.ts";
import {
	openWorkspace,
	recoverContinuedWork,
	SAVE_TIMEOUT_MS,
	toNoteEvents,
	toWorkspaceEvents,
} from "./open-workspace.ts";
import { ProviderGate } from "./provider-gate.ts";
import { RunController } from "./run-controller.ts";
import type { RunEnvironment, RunSpec } from "./run-spec.ts";
import { ToolGuard } from "./tool-guard.ts";

export const importJudgeModule = createLazyImport(() => import("../judge/judge.ts"));
const importSubprocessModule = createLazyImport(() => import("../drivers/subprocess.ts"));

/** Executes one run, from leaving the queue to its end. */
export async function executeRun(spec: RunSpec, context: RunContext, environment: RunEnvironment): Promise<void> {
	const opening = openWorkspace(spec, context, environment);
	const guard = new ToolGuard(spec, context, environment, opening);
	const controller = new RunController(context, spec.schema, () => guard.takeNotices(), environment.continuity);
	const openChild = async () => {
		const { workspace, machineRun } = await opening;
		// A Pi process reads the project's settings and extensions from its working directory.
		if (spec.child.plan.process) await workspace.waitForFiles(context.signal);
		const child = await openChildSession(spec, context, environment, controller, guard, machineRun);
		const unsentImages = [...spec.images];
		return { ...child, prompt: (text: string) => child.prompt(text, unsentImages.splice(0)) };
	};
	// The wait for a machine is time in a queue, so the budget starts after it.
	if (spec.machines) await opening.catch(() => {});
	await controller.runUntilClosed(openChild, spec.firstMessage);
	const [opened] = await Promise.all([opening.catch(() => undefined), context.waitForDescendants()]);

	// The run has its termination cause, so a step that fails from here on only adds a note.
	const runStep = async (failureText: string, step: () => Promise<RunEvent[]>) => {
		const events = await step().catch((error): RunEvent[] => [
			{ type: "noteAdded", text: `${failureText}: ${getErrorMessage(error)}` },
		]);
		for (const event of events) context.dispatch(event);
	};
	await runStep("Its commands could not be ended", async () =>
		toNoteEvents(describeKilledProcesses(await guard.close())),
	);
	if (isHandedOff(context.run) && opened?.workspace.release) return opened.workspace.release();
	// A worktree with no changes is removed in the next step.
	await runStep("Its citations could not be checked", async () =>
		toNoteEvents(await collectFactNotes(context, spec, opened)),
	);
	await runStep("Its work could not be saved", async () =>
		toWorkspaceEvents(
			await (opened?.workspace.close(AbortSignal.timeout(SAVE_TIMEOUT_MS)) ??
				recoverContinuedWork(spec, context.run, environment)),
		),
	);
	if (isHandedOff(context.run)) return;
	await runStep("Its answer could not be shortened", async () => [
		{ type: "answerFinalized", ...(await truncateAnswer(context.run, getFinalText(context.run))) },
	]);
	await runStep("The judge was skipped", () => triageAnswer(spec, context));
}

async function openChildSession(
	spec: RunSpec,
	context: RunContext,
	environment: RunEnvironment,
	controller: RunController,
	guard: ToolGuard,
	machineRun: MachineRun | undefined,
): Promise<ChildSession> {
	const { id, sessionId, sessionFile } = context.run;
	const childSpec = { ...spec.child, id, sessionId, sessionFile };
	const { dialogHandler, waitForExtensions } = environment;
	const gate = new ProviderGate(spec, context, environment, () => controller.hasFallback());
	const parentApi: ParentApi = { ...controller.api, ...guard.api, ...gate.api };
	context.signal.throwIfAborted();
	const resources = { ...spec.resources, waitForExtensions };
	if (machineRun)
		return machineRun.openChild(childSpec, parentApi, (machineSpec, parent, tools) =>
			openInProcess(machineSpec, parent, dialogHandler, resources, tools),
		);
	if (!childSpec.plan.process) return openInProcess(childSpec, parentApi, dialogHandler, resources);
	const [{ reaper }, { openSubprocess }] = await Promise.all([guard.getCommandWrapper(), importSubprocessModule()]);
	context.signal.throwIfAborted();
	const onSpawn = (pid: number) => reaper.trackProcessGroup(pid);
	return openSubprocess(childSpec, parentApi, dialogHandler, { env: guard.env, onSpawn });
}

async function triageAnswer({ judge }: RunSpec, context: RunContext): Promise<RunEvent[]> {
	if (!judge || getTerminationCause(context.run)?.status !== "completed") return [];
	const triage = await (await importJudgeModule()).triageResult(
		{
			...judge,
			recordUsage: (record) => context.dispatch({ type: "usage", record }),
			addNote: (text) => context.dispatch({ type: "noteAdded", text }),
		},
		context.run,
	);
	return [{ type: "triaged", triage }];
}
