import { getErrorMessage } from "../lib/errors.ts";
import type { AnswerSchema } from "../policy/answer-schema.ts";
import type { RunContext } from "../runs/supervisor.ts";
import type { Checkpoint } from "./continuity.ts";

const MAX_VALIDATION_FAILURES = 3;
const MISSING_ANSWER_PROMPT = "You stopped without an answer. Give your final answer now, as text.";

type AnswerCheckpoint = Pick<Checkpoint, "hasRequestedMissingAnswer" | "validationFailureCount">;

/** Checks that a child has answered, in the run's schema if it has one. Fails the run when no attempt is left. */
export class AnswerChecker {
	readonly #context: RunContext;
	readonly #schema: AnswerSchema | undefined;
	#hasRequestedMissingAnswer: boolean;
	#validationFailureCount: number;

	constructor(context: RunContext, schema: AnswerSchema | undefined, saved?: AnswerCheckpoint) {
		this.#context = context;
		this.#schema = schema;
		this.#hasRequestedMissingAnswer = saved?.hasRequestedMissingAnswer ?? false;
		this.#validationFailureCount = saved?.validationFailureCount ?? 0;
	}

	get instruction(): string | undefined {
		return this.#schema?.instruction;
	}

	getCheckpoint(): AnswerCheckpoint {
		return {
			hasRequestedMissingAnswer: this.#hasRequestedMissingAnswer,
			validationFailureCount: this.#validationFailureCount,
		};
	}

	hasStructuredOutput(): boolean {
		return this.#context.run.progress.structuredOutput !== undefined;
	}

	/** Takes the input of the answer tool, or throws its validation error. */
	submitAnswer(input: unknown): void {
		this.#setStructuredOutput(this.#schema?.fromCall(input));
	}

	discardAnswer(): void {
		this.#setStructuredOutput(undefined);
	}

	/** Returns the prompt that requests a correction, unless the answer is valid. A last turn cannot fail the run. */
	checkAnswer(isLastTurn: boolean): string | undefined {
		const { progress, activity } = this.#context.run;
		// Text beside a tool call that ended the turn is not an answer.
		const isMissing = activity.reply?.isEmpty || activity.reply?.stopReason === "toolUse";
		if (!this.#schema) {
			if (isMissing && !isLastTurn) this.#countMissingAnswer();
			return isMissing ? MISSING_ANSWER_PROMPT : undefined;
		}
		if (this.hasStructuredOutput()) return undefined;
		try {
			this.#setStructuredOutput(this.#schema.fromText(isMissing ? "" : progress.lastAssistantText));
			return undefined;
		} catch (error) {
			if (!isLastTurn) this.countValidationFailure(getErrorMessage(error));
			return `${getErrorMessage(error)}\n${this.#schema.instruction}`;
		}
	}

	countValidationFailure(reason: string): void {
		if (++this.#validationFailureCount < MAX_VALIDATION_FAILURES) return;
		this.#fail(`its answer missed the schema ${MAX_VALIDATION_FAILURES} times. ${reason}`);
	}

	#countMissingAnswer(): void {
		if (this.#hasRequestedMissingAnswer) this.#fail("it ended without an answer, and again when asked for one");
		this.#hasRequestedMissingAnswer = true;
	}

	#setStructuredOutput(value: unknown): void {
		this.#context.dispatch({ type: "structuredOutputChanged", value });
	}

	#fail(reason: string): void {
		this.#context.dispatch({ type: "closed", cause: { status: "failed", reason } });
	}
}
