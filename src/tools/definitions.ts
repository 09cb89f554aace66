// Every word of these declarations and their parameters is paid for on each of the parent's requests.
import { Type } from "typebox";
import { normalizeControlArguments, normalizeSubagentArguments } from "../policy/arguments.ts";
import { CONTROL_PARAMETERS, SUBAGENT_PARAMETERS } from "../policy/parameters.ts";
import { RESULT_SCHEMA } from "../runs/result-schema.ts";

/** Permission hooks check each of a child's own calls, and `apply` and `discard` keep what they replace. */
const ANNOTATIONS = { readOnlyHint: false, destructiveHint: false, openWorldHint: false };

/** What the tools' declarations depend on. */
export interface ToolDeclarationOptions {
	readonly enabled: boolean;
	readonly callerPicksModel: boolean;
	readonly roleList: string;
	readonly machineNames?: readonly string[];
}

function selectParameters({ callerPicksModel, machineNames = [] }: ToolDeclarationOptions) {
	const { machine: _machine, model, thinking, ...common } = SUBAGENT_PARAMETERS.properties;
	const description = `Run its tools there, in a worktree: ${machineNames.join(", ")}. A * pattern picks the least busy`;
	return Type.Object({
		...common,
		...(callerPicksModel && { model, thinking }),
		...(machineNames.length > 0 && { machine: Type.Optional(Type.String({ description })) }),
	} as typeof common);
}

export function createSubagentTool(options: ToolDeclarationOptions) {
	const { enabled, roleList } = options;
	return {
		name: "subagent",
		label: "agent",
		description: `Hand a task to a child agent with its own context; only its answer returns. Calls in one message run in parallel. Roles:\n${roleList}`,
		promptSnippet: "Delegate a task to a child agent",
		annotations: ANNOTATIONS,
		promptGuidelines: [
			"Use subagent unasked for wide searches, independent parallel work and reviews; do quick or closely linked steps yourself",
			"A subagent sees none of this conversation: give its task the goal, paths, constraints and what to return",
			"For edits: worktree with verify, review with base, then apply",
			"Never poll or sleep for a background subagent; its result arrives by itself",
		],
		parameters: selectParameters(options),
		outputSchema: RESULT_SCHEMA,
		prepareArguments: normalizeSubagentArguments,
		exposure: enabled ? ("direct" as const) : ("hidden" as const),
	};
}

export function createControlTool({ enabled }: ToolDeclarationOptions) {
	return {
		name: "subagent_control",
		label: "agent control",
		description:
			"Manage children. status and wait cover all without id. steer sends message. diff, apply (all, or paths) or discard a worktree's changes.",
		promptSnippet: "Manage child agents",
		annotations: ANNOTATIONS,
		parameters: CONTROL_PARAMETERS,
		prepareArguments: normalizeControlArguments,
		exposure: enabled ? ("direct" as const) : ("hidden" as const),
	};
}
