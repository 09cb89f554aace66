import { SubagentError } from "../runs/errors.ts";
import { formatModelName, type ModelChoice, THINKING_LEVELS, type Thinking } from "../runs/plan.ts";
import { parseThinkingLevel } from "./model-specs.ts";
import { FROM_CALL, type ResolveContext } from "./request.ts";
import { describeOverrideSource, describeSettingSource, getRoleOverrides } from "./roles.ts";
import type { RoleFields } from "./settings.ts";

/** The model and thinking level requested by one source, such as the call or the role file. */
export interface ModelPreference {
	readonly source: string;
	readonly model?: string;
	/** Tried in order if `model` is not available or not allowed. */
	readonly modelAlternatives?: readonly string[];
	readonly thinking?: Thinking | "inherit";
	readonly inRoleFile?: boolean;
}

/** Lists the sources of a model, highest precedence first. A resumed child has `retained` in place of its role's. */
export function collectModelPreferences(context: ResolveContext, retained: ModelChoice | undefined): ModelPreference[] {
	const { request, config, role, notes } = context;
	const { callerPicksModel, defaultModel, defaultThinking } = config.settings;
	const call: ModelPreference[] = [];
	if (callerPicksModel)
		call.push({ source: FROM_CALL, model: request.model, thinking: parseThinkingParameter(request.thinking) });
	else if (request.model || request.thinking)
		notes.push("`model` and `thinking` are ignored: callerPicksModel is off.");
	if (retained)
		return [...call, { source: "its last run", model: formatModelName(retained), thinking: retained.thinking }];
	const overrides = getRoleOverrides(config, role.name);
	const selectModelFields = ({ model, modelAlternatives }: RoleFields) => ({ model, modelAlternatives });
	const { fields } = role.content;
	return [
		...call,
		{ thinking: overrides.thinking, source: describeOverrideSource(config, role.name, "thinking") },
		{ ...selectModelFields(overrides), source: describeOverrideSource(config, role.name, "model") },
		{ ...selectModelFields(fields), thinking: fields.thinking, source: role.file ?? role.name, inRoleFile: true },
		{ thinking: defaultThinking, source: describeSettingSource(config, "defaultThinking") },
		{ model: defaultModel, source: describeSettingSource(config, "defaultModel") },
	];
}

function parseThinkingParameter(value: string | undefined): ModelPreference["thinking"] {
	if (value === undefined || value === "inherit") return value;
	const level = parseThinkingLevel(value);
	if (level) return level;
	const message = `Unknown thinking level "${value}". Use one of: ${THINKING_LEVELS.join(", ")}.`;
	throw new SubagentError("INVALID_ARGUMENT", message);
}
