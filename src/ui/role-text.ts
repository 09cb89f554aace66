import { hasOwnExtensions, listOwnMcpServers } from "../policy/own-extensions.ts";
import { FROM_PARENT } from "../policy/request.ts";
import type { RoleView } from "../policy/resolve.ts";
import { type Config, describeOverrideSource, getRoleFields, getRoleOverrides, isEnabled } from "../policy/roles.ts";
import { describeAccess, formatModelName } from "../runs/plan.ts";
import { abbreviateModelName, formatTable, toSingleLine } from "./text.ts";

export function formatRoleCells({ role, resolution, error = "" }: RoleView, config: Config): string[] {
	if (!isEnabled(config, role)) return [role.name, "disabled"];
	if (!resolution) return [`✗ ${role.name}`, toSingleLine(error.replace(`${role.file}:`, "line "))];
	const { model, access } = resolution.plan;
	const isInherited = resolution.sources.model === FROM_PARENT;
	const origin = role.scope + (getRoleOverrides(config, role.name).model ? ", model set by you" : "");
	return [
		role.name,
		`${isInherited ? "same as parent" : abbreviateModelName(model.id)}:${model.thinking}`,
		describeAccess(access),
		origin,
	];
}

export function formatRoleTable(views: readonly RoleView[], config: Config): string {
	const rows = views.map((view) => [
		...formatRoleCells(view, config),
		...(view.resolution ? [toSingleLine(getRoleFields(config, view.role).description ?? "").slice(0, 60)] : []),
	]);
	return [...formatTable(rows), config.error, config.untrustedWarning].filter(Boolean).join("\n");
}

export function formatRoleDetails({ role, resolution, error }: RoleView, config: Config): string {
	if (!resolution) return `✗ ${role.name}: ${error}`;
	const { plan, sources } = resolution;
	const { access, budget, rolePrompt } = plan;
	const getSource = (key: keyof typeof role.content.fields, defaultSource = "default") => {
		if (getRoleOverrides(config, role.name)[key] !== undefined) return describeOverrideSource(config, role.name, key);
		return role.content.fields[key] === undefined ? defaultSource : (role.file ?? role.name);
	};
	const fields = getRoleFields(config, role);
	const getSettingSource = (isSet: boolean) => (isSet ? "settings" : "default");
	const formatList = (names: readonly string[] = []) => names.join(", ") || "none";
	const fallbacks = plan.fallbacks.map(formatModelName);
	const escalations = plan.escalationModels?.map(formatModelName) ?? fields.escalationModels ?? [];
	const globalExclusions = config.settings.excludeExtensions ?? [];
	const exclusionSources = [globalExclusions.length > 0 && "settings", getSource("excludeExtensions", "")];
	const rows: [string, unknown, string][] = [
		["model", formatModelName(plan.model), sources.model],
		["thinking", plan.model.thinking, sources.thinking],
		["fallbackModels", formatList(fallbacks), getSource("fallbackModels", getSettingSource(fallbacks.length > 0))],
		["tools", formatList(access.tools), getSource("tools", FROM_PARENT)],
		["disallowedTools", formatList(fields.disallowedTools), getSource("disallowedTools")],
		["readonly", fields.readonly ?? false, getSource("readonly")],
		["shell", access.shell, getSource("shell", "its tools")],
		["network", access.network, getSource("network")],
		["maxTurns", budget.maxTurns, sources.maxTurns],
		["timeoutMs", budget.timeoutMs, sources.timeoutMs],
		["maxCost", budget.maxCost ?? "none", sources.maxCost],
		["verify", toSingleLine(plan.verify ?? "none"), getSource("verify")],
		[
			"escalationModels",
			formatList(escalations),
			getSource("escalationModels", getSettingSource(escalations.length > 0)),
		],
		["promptMode", rolePrompt.mode, getSource("promptMode")],
		["contextFiles", rolePrompt.contextFiles, getSource("contextFiles")],
		["skills", rolePrompt.skills && (rolePrompt.skills.join(", ") || "on demand"), getSource("skills")],
		["background", plan.background, getSource("background", getSettingSource(plan.background))],
		["detach", plan.detach ?? false, getSource("detach", getSettingSource(plan.detach === true))],
		["worktree", plan.worktree, getSource("worktree", plan.machine && "its machine")],
		["machine", plan.machine ?? "none", getSource("machine")],
		["fork", plan.fork, getSource("fork")],
		[
			"process",
			plan.process,
			hasOwnExtensions(fields) ? "its own extensions" : getSource("process", getSettingSource(plan.process)),
		],
		[
			"excludeExtensions",
			formatList([...globalExclusions, ...(fields.excludeExtensions ?? [])]),
			exclusionSources.filter(Boolean).join(" and ") || "default",
		],
		["extraExtensions", formatList(fields.extraExtensions), getSource("extraExtensions")],
		["mcpServers", formatList(Object.keys(listOwnMcpServers(fields))), getSource("mcpServers")],
	];
	const heading = `${role.name} (${role.scope}): ${fields.description ?? ""}`;
	const lines = formatTable(rows.map(([key, value, source]) => [key, String(value), `from ${source}`]));
	return [heading, ...lines, ...plan.notes.map((note) => `! ${note}`)].join("\n");
}
