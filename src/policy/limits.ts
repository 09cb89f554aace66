import type { Plan } from "../runs/plan.ts";
import { FROM_CALL, type ResolveContext, type Sourced } from "./request.ts";
import { describeOverrideSource, describeSettingSource, getRoleOverrides } from "./roles.ts";
import { clampMaxCost, DEFAULTS } from "./settings.ts";

const LIMIT_SETTINGS = {
	maxTurns: "defaultMaxTurns",
	timeoutMs: "defaultTimeoutMs",
	maxCost: "defaultMaxCost",
} as const;
export type Limit = keyof typeof LIMIT_SETTINGS;

/** The run's budget, and where each of its limits came from. */
export function resolveBudget(context: ResolveContext): { budget: Plan["budget"]; sources: Record<Limit, string> } {
	const maxTurns = resolveLimit("maxTurns", context);
	const timeoutMs = resolveLimit("timeoutMs", context);
	const maxCost = resolveLimit("maxCost", context);
	return {
		budget: {
			maxTurns: maxTurns.value ?? DEFAULTS.defaultMaxTurns,
			timeoutMs: timeoutMs.value ?? DEFAULTS.defaultTimeoutMs,
			maxCost: maxCost.value,
			stallMs: context.config.settings.stallMs,
		},
		sources: { maxTurns: maxTurns.source, timeoutMs: timeoutMs.source, maxCost: maxCost.source },
	};
}

/** A call may lower the configured limit. With `callerRaisesBudget` it may also raise turns and time. */
function resolveLimit(limit: Limit, context: ResolveContext): Sourced<number | undefined> {
	const ceiling = getConfiguredLimit(limit, context);
	const requested = context.request[limit];
	if (requested === undefined || requested <= 0) return ceiling;
	const isCost = limit === "maxCost";
	const mayRaise = context.config.settings.callerRaisesBudget && !isCost;
	if (ceiling.value === undefined || requested <= ceiling.value || mayRaise)
		return { value: isCost ? requested : Math.ceil(requested), source: FROM_CALL };
	context.notes.push(`${limit} was clamped from ${requested} to ${ceiling.value}.`);
	return ceiling;
}

function getConfiguredLimit(limit: Limit, { config, role }: ResolveContext): Sourced<number | undefined> {
	const override = getRoleOverrides(config, role.name)[limit];
	if (override !== undefined) return { value: override, source: describeOverrideSource(config, role.name, limit) };
	const costLimit = role.scope === "project" ? config.settings.userMaxCost : undefined;
	const roleValue = clampMaxCost(role.content.fields, costLimit)[limit];
	if (roleValue !== undefined) return { value: roleValue, source: role.file ?? role.name };
	const key = LIMIT_SETTINGS[limit];
	const value = config.settings[key];
	const defaultValue = key === "defaultMaxCost" ? undefined : DEFAULTS[key];
	return { value, source: value === defaultValue ? "default" : describeSettingSource(config, key) };
}
