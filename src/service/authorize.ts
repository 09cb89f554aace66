import { statSync } from "node:fs";
import type { Extension, ToolInfo } from "@earendil-works/pi-coding-agent";
import { ANSWER_TOOL } from "../child/child-spec.ts";
import { createLazyImport, raceWithAbort, withTimeout } from "../lib/async.ts";
import { findRepositoryRoot, isDirectory, isPathInside, resolveUserPath } from "../lib/paths.ts";
import { settleMcpConnections } from "../pi/mcp-servers.ts";
import type { AnswerSchema } from "../policy/answer-schema.ts";
import type { SubagentRequest } from "../policy/parameters.ts";
import type { ParentInfo } from "../policy/request.ts";
import { type Resolution, resolvePlan } from "../policy/resolve.ts";
import { type Config, getRoleFields } from "../policy/roles.ts";
import { META_TOOLS } from "../policy/tools.ts";
import { importJudgeModule } from "../runner/execute-run.ts";
import { SubagentError } from "../runs/errors.ts";
import { formatModelName, type Plan } from "../runs/plan.ts";
import { getStatus, isActive, isNestedToolCall, type Run } from "../runs/run.ts";
import { mapToWorktree } from "../shell/parent-paths.ts";
import { assertSessionBudget, requireResumeConsent } from "./cost-limits.ts";
import { describeChild } from "./parent-info.ts";
import type { CallContext, ParentSession } from "./parent-session.ts";
import type { SessionState } from "./session-state.ts";

const MCP_CONNECT_TIMEOUT_MS = 10_000;
const importSchemaModule = createLazyImport(() => import("../policy/answer-schema.ts"));

/** A request that may run, with the facts that were gathered to check it. */
export interface AuthorizedRequest extends Resolution {
	readonly parent: ParentSession;
	readonly parentInfo: ParentInfo;
	readonly config: Config;
	readonly tools: readonly ToolInfo[];
	readonly extensions: readonly Extension[];
	/** `excludeExtensions` of the settings and the role. */
	readonly excludePatterns: readonly string[];
	/** The run that the request resumes. */
	readonly previous?: Run;
	readonly schema?: AnswerSchema;
}

/** Checks a request against settings, roles, the user's consent and the judge. Throws if it is refused. */
export async function authorizeRequest(
	state: SessionState,
	request: SubagentRequest,
	caller: CallContext,
): Promise<AuthorizedRequest> {
	const parent = await state.waitForParent();
	await parent.config.ensureTrustDecision(caller.signal);
	const savedConfig = parent.config.getConfig();
	// `callerPicksModel` and the consent dialog restrict models and extensions. The user's own `--model` needs neither.
	const isUser = caller.origin === "user";
	const config = isUser
		? { ...savedConfig, settings: { ...savedConfig.settings, callerPicksModel: true } }
		: savedConfig;
	if (!caller.run && !parent.config.isEnabled())
		throw new SubagentError("DISABLED", "Subagents are off. Use /subagent on.");
	assertSessionBudget(state, config.settings.sessionMaxCost);
	const callingChildDepth = checkCallingChildDepth(state, caller, config.settings.maxDepth);
	const previous = request.resume === undefined ? undefined : state.getChild(request.resume, caller);
	if (previous) assertResumable(state, previous);
	const previousPlan = previous && {
		...previous.plan,
		lastModel: previous.progress.fallback ?? previous.plan.model,
		isAwaitingAnswer: getStatus(previous) === "needs_input",
	};
	const resolveRequest = (excludePatterns: readonly string[]) => {
		const session = parent.describe(excludePatterns, isNestedToolCall(caller.toolCallId));
		const parentInfo = caller.run ? describeChild(caller.run, session.parentInfo) : session.parentInfo;
		const cwd = request.cwd && mapToWorktree(resolveUserPath(parentInfo.cwd, request.cwd), caller.childSpec?.worktree);
		return {
			...session,
			parentInfo,
			excludePatterns,
			...resolvePlan({ ...request, cwd }, config, { ...parentInfo, callingChildDepth }, previousPlan),
		};
	};
	const resolveForRole = () => {
		const initial = resolveRequest(config.settings.excludeExtensions ?? []);
		const { excludeExtensions } = getRoleFields(config, initial.role);
		return excludeExtensions ? resolveRequest([...initial.excludePatterns, ...excludeExtensions]) : initial;
	};
	const isConnecting = parent.pi.getPendingNamespaces().length > 0;
	// A role that lists only MCP tools is refused until its server has connected.
	const isRoleError = (error: unknown) => error instanceof SubagentError && error.code === "INVALID_CONFIG";
	if (isConnecting && (await Promise.try(resolveForRole).then(mayNeedPendingTools, isRoleError))) {
		const connected = withTimeout(MCP_CONNECT_TIMEOUT_MS, settleMcpConnections(parent.pi));
		await raceWithAbort(connected, caller.signal).catch(() => {});
	}
	const resolution = resolveForRole();
	let { plan } = resolution;
	assertUsableCwd(plan, previous ? undefined : resolution.parentInfo.cwd);
	const answerTool = plan.fork ? undefined : ANSWER_TOOL;
	const schema =
		plan.schema === undefined ? undefined : (await importSchemaModule()).compileAnswerSchema(plan.schema, answerTool);
	if (resolution.providerRequiringConsent && !isUser) await requireProviderConsent(state, parent, plan, caller.signal);
	if (previous && !isUser) await requireResumeConsent(state, parent, previous, caller.signal);
	if (config.settings.judge && !previous) plan = await checkWithJudge(state, parent, config.settings.judge, plan);
	return { ...resolution, parent, config, plan, previous, schema };
}

