import { uuidv7 } from "@earendil-works/pi-ai";
import { SessionManager } from "@earendil-works/pi-coding-agent";
import { findRepositoryRoot } from "../lib/paths.ts";
import { saveSession } from "../pi/internals.ts";
import type { SubagentRequest } from "../policy/parameters.ts";
import { DEFAULT_ROLE_NAME } from "../policy/roles.ts";
import { createChildId, createRunKey } from "../runs/child-ids.ts";
import { SubagentError } from "../runs/errors.ts";
import { createRun, getTerminationCause, type Run } from "../runs/run.ts";
import { acquireRunLock } from "../storage/run-locks.ts";
import { saveTaskImages } from "../storage/task-images.ts";
import { createTranscript, getForkHistory } from "../storage/transcripts.ts";
import { type AuthorizedRequest, assertResumable, authorizeRequest } from "./authorize.ts";
import { buildRunSpec } from "./build-run-spec.ts";
import { applyDetachSetting, loadDetachedRuns } from "./detach-run.ts";
import type { CallContext } from "./parent-session.ts";
import { executeForSession } from "./run-environment.ts";
import { createBranchName, selectWorktree } from "./select-worktree.ts";
import type { SessionState } from "./session-state.ts";
import { listReservedIds } from "./unapplied-work.ts";

const MAX_ACTIVE_RUNS = 1000;

/** The only way to start a run, in the foreground or not. Resolves once it is queued, or throws if it is refused. */
export async function startRun(state: SessionState, request: SubagentRequest, caller: CallContext): Promise<Run> {
	const { supervisor } = state;
	const authorized = await authorizeRequest(state, request, caller);
	const { parent, plan, previous } = authorized;
	const detachedRuns = plan.detach || caller.detach ? await loadDetachedRuns(state) : undefined;
	if (caller.detach) detachedRuns?.assertSupported(parent);
	const sessionId = previous?.sessionId ?? uuidv7();
	const selected = plan.worktree ? await selectWorktree(state, authorized, sessionId, caller) : undefined;
	const reservedIds = previous ? [] : await listReservedIds(selected?.record.repository ?? parent.ctx.cwd);
	const spec = await buildRunSpec(authorized, caller, selected);

	// The rest is synchronous, so two calls cannot take one id or resume one child.
	if (parent.shutdownSignal.aborted || caller.signal?.aborted) {
		throw new SubagentError("CANCELLED", "The call was cancelled before it started.");
	}
	if (caller.run && getTerminationCause(supervisor.getRun(caller.run.key))) {
		throw new SubagentError("CANCELLED", "Your run is ending.");
	}
	if (supervisor.listActiveRuns().length >= MAX_ACTIVE_RUNS) {
		const message = `There are already ${MAX_ACTIVE_RUNS} live runs, which is the limit. Wait for some to end.`;
		throw new SubagentError("LIMIT_EXCEEDED", message);
	}
	const latest = previous && state.getChild(previous.id);
	if (latest) assertResumable(state, latest);
	if (plan.background || caller.origin) saveSession(parent.ctx);
	const id =
		previous?.id ?? selectChildId(state, request, authorized, [...reservedIds, ...(selected?.branchIds ?? [])]);
	const worktree = selected && { ...selected.record, branch: selected.record.branch ?? createBranchName(id) };
	const sessionFile =
		previous?.sessionFile ?? createTranscript(id, sessionId, spec.child.cwd, getInitialHistory(authorized, caller));
	if (caller.images?.length) saveTaskImages(sessionFile, caller.images);
	const workspaceRoot = worktree?.path ?? findRepositoryRoot(plan.cwd) ?? plan.cwd;
	// A child that the user continues still belongs to the extension that started it.
	const isSilent = (caller.origin === "user" ? previous : (caller.run ?? caller))?.isSilent || undefined;
	const origin = { parent: caller.run?.key, toolCallId: caller.toolCallId, origin: caller.origin, isSilent };
	const run = createRun(
		{
			key: createRunKey(id, latest),
			id,
			...origin,
			sessionId,
			sessionFile,
			workspaceRoot,
			plan: { ...spec.child.plan, detach: plan.detach || caller.detach },
		},
		{ worktree, changes: worktree?.state === "unapplied" ? latest?.progress.changes : undefined },
	);
	acquireRunLock(run, !previous);
	supervisor.setMaxConcurrent(authorized.config.settings.maxConcurrent);
	supervisor.setSessionMaxCost(authorized.config.settings.sessionMaxCost);
	const input = { spec, continuity: {} };
	state.runInputs.set(run.key, input);
	supervisor.enqueue(run, (context) => executeForSession(state, input, context));
	applyDetachSetting(state, parent, run);
	return supervisor.getRun(run.key);
}

function selectChildId(
	state: SessionState,
	{ name }: SubagentRequest,
	{ plan }: AuthorizedRequest,
	reservedIds: readonly string[],
): string {
	const usedIds = new Set([
		...state.supervisor.listRuns().map(({ id }) => id),
		...state.externallyOwnedRuns.keys(),
		...reservedIds,
	]);
	const firstWords = plan.task.trim().split(/\s+/, 3).join(" ");
	return createChildId([name, plan.agent === DEFAULT_ROLE_NAME ? undefined : plan.agent, firstWords], usedIds);
}

function getInitialHistory({ parent, plan }: AuthorizedRequest, { run }: CallContext) {
	if (!plan.fork) return [];
	return getForkHistory((run ? SessionManager.open(run.sessionFile) : parent.ctx.sessionManager).getBranch());
}
