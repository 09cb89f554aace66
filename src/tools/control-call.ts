import type { AgentToolResult } from "@earendil-works/pi-agent-core";
import { extractText, truncateToLine } from "../lib/strings.ts";
import { describeUnknownParameters } from "../policy/arguments.ts";
import type { ControlRequest } from "../policy/parameters.ts";
import { type Config, getRoleFields, listEnabledRoles } from "../policy/roles.ts";
import type { UnappliedWork } from "../runs/changes.ts";
import {
	formatApplyOutcome,
	formatDiffOutcome,
	formatDiscardOutcome,
	formatUnappliedWork,
} from "../runs/changes-text.ts";
import { SubagentError } from "../runs/errors.ts";
import { createRunResult } from "../runs/result.ts";
import * as texts from "../runs/result-text.ts";
import { isActive, type Run } from "../runs/run.ts";
import type { CallContext } from "../service/parent-session.ts";
import type { SubagentService } from "../service/subagent-service.ts";

const MAX_STATUS_LINES = 100;
const WAIT_CANCELLED_TEXT = "The wait was cancelled. The children go on, and their results will arrive as messages.";

function createToolResult(text: string, details?: unknown): AgentToolResult<unknown> {
	return { content: [{ type: "text", text }], details };
}

/** The `subagent_control` tool. */
export async function handleControlCall(service: SubagentService, request: ControlRequest, caller: CallContext) {
	const result = await executeAction(service, request, caller);
	const notes = describeUnknownParameters(request).map((note) => `note: ${note}`);
	return notes.length > 0 ? createToolResult([extractText(result), ...notes].join("\n\n"), result.details) : result;
}

async function executeAction(service: SubagentService, request: ControlRequest, caller: CallContext) {
	const { action, id, message } = request;
	if (action === "status" && id === "roles") return createToolResult(formatRoles(service.config.getConfig()));
	await service.waitForPendingStarts(caller);
	if (id === undefined || id === "all") return createToolResult(await controlAllChildren(service, request, caller));
	if (action === "diff" || action === "apply" || action === "discard")
		return controlWorktree(service, { ...request, id }, caller);
	if (action === "status" && !service.listChildren(caller).some((child) => child.id === id)) {
		const matches = (await listOtherSessionsWork(service, caller)).filter((work) =>
			[work.id, work.worktree.branch].includes(id),
		);
		if (matches.length > 0) return createToolResult(matches.map(formatUnappliedWork).join("\n"));
	}
	const run = service.getChild(id, caller);
	const getDetails = () => createRunResult(service.getRun(run.key), Date.now());
	const formatStatus = () => {
		const latest = service.getRun(run.key);
		return `${texts.formatStatus(latest, Date.now(), true)}\n${texts.formatNextStep(latest)}`.trimEnd();
	};
	switch (action) {
		case "status":
			return createToolResult(formatStatus(), { ...getDetails(), text: "", data: undefined });
		case "wait": {
			let text = (await waitForResults(service, [run], caller)) ?? WAIT_CANCELLED_TEXT;
			const ended = service.getRun(run.key);
			if (!text && (await service.wasReturnedToScript(ended))) text = texts.formatResult(ended);
			return createToolResult(text || `${formatStatus()}\nIts result has already been delivered.`, getDetails());
		}
		case "stop":
			return createToolResult((await stopRuns(service, [run], caller)) || formatStatus(), getDetails());
		case "steer":
			service.steerRun(run.id, message, caller);
			return createToolResult(
				`${texts.formatHeader(run)}\n\nIt gets the message before its next request. ${texts.formatNextStep(run)}`,
			);
	}
}

async function controlWorktree(
	service: SubagentService,
	request: ControlRequest & { id: string },
	caller: CallContext,
) {
	const { action, id, paths } = request;
	const toResult = <Outcome>(outcome: Outcome, format: (outcome: Outcome) => string) =>
		createToolResult(format(outcome), outcome);
	if (action === "diff") return toResult(await service.diffChanges(id, paths, caller), formatDiffOutcome);
	if (action === "apply") return toResult(await service.applyChanges(id, request, caller), formatApplyOutcome);
	return toResult(await service.discardChanges(id, caller), formatDiscardOutcome);
}

/** A child sees only its own descendants. */
async function listOtherSessionsWork(service: SubagentService, caller: CallContext): Promise<UnappliedWork[]> {
	return caller.run ? [] : (await service.listUnappliedWork(caller)).filter((work) => work.isFromOtherSession);
}

async function controlAllChildren(service: SubagentService, { action, id }: ControlRequest, caller: CallContext) {
	const children = service.listChildren(caller);
	const ownershipErrors = caller.run ? [] : service.listExternallyOwnedRuns().map(texts.formatOwnershipError);
	const joinText = (text: string, emptyText: string) =>
		[text, ...ownershipErrors].filter(Boolean).join("\n\n") || emptyText;
	if (action === "wait") {
		const results = (await waitForResults(service, children, caller)) ?? WAIT_CANCELLED_TEXT;
		return joinText(results, "No child is running, and every result has been delivered.");
	}
	if (action === "stop" && id) return joinText(await stopRuns(service, children, caller), "No child is running.");
	const otherWork = (await listOtherSessionsWork(service, caller)).map(formatUnappliedWork);
	const ownList = joinText(formatStatusList(service.listChildren(caller)), "This session has no children.");
	const statusList = [ownList, ...otherWork].join("\n");
	if (action === "status") return statusList;
	throw new SubagentError("INVALID_ARGUMENT", `${action} needs the \`id\` of one child. ${statusList}`);
}

/** Resolves to "" when none of `runs` is active. */
async function stopRuns(service: SubagentService, runs: readonly Run[], caller: CallContext): Promise<string> {
	const activeRuns = runs.filter(isActive);
	if (activeRuns.length === 0) return "";
	for (const { id } of activeRuns) void service.stopRun(id, caller);
	return (await waitForResults(service, activeRuns, caller)) || `Stopped ${activeRuns.map(({ id }) => id).join(", ")}.`;
}

/** Resolves to undefined when the call is cancelled. */
async function waitForResults(service: SubagentService, runs: readonly Run[], caller: CallContext) {
	return (await service.claimResults(runs, caller))?.map(texts.formatResult).join("\n\n");
}

function formatStatusList(children: readonly Run[]): string {
	const recent = new Set(children.slice(-MAX_STATUS_LINES));
	const listed = children.filter(
		(run) => recent.has(run) || isActive(run) || run.progress.worktree?.state === "unapplied",
	);
	const omittedCount = children.length - listed.length;
	const lines = listed.map((run) => texts.formatStatus(run, Date.now(), false));
	return [...(omittedCount > 0 ? [`${omittedCount} earlier children have ended.`] : []), ...lines].join("\n");
}

function formatRoles(config: Config): string {
	return listEnabledRoles(config)
		.map(
			(role) =>
				`${role.name}: ${truncateToLine(role.content.error ?? getRoleFields(config, role).description ?? "", 160)}`,
		)
		.join("\n");
}
