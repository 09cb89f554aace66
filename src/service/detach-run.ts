// The entry points to detached runs. Their code is loaded only when a session has one.
import { createLazyImport } from "../lib/async.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { findNamedChildren } from "../runs/child-ids.ts";
import { isActive, type Run } from "../runs/run.ts";
import type { ParentSession } from "./parent-session.ts";
import type { DetachedRunService, SessionState } from "./session-state.ts";

const importDetachedRunsModule = createLazyImport(() => import("./detached-runs.ts"));
const importCatalogModule = createLazyImport(() => import("../detach/catalog.ts"));

export async function loadDetachedRuns(state: SessionState): Promise<DetachedRunService> {
	const { DetachedRuns } = await importDetachedRunsModule();
	state.detachedRuns ??= new DetachedRuns(state);
	return state.detachedRuns;
}

export async function detachChild(state: SessionState, id: string): Promise<void> {
	const detachedRuns = await loadDetachedRuns(state);
	detachedRuns.detachRun(await state.waitForParent(), state.getChild(id).key);
}

/** Detaches a background run whose plan says so. A refusal does not end the run, which gets the reason as a note. */
export function applyDetachSetting(state: SessionState, parent: ParentSession, run: Run): void {
	// The extension that awaits a silent run's result does not outlive Pi.
	if (!run.plan.detach || !run.progress.background || run.isSilent) return;
	try {
		state.detachedRuns?.detachRun(parent, run.key);
	} catch (error) {
		state.supervisor.dispatch(run.key, { type: "noteAdded", text: getErrorMessage(error) });
		state.dialogs.notify(getErrorMessage(error), "warning");
	}
}

/** Resolves to the id of the stopped child. Undefined if `reference` names an active child here, or no detached one. */
export async function stopOtherSessionsChild(state: SessionState, reference: string): Promise<string | undefined> {
	if (findNamedChildren(state.listChildren(), reference).some(isActive)) return undefined;
	return (await importCatalogModule()).stopDetachedRun(reference);
}
