import { SubagentError } from "../runs/errors.ts";
import { formatModelSpec, type Plan } from "../runs/plan.ts";
import { applyCallRestrictions, describeUnknownParameters } from "./arguments.ts";
import { type Limit, resolveBudget } from "./limits.ts";
import { assertInProcess, findMachines, restrictToMachine } from "./machines.ts";
import { collectModelPreferences } from "./model-preferences.ts";
import { ModelPolicy } from "./models.ts";
import { allowOwnTools, hasOwnExtensions } from "./own-extensions.ts";
import type { SubagentRequest } from "./parameters.ts";
import type { ParentInfo, ResolveContext } from "./request.ts";
import {
	describeIgnoredParameters,
	listPreviousTools,
	type PreviousPlan,
	restrictResumedRoleFields,
	selectResumeModel,
} from "./resume.ts";
import {
	assertUsable,
	type Config,
	DEFAULT_ROLE,
	DEFAULT_ROLE_NAME,
	describeMissingFiles,
	describeOverrideSource,
	getRoleFields,
	getRoleOverrides,
	lookUpRole,
	type Role,
} from "./roles.ts";
import type { RoleFields } from "./settings.ts";
import { PI_TOOLS, READ_ONLY_TOOLS, resolveAccess } from "./tools.ts";

export const MAX_TASK_BYTES = 1024 * 1024;

export interface Resolution {
	readonly plan: Plan;
	readonly role: Role;
	/** Where the model, the thinking level and each limit came from. */
	readonly sources: Readonly<Record<"model" | "thinking" | Limit, string>>;
	/** The user must agree before anything is sent to this provider. */
	readonly providerRequiringConsent?: string;
	/** What `allowedModels` permits, should an extension change the child's model. */
	readonly allowedModelSpecs?: readonly string[];
}

/** A role with the plan that a call would get now, or the error that would refuse the call. */
export interface RoleView {
	readonly role: Role;
	readonly resolution?: Resolution;
	readonly error?: string;
}

