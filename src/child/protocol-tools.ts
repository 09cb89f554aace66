import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { Type } from "typebox";
import type { AnswerTool } from "../policy/answer-tool.ts";
import { QUESTION_TOOL } from "../runs/plan.ts";
import { ANSWER_TOOL, type ChildSpec } from "./child-spec.ts";
import type { ParentApi } from "./protocol.ts";

/** One object for all children, because Pi compiles a validator for each. */
const QUESTION_PARAMETERS = Type.Object({
	question: Type.String({ description: "Must stand alone: say what you found, and the choices" }),
});

/** Gives the child the tools with which it ends its run. */
export function registerProtocolTools(pi: ExtensionAPI, spec: ChildSpec, parent: ParentApi): void {
	if (spec.declaredTools.includes(QUESTION_TOOL)) registerQuestionTool(pi, parent);
	if (spec.answerTool) registerAnswerTool(pi, spec.answerTool, parent);
}

function registerQuestionTool(pi: ExtensionAPI, parent: ParentApi): void {
	pi.registerTool({
		name: QUESTION_TOOL,
		label: "ask parent",
		description:
			"Ask whoever gave you the task for a fact or decision that you need and cannot find yourself. You stop until the answer comes.",
		parameters: QUESTION_PARAMETERS,
		exposure: "model-only",
		async execute(_toolCallId, { question }) {
			if (question.trim() === "") throw new Error("`question` is empty.");
			await parent.submitQuestion(question);
			return {
				content: [{ type: "text", text: "The reply follows as a message." }],
				details: undefined,
				terminate: true,
			};
		},
	});
}

function registerAnswerTool(
	pi: ExtensionAPI,
	{ parameters, isWrapped, isStrict }: AnswerTool,
	parent: ParentApi,
): void {
	// Pi coerces arguments before `execute` sees them: a null would arrive as 0 or "null".
	const rawArguments = new Map<string, unknown>();
	pi.on("tool_execution_start", ({ toolName, toolCallId, args }) => {
		if (toolName === ANSWER_TOOL) rawArguments.set(toolCallId, args);
	});
	pi.on("tool_execution_end", ({ toolName, isError, result }) => {
		if (toolName === ANSWER_TOOL && isError)
			parent.emitEvent({ type: "validationFailed", reason: result.content[0]?.text.slice(0, 2000) });
	});
	pi.registerTool({
		name: ANSWER_TOOL,
		label: "final answer",
		description: "Give your final answer. Call it once, alone, when the work is done.",
		parameters,
		constrainedSampling: isStrict && { type: "json_schema", strict: "prefer" },
		// A model may leave the wrapper out.
		prepareArguments: (input) => (isWrapped && !("value" in Object(input)) ? { value: input } : input) as object,
		exposure: "model-only",
		async execute(toolCallId) {
			await parent.submitAnswer(rawArguments.get(toolCallId));
			return { content: [{ type: "text", text: "Accepted." }], details: undefined, terminate: true };
		},
	});
}