/** `shell: workspace` makes `cwd` writable, so a call cannot move it out of the project that holds `parentCwd`. */
function assertUsableCwd({ cwd, access }: Plan, parentCwd: string | undefined): void {
	if (!isDirectory(cwd))
		throw new SubagentError("INVALID_ARGUMENT", `\`cwd\` must be an existing directory, and ${cwd} is not one.`);
	if (access.shell !== "workspace" || parentCwd === undefined) return;
	const project = findRepositoryRoot(parentCwd) ?? parentCwd;
	if (isPathInside(project, cwd)) return;
	throw new SubagentError("PERMISSION_DENIED", `With \`shell: workspace\`, \`cwd\` must be in ${project}, got ${cwd}.`);
}

/**
 * Returns the depth of the active child whose hook or tool makes the request, or throws if `maxDepth` forbids that.
 * A hook gets one more level, because the child did not choose to delegate: a permission hook may consult a reviewer.
 */
function checkCallingChildDepth(state: SessionState, { callingChild }: CallContext, maxDepth: number) {
	if (!callingChild) return undefined;
	const { sessionId, via } = callingChild;
	const run = state.supervisor.listActiveRuns().find((active) => active.sessionId === sessionId);
	if (!run || run.plan.depth < maxDepth + (via === "hook" ? 1 : 0)) return run?.plan.depth;
	const message = `A ${via} of ${run.id}, at depth ${run.plan.depth}, cannot start a run: maxDepth is ${maxDepth}.`;
	throw new SubagentError("LIMIT_EXCEEDED", message);
}

export function assertResumable(state: SessionState, run: Run): void {
	const refuse = (reason: string) => new SubagentError("INVALID_STATE", run.id + reason);
	if (isActive(run)) throw refuse(" is still running. Use subagent_control to steer it, wait for it or stop it.");
	if (state.busyWorktreeIds.has(run.id)) throw refuse("'s changes are being applied. Try again afterwards.");
	if (statSync(run.sessionFile, { throwIfNoEntry: false })?.size) return;
	throw refuse(` cannot be resumed: its transcript ${run.sessionFile} is gone. Start a new child.`);
}

/** Whether the plan may change once the MCP servers that are still connecting have registered their tools. */
function mayNeedPendingTools({ plan: { access, notes } }: Resolution): boolean {
	return (
		META_TOOLS.some((name) => access.tools.includes(name)) ||
		notes.some((note) => /mcp[_:]|no such tool.*\//.test(note))
	);
}

async function requireProviderConsent(
	state: SessionState,
	{ ctx }: ParentSession,
	{ model }: Plan,
	signal?: AbortSignal,
) {
	const { provider } = model;
	const isApproved = () => state.approvedProviders.has(provider);
	const question = `A subagent would send code to ${formatModelName(model)}. Allow ${provider} for this session?`;
	const ask = async () => {
		// A parallel call may have received the answer while this one was queued.
		if (isApproved() || !(await ctx.ui.confirm("Use another provider?", question, { signal }))) return;
		state.approvedProviders.add(provider);
	};
	if (!isApproved() && ctx.hasUI) await state.dialogs.askUser(ask, signal);
	if (isApproved()) return;
	const advice = "Omit `model`, or have them list it in allowedModels.";
	throw new SubagentError("PERMISSION_DENIED", `The user has not agreed to send code to ${provider}. ${advice}`);
}

async function checkWithJudge(state: SessionState, { ctx }: ParentSession, spec: string, plan: Plan): Promise<Plan> {
	if (state.preflightRejectedTasks.has(plan.task)) return plan;
	const notes = [...plan.notes];
	const { rejectionReason, hint } = await (await importJudgeModule()).runPreflight(
		{
			spec,
			registry: ctx.modelRegistry,
			recordUsage: (record) => state.journal.recordUsage(record),
			addNote: (text) => notes.push(text),
		},
		plan,
	);
	if (!rejectionReason) return { ...plan, notes, task: hint ? `${plan.task}\n\n${hint}` : plan.task };
	state.preflightRejectedTasks.add(plan.task);
	const advice = "Rewrite it, or repeat the same call to override.";
	throw new SubagentError("PREFLIGHT_REJECTED", `Preflight sent the task back: ${rejectionReason}. ${advice}`);
}
