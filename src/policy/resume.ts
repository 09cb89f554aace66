// The parts of the previous plan that a resumed child retains.
import { formatModelName, type ModelChoice, type Plan } from "../runs/plan.ts";
import type { ModelPolicy } from "./models.ts";
import type { SubagentRequest } from "./parameters.ts";
import type { RoleFields } from "./settings.ts";
import { restrictShellMode } from "./shell-mode.ts";

/** The plan of a child's last run, and the model that last answered it. */
export type PreviousPlan = Plan & {
	readonly lastModel: ModelChoice;
	/** It ended with a question, so the next run continues the same task. */
	readonly isAwaitingAnswer?: boolean;
};

/** A child that fell back keeps that model while it is usable, with its preferred model as the first fallback. */
export function selectResumeModel(previous: PreviousPlan | undefined, models: ModelPolicy, callSetsModel: boolean) {
	if (!previous) return {};
	const { lastModel, preferredModel = previous.model } = previous;
	if (formatModelName(lastModel) === formatModelName(preferredModel)) return { retainedModel: lastModel };
	return callSetsModel || !models.canUse(lastModel)
		? { retainedModel: preferredModel }
		: { retainedModel: lastModel, preferredModel };
}

/** Applies the stricter of the previous run's and the role's current `shell` and `network` settings. */
export function restrictResumedRoleFields({ access }: Plan, current: RoleFields): RoleFields {
	return { ...restrictShellMode(current, access.shell), network: access.network && current.network !== false };
}

export function listPreviousTools({ access }: Plan): string[] {
	return [...access.tools, ...access.deferredTools];
}

export function describeIgnoredParameters(request: SubagentRequest, previous: Plan): string[] {
	const ignored = {
		agent: request.agent && request.agent.toLowerCase() !== previous.agent,
		tools: request.tools,
		systemPrompt: request.systemPrompt,
		cwd: request.cwd && request.cwd !== previous.cwd,
		worktree: request.worktree && !previous.worktree,
		base: request.base && !previous.worktree,
		machine: request.machine && !previous.machine,
		fork: request.fork && !previous.fork,
	};
	const names = Object.entries(ignored).flatMap(([name, isIgnored]) => (isIgnored ? [name] : []));
	return names.length > 0 ? [`Ignored, because a resumed child keeps its own: ${names.join(", ")}.`] : [];
}