/** Resolves `request` to a plan, or throws a SubagentError. `previous` is the plan of the run being resumed. */
export function resolvePlan(
	request: SubagentRequest,
	config: Config,
	parent: ParentInfo,
	previous?: PreviousPlan,
): Resolution {
	if (config.error) throw new SubagentError("INVALID_CONFIG", config.error);
	validateTextParameters(request);
	const { settings } = config;
	const role = previous
		? (config.roles.get(previous.agent) ?? { ...DEFAULT_ROLE, name: previous.agent })
		: lookUpRole(config, request.agent ?? DEFAULT_ROLE_NAME);
	assertUsable(config, role);
	const fields = applyCallRestrictions(getRoleFields(config, role), request);
	const notes = [...describeMissingFiles(config, role.name), ...describeUnknownParameters(request)];
	const context = { request, config, role, notes };
	const models = new ModelPolicy(config, parent, notes);
	const { retainedModel, preferredModel } = selectResumeModel(
		previous,
		models,
		settings.callerPicksModel && !!request.model,
	);
	const model = models.selectModel(collectModelPreferences(context, retainedModel));
	const fallbacks = [
		...(preferredModel ? [formatModelSpec(preferredModel)] : []),
		...(fields.modelAlternatives ?? []),
		...(fields.fallbackModels ?? settings.fallbackModels ?? []),
	];
	const { budget, sources: limitSources } = resolveBudget(context);
	const depth = (parent.callingChildDepth ?? parent.depth) + 1;
	const fork = previous?.fork ?? request.fork ?? fields.fork ?? false;
	// A resumed child's work is here, so it can continue on another machine.
	const machine = previous
		? previous.machine && (request.machine ?? previous.machine)
		: (request.machine ?? fields.machine);
	const isProcess = hasOwnExtensions(fields) || (fields.process ?? settings.process);
	if (machine) assertInProcess(isProcess);
	const localAccess = resolveAccess(
		{
			fields: previous ? restrictResumedRoleFields(previous, fields) : applyDefaultTools(fields, role, config),
			requestedTools: previous ? listPreviousTools(previous) : request.tools,
			parent: parent.tools,
			limitToParent: settings.limitToParentTools,
			mayDelegate: depth < settings.maxDepth && !fork,
			mayAsk: !fork && previous?.access.canAsk !== false,
			locateField: (field) => locateField(context, field),
		},
		notes,
	);
	const access = machine ? restrictToMachine(localAccess, fields, notes) : localAccess;
	const verify = request.verify ?? previous?.verify ?? fields.verify;
	if (verify && !access.tools.includes("bash")) {
		const advice = "Give it `bash`, or use a role that has it.";
		throw new SubagentError(
			"INVALID_ARGUMENT",
			`\`verify\` runs in the child's shell, and this child has none. ${advice}`,
		);
	}
	const escalationSpecs = fields.escalationModels ?? settings.escalationModels ?? [];
	const plan: Plan = {
		agent: role.name,
		name: previous ? previous.name : request.name,
		color: fields.color,
		task: request.task,
		cwd: previous?.cwd ?? request.cwd ?? parent.cwd,
		depth,
		model: model.choice,
		requestedModel: model.requestedModel,
		requestedThinking: model.requestedThinking,
		preferredModel,
		fallbacks: models.resolveFallbacks(fallbacks, model.choice),
		verify,
		escalationModels: verify ? models.resolveFallbacks(escalationSpecs, model.choice, "escalation") : undefined,
		access: allowOwnTools(access, fields, request.tools, [...PI_TOOLS, ...parent.tools.registered], previous?.access),
		rolePrompt: previous?.rolePrompt ?? {
			text: [role.content.body, request.systemPrompt].filter(Boolean).join("\n\n"),
			mode: fields.promptMode ?? "append",
			contextFiles: fields.contextFiles ?? true,
			skills: fields.skills === true ? [] : (fields.skills ?? []),
		},
		budget,
		background: resolveBackground(context, fields.background ?? settings.background, parent),
		detach: (fields.detach ?? settings.detach) || undefined,
		// A role's isolation is a restriction, so a call can add it but not take it away.
		worktree:
			previous?.worktree ?? (request.worktree === true || fields.worktree === true || !!request.base || !!machine),
		base: request.base ?? previous?.base,
		machine,
		machineLimits: machine
			? findMachines(settings, machine).map(({ name, maxConcurrent }) => ({ name, maxConcurrent }))
			: undefined,
		process: isProcess,
		fork,
		schema: request.schema ?? (previous?.isAwaitingAnswer ? previous.schema : undefined),
		notes: [...notes, ...(previous ? describeIgnoredParameters(request, previous) : [])],
	};
	return {
		plan: Object.freeze(plan),
		role,
		sources: { model: model.modelSource, thinking: model.thinkingSource, ...limitSources },
		providerRequiringConsent: model.providerRequiringConsent,
		allowedModelSpecs: models.listAllowedSpecs(),
	};
}

function validateTextParameters({ task, systemPrompt = "", schema = "" }: SubagentRequest): void {
	if (task.trim() === "")
		throw new SubagentError("INVALID_ARGUMENT", "`task` is required: say all that the child needs to know.");
	for (const [name, text] of Object.entries({ task, systemPrompt, schema })) {
		if (Buffer.byteLength(text) <= MAX_TASK_BYTES) continue;
		const message = `\`${name}\` is over the limit of 1 MB. Put long material in a file and name the file.`;
		throw new SubagentError("LIMIT_EXCEEDED", message);
	}
}

function locateField({ config, role }: ResolveContext, field: keyof RoleFields): string {
	if (getRoleOverrides(config, role.name)[field]) return `${describeOverrideSource(config, role.name, field)}:`;
	return role.content.locateField?.(field) ?? role.name;
}

function applyDefaultTools(fields: RoleFields, role: Role, { settings }: Config): RoleFields {
	const readOnly = role !== DEFAULT_ROLE && settings.rolesWithoutTools === "read-only";
	return readOnly && !fields.tools ? { ...fields, tools: READ_ONLY_TOOLS } : fields;
}

function resolveBackground({ request, notes }: ResolveContext, configured: boolean, parent: ParentInfo): boolean {
	if (parent.depth === 0) return request.background ?? (configured && !parent.inScript);
	if (request.background) notes.push("A child's own children always run in the foreground.");
	return false;
}
