import { withTimeout } from "../lib/async.ts";
import { normalizeControlArguments, normalizeSubagentArguments } from "../policy/arguments.ts";
import { CONTROL_PARAMETERS, type ControlRequest, SUBAGENT_PARAMETERS } from "../policy/parameters.ts";
import { type Config, getRoleFields, listEnabledRoles, type Role } from "../policy/roles.ts";
import { validateParameters } from "../policy/validate-parameters.ts";
import { SubagentError } from "../runs/errors.ts";
import { createRunResult } from "../runs/result.ts";
import { isActive, type Run } from "../runs/run.ts";
import type { CallContext } from "../service/parent-session.ts";
import type { SubagentService } from "../service/subagent-service.ts";
import type { ApiMethod, ApiMethods, RoleInfo } from "./types.ts";

type Params = Record<string, unknown>;
type Result<Method extends ApiMethod> = ApiMethods[Method]["result"];
export type SessionMethod = Exclude<ApiMethod, "getVersion">;
type Handlers = {
	[Method in SessionMethod]: (
		service: SubagentService,
		params: Params,
		caller: CallContext,
	) => Result<Method> | Promise<Result<Method>>;
};

const RELOAD_TIMEOUT_MS = 10_000;
const toResult = (run: Run) => createRunResult(run, Date.now());

export const METHOD_HANDLERS: Handlers = {
	async start(service, { notifyParent, ...params }, caller) {
		if (typeof (notifyParent ?? false) !== "boolean")
			throw new SubagentError(
				"INVALID_ARGUMENT",
				`notifyParent must be a boolean, got ${JSON.stringify(notifyParent)}.`,
			);
		const request = validateParameters(SUBAGENT_PARAMETERS, normalizeSubagentArguments(params));
		await service.runToolCallHooks("subagent", request);
		const run = await service.startRun({ ...request, background: true }, { ...caller, isSilent: !notifyParent });
		if (run.progress.worktree) await service.waitForWorktree(run.key, caller);
		return toResult(service.getRun(run.key));
	},
	async wait(service, params) {
		const { id } = await authorizeControl(service, "wait", { ...params, id: params.id || "all" });
		return mapChildren(service, id, service.listChildren(), (run) => waitForRun(service, run));
	},
	async steer(service, params, caller) {
		const { id, message } = await authorizeControl(service, "steer", params);
		service.steerRun(id, message, caller);
		return toResult(service.getChild(id));
	},
	async stop(service, params, caller) {
		const { id } = await authorizeControl(service, "stop", params);
		return mapChildren(service, id, service.listChildren().filter(isActive), (run) => service.stopRun(run.id, caller));
	},
	async diff(service, params, caller) {
		const { id, paths } = await authorizeControl(service, "diff", params);
		return service.diffChanges(id, paths, caller);
	},
	async apply(service, params, caller) {
		const request = await authorizeControl(service, "apply", params);
		return service.applyChanges(request.id, request, caller);
	},
	async discard(service, params, caller) {
		const { id } = await authorizeControl(service, "discard", params);
		return service.discardChanges(id, caller);
	},
	list: (service) => service.listChildren().map(toResult),
	listRoles(service) {
		const config = service.config.getConfig();
		return listEnabledRoles(config).map((role) => toRoleInfo(config, role));
	},
	registerRole(service, params) {
		const role = service.config.registerRole(params);
		return toRoleInfo(service.config.getConfig(), role);
	},
};

/** Validates `params` as those of `subagent_control`, and runs the user's permission hooks on them. */
async function authorizeControl(service: SubagentService, action: ControlRequest["action"], params: Params) {
	const request = validateParameters(CONTROL_PARAMETERS, normalizeControlArguments({ ...params, action }));
	if (request.id === undefined) throw new SubagentError("INVALID_ARGUMENT", `${action} needs the \`id\` of a child.`);
	// A misspelt `paths` would otherwise apply every file.
	if (request.unknownParameters)
		throw new SubagentError("INVALID_ARGUMENT", `${action} has no parameter ${request.unknownParameters.join(", ")}.`);
	await service.runToolCallHooks("subagent_control", request);
	return { ...request, id: request.id };
}

/** Children pause during a reload, so a client that awaits this in `session_start` would block the reload forever. */
async function waitForRun(service: SubagentService, run: Run): Promise<Run> {
	const refuse = () => {
		throw new SubagentError(
			"INVALID_STATE",
			`${run.id} cannot end during a reload. Do not await wait in session_start.`,
		);
	};
	if (isActive(run)) await withTimeout(RELOAD_TIMEOUT_MS, service.waitForReloadEnd()).catch(refuse);
	return service.waitForRun(run.key);
}

/** Applies `action` to the child `id`, or to each of `allChildren` if `id` is "all". */
async function mapChildren(
	service: SubagentService,
	id: string,
	allChildren: readonly Run[],
	action: (run: Run) => Promise<Run>,
) {
	if (id !== "all") return toResult(await action(service.getChild(id)));
	return (await Promise.all(allChildren.map(action))).map(toResult);
}

function toRoleInfo(config: Config, role: Role): RoleInfo {
	const { name, scope, file, content } = role;
	return { ...getRoleFields(config, role), name, scope, file, prompt: content.body, error: content.error };
}
