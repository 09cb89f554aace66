// Actions that edit roles and settings, shared by the inspector and the RPC menu.

import type { ConfigScope } from "../config/locations.ts";
import type { Role } from "../policy/roles.ts";
import type { Settings } from "../policy/settings.ts";
import { formatModelName, THINKING_LEVELS } from "../runs/plan.ts";
import type { SubagentService } from "../service/subagent-service.ts";
import type { Option, Prompts } from "./prompts.ts";
import { joinWithSeparator } from "./text.ts";

export interface EditContext {
	readonly service: SubagentService;
	readonly prompts: Prompts;
	readonly scope: ConfigScope;
}

/** Resolves to a confirmation message, or to undefined when the user cancels. */
export type EditAction = (context: EditContext) => Promise<string | undefined>;

type ValueOption = Option & { value?: unknown };
const CLEAR: ValueOption = { label: "clear override" };
const CUSTOM: ValueOption = { label: "custom value…" };

async function saveChoice({ service, scope }: EditContext, path: string[], choice: ValueOption | undefined) {
	if (!choice) return undefined;
	await service.config.saveSetting(scope, path, choice.value);
	return `${path.join(".")}: ${choice === CLEAR ? "cleared" : choice.label} (${scope})`;
}

function editChoice(title: string, path: string[], listOptions: (context: EditContext) => ValueOption[]): EditAction {
	return async (context) => {
		const choice = await context.prompts.pick(title, [...listOptions(context), CLEAR]);
		return saveChoice(context, path, choice);
	};
}

const INHERIT = { label: "same as parent", value: "inherit" };

const editModel = (title: string, path: string[]) =>
	editChoice(title, path, ({ service }) => [
		INHERIT,
		...service.config.listModels().map((model) => ({
			label: formatModelName(model),
			value: formatModelName(model),
			description: `$${model.cost.input} in · $${model.cost.output} out per M`,
		})),
		{ label: "cross-family", value: "cross-family", description: "another vendor than the parent's" },
	]);

const editThinking = (title: string, path: string[]) =>
	editChoice(title, path, () => [INHERIT, ...THINKING_LEVELS.map((level) => ({ label: level, value: level }))]);

const editFlag = (title: string, key: string) =>
	editChoice(title, [key], () => [
		{ label: "on", value: true },
		{ label: "off", value: false },
	]);

function editNumber(unit: string, path: string[], presets: number[], scale = 1): EditAction {
	return async (context) => {
		const createOption = (count: number): ValueOption => ({ label: `${count} ${unit}`, value: count * scale });
		const choice = await context.prompts.pick(`How many ${unit}?`, [...presets.map(createOption), CUSTOM, CLEAR]);
		if (choice !== CUSTOM) return saveChoice(context, path, choice);
		const input = await context.prompts.input(`How many ${unit}?`);
		if (input === undefined) return undefined;
		const count = Number(input.replace("$", ""));
		if (!(count > 0 && Number.isFinite(count))) throw new Error(`"${input}" is not a number above zero.`);
		return saveChoice(context, path, createOption(count));
	};
}

function editLimits(getPath: (key: string) => string[]): EditAction {
	return async (context) => {
		const limit = await context.prompts.pick("Which limit?", [
			{ label: "Turns", edit: editNumber("turns", getPath("maxTurns"), [25, 50, 100, 200]) },
			{ label: "Time", edit: editNumber("minutes", getPath("timeoutMs"), [5, 15, 40, 120], 60_000) },
			{ label: "Cost", edit: editNumber("dollars", getPath("maxCost"), [0.25, 1, 5, 20]) },
		]);
		return limit?.edit(context);
	};
}

async function editFile({ service, prompts, scope }: EditContext, name: string | undefined, template?: Role) {
	if (!name) return undefined;
	const { file, text } = service.config.draftRole(scope, name, template);
	const edited = await prompts.edit(file, text);
	if (edited === undefined) return undefined;
	const error = await service.config.saveRole(file, `${edited.trimEnd()}\n`);
	if (error) throw new Error(`Saved, but it will not run: ${error}`);
	return `Saved ${file}`;
}

export const createRole: EditAction = async (context) =>
	editFile(context, await context.prompts.input("Name of the new role"));

export function listRoleActions(role: Role): { key: string; label: string; edit: EditAction }[] {
	const getPath = (key: string) => ["agents", role.name, key];
	const copyRole: EditAction = async (context) =>
		editFile(context, await context.prompts.input("Name of the copy"), role);
	return [
		{ key: "enter", label: "model", edit: editModel(`Model for ${role.name}`, getPath("model")) },
		{ key: "t", label: "thinking", edit: editThinking(`Thinking for ${role.name}`, getPath("thinking")) },
		{ key: "l", label: "limits", edit: editLimits(getPath) },
		{ key: "e", label: "edit file", edit: (context) => editFile(context, role.name, role) },
		{ key: "c", label: "copy", edit: copyRole },
	];
}

export function buildSettingRows(settings: Settings): { label: string; description: string; edit: EditAction }[] {
	const formatInheritable = (value = "inherit") => (value === "inherit" ? INHERIT.label : value);
	const thinking = formatInheritable(settings.defaultThinking);
	const formatFlag = (isOn: boolean) => (isOn ? "on" : "off");
	const { defaultMaxTurns, defaultTimeoutMs, defaultMaxCost, sessionMaxCost, maxConcurrent, background } = settings;
	const getDefaultPath = (key: string) => [`default${key.charAt(0).toUpperCase()}${key.slice(1)}`];
	const limitSummary = joinWithSeparator(
		`${defaultMaxTurns} turns`,
		`${defaultTimeoutMs / 60_000} min`,
		defaultMaxCost !== undefined && `$${defaultMaxCost}`,
	);
	const createRow = (label: string, description: string, edit: EditAction) => ({ label, description, edit });
	return [
		createRow("Running at once", `${maxConcurrent}`, editNumber("agents", ["maxConcurrent"], [2, 4, 8, 16, 32])),
		createRow("Default model", formatInheritable(settings.defaultModel), editModel("Default model", ["defaultModel"])),
		createRow("Default thinking", thinking, editThinking("Default thinking", ["defaultThinking"])),
		createRow("Limit per agent", limitSummary, editLimits(getDefaultPath)),
		createRow(
			"Limit per session",
			sessionMaxCost === undefined ? "none" : `$${sessionMaxCost}`,
			editNumber("dollars", ["sessionMaxCost"], [1, 5, 20, 100]),
		),
		createRow("Background", formatFlag(background), editFlag("Run in the background by default", "background")),
		createRow("Widget", formatFlag(settings.widget), editFlag("Widget", "widget")),
	];
}
