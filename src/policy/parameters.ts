// The parameters of both tools. They stay flat and fully typed, so that every provider accepts them.
import { type Static, Type } from "typebox";

const defineText = (description?: string) => Type.Optional(Type.String(description ? { description } : {}));
const defineFlag = (description: string) => Type.Optional(Type.Boolean({ description }));

export const SUBAGENT_PARAMETERS = Type.Object({
	task: Type.String(),
	agent: defineText("Role. Omit for a plain child"),
	name: defineText("Short label, becomes the id"),
	background: defineFlag("Return now; the result arrives as a message"),
	resume: defineText("Id of an ended child to continue or answer"),
	tools: Type.Optional(Type.Array(Type.String(), { description: "Limit it to these tools" })),
	systemPrompt: defineText(),
	cwd: defineText(),
	maxTurns: Type.Optional(Type.Number()),
	timeoutMs: Type.Optional(Type.Number()),
	worktree: defineFlag("Edit a private copy, apply later. Use for parallel or risky edits"),
	base: defineText("Id of a child whose unapplied work to start on"),
	verify: defineText("Shell command that must pass; failures go back to the child"),
	machine: defineText(),
	fork: defineFlag("Start from this conversation"),
	schema: defineText("JSON Schema for the answer"),
	model: defineText("Omit unless the user names one"),
	thinking: defineText("off, low, medium, high or max. Usually omit"),
});

export const CONTROL_PARAMETERS = Type.Object({
	action: Type.Enum(["status", "wait", "steer", "stop", "diff", "apply", "discard"], { type: "string" }),
	id: defineText(),
	message: defineText(),
	paths: Type.Optional(Type.Array(Type.String())),
	force: Type.Optional(Type.Boolean()),
});

interface UnknownParameters {
	/** The names of the parameters that normalization dropped. */
	unknownParameters?: string[];
}

/** The role keys that restrict are accepted, but not declared. */
interface Restrictions {
	readonly?: boolean;
	disallowedTools?: string[];
	maxCost?: number;
	shell?: "read-only" | "full";
	network?: boolean;
}

export type SubagentRequest = Static<typeof SUBAGENT_PARAMETERS> & Restrictions & UnknownParameters;
export type ControlRequest = Static<typeof CONTROL_PARAMETERS> & UnknownParameters;
