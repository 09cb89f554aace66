import type { ChildEvent, ChildSession, RunControlApi } from "../child/protocol.ts";
import { raceWithAbort, withTimeout } from "../lib/async.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { PausableTimer } from "../lib/pausable-timer.ts";
import type { AnswerSchema } from "../policy/answer-schema.ts";
import { type BudgetWarning, evaluateBudget, formatTimeoutReason, getGracePeriodMs } from "../runs/budget.ts";
import { formatModelName, type ModelChoice } from "../runs/plan.ts";
import { isFailedReply, isHandedOff, type TerminationCause } from "../runs/run.ts";
import type { RunContext } from "../runs/supervisor.ts";
import { AnswerChecker } from "./answer-checker.ts";
import type { Checkpoint, Continuity } from "./continuity.ts";
import { Verifier } from "./verifier.ts";

const ABORT_TIMEOUT_MS = 1000;
const CLOSE_TIMEOUT_MS = 3000;
const LATE_STEER_PROMPT =
	"The message below came before your answer was passed on. Act on it, then give your whole final answer again.";
const STEER_AFTER_QUESTION_PROMPT =
	"The message below came before your question was passed on. Ask again if you still need to.";

/** Drives one child's conversation until its run has a termination cause: steers, budgets, fallbacks and questions. */
export class RunController {
	readonly api: RunControlApi = {
		emitEvent: (event) => this.#handleEvent(event),
		pollMessages: async () => this.#pollMessages(),
		selectFallbackModel: async (error) => this.#selectFallbackModel(error),
		submitAnswer: async (input) => this.#answers.submitAnswer(input),
		submitQuestion: async (question) => void this.#questions.push(question),
	};
	readonly #context: RunContext;
	readonly #answers: AnswerChecker;
	readonly #verifier: Verifier;
	readonly #continuity: Continuity;
	readonly #takeNotices: () => string[];
	readonly #deadlineTimer: PausableTimer;
	readonly #stallTimer: PausableTimer;
	readonly #remainingFallbacks: ModelChoice[];
	readonly #pendingWarnings: string[] = [];
	readonly #questions: string[];
	#warning: BudgetWarning;
	/** The fallback or escalation model in use. */
	#substituteModel: ModelChoice | undefined;
	#isStreaming = false;
	#isCompacting = false;
	#isWaiting = false;

	constructor(
		context: RunContext,
		schema?: AnswerSchema,
		takeNotices = (): string[] => [],
		continuity: Continuity = {},
	) {
		const saved = continuity.getCheckpoint?.();
		continuity.getCheckpoint = () => this.#getCheckpoint();
		this.#continuity = continuity;
		this.#warning = saved?.warning ?? { level: "none" };
		this.#substituteModel = saved?.model;
		this.#questions = [...(saved?.questions ?? [])];
		this.#answers = new AnswerChecker(context, schema, saved);
		this.#takeNotices = takeNotices;
		this.#verifier = new Verifier(context, (model) => this.#switchModel(model), saved?.verifier);
		const { budget, fallbacks } = context.run.plan;
		this.#context = context;
		this.#remainingFallbacks = [...(saved?.remainingFallbacks ?? fallbacks)];
		this.#deadlineTimer = new PausableTimer(
			budget.timeoutMs + getGracePeriodMs(budget),
			() => this.#close({ status: "paused", reason: formatTimeoutReason(budget) }),
			saved?.elapsedMs,
		);
		this.#stallTimer = new PausableTimer(budget.stallMs, () =>
			this.#fail(`the model stream was silent for ${budget.stallMs / 1000} s`),
		);
	}

	/** Opens the child, prompts it until the run is closing, and closes the child. The time budget covers `open`. */
	async runUntilClosed(open: () => Promise<ChildSession>, firstMessage: string): Promise<void> {
		const { signal } = this.#context;
		const unsubscribe = this.#context.onWaitingChange((isWaiting) => {
			this.#isWaiting = isWaiting;
			if (this.#context.run.activity.providerWait) this.#stallTimer.reset();
			this.#updateTimers();
		});
		this.#updateTimers();
		const opening = open();
		let child: ChildSession | undefined;
		try {
			child = await raceWithAbort(opening, signal);
			this.#context.dispatch({ type: "opened" });
			let prompt: string | undefined = firstMessage;
			if (child && this.#continuity.hasAnswered)
				prompt = await raceWithAbort(this.#closeOrGetNextPrompt(child), signal);
			while (child && prompt !== undefined && !signal.aborted) {
				await raceWithAbort(child.prompt([prompt, ...this.#consumeSteers()].join("\n\n").trim()), signal);
				prompt = signal.aborted ? undefined : await raceWithAbort(this.#closeOrGetNextPrompt(child), signal);
			}
		} catch (error) {
			this.#close({ status: "failed", reason: getErrorMessage(error), isStartupFailure: !child });
		}
		unsubscribe();
		this.#updateTimers();
		if (child) return this.#closeChild(child);
		// The run was stopped while the child was opening.
		opening.then((lateChild) => lateChild.close()).catch(() => {});
	}

	hasFallback(): boolean {
		return this.#remainingFallbacks.length > 0;
	}

	#getCheckpoint(): Checkpoint {
		return {
			elapsedMs: this.#deadlineTimer.elapsedMs,
			warning: this.#warning,
			model: this.#substituteModel,
			questions: [...this.#questions],
			remainingFallbacks: [...this.#remainingFallbacks],
			...this.#answers.getCheckpoint(),
			verifier: this.#verifier.getCheckpoint(),
		};
	}

	#handleEvent(event: ChildEvent): void {
		if (event.type !== "validationFailed" && event.type !== "usage") this.#stallTimer.reset();
		if (event.type === "validationFailed") this.#answers.countValidationFailure(event.reason);
		else if (event.type === "fatalError") this.#fail(event.reason);
		else if (event.type === "compactionProgress") this.#isCompacting = event.isStreaming;
		else if (event.type === "requestStarted") this.#isStreaming = true;
		else this.#context.dispatch(event);
		if (event.type === "reply") {
			this.#isStreaming = false;
			const model = isFailedReply(event.reply) ? undefined : this.#substituteModel;
			if (model) this.#context.dispatch({ type: "fallbackConfirmed", model });
		}
		this.#updateTimers();
	}

	#pollMessages(): { messages: string[]; shouldStop: boolean } {
		this.#continuity.onTurnBoundary?.();
		const hasAnswer = this.#answers.hasStructuredOutput() || this.#questions.length > 0;
		if (!hasAnswer) this.#checkBudget();
		// Pi continues after the answer or question tool when the same message called another tool.
		const shouldStop =
			this.#context.signal.aborted || (hasAnswer && this.#context.run.progress.pendingSteers.length === 0);
		const takeMessages = () => [...this.#consumeSteers(), ...this.#takeNotices(), ...this.#pendingWarnings.splice(0)];
		const messages = shouldStop || hasAnswer ? [] : takeMessages();
		return { messages, shouldStop };
	}

	#selectFallbackModel(error: string): ModelChoice | undefined {
		const model = this.#context.signal.aborted ? undefined : this.#remainingFallbacks.shift();
		if (!model) return undefined;
		const text = `${this.#context.run.progress.model} failed (${error}), so ${formatModelName(model)} went on.`;
		this.#context.dispatch({ type: "noteAdded", text });
		this.#switchModel(model);
		return model;
	}

	#switchModel(model: ModelChoice): void {
		this.#substituteModel = model;
		this.#context.dispatch({ type: "fallbackSelected", model });
	}

	/** Called when the child is idle. Closes the run, or returns the next prompt. */
	async #closeOrGetNextPrompt(child: ChildSession): Promise<string | undefined> {
		if (this.#questions.length > 0) return this.#closeWithQuestion();
		const failureReason = this.#answers.hasStructuredOutput()
			? undefined
			: getFailureReason(this.#context.run.activity.reply);
		if (failureReason) return this.#fail(failureReason);
		let correction = this.#answers.checkAnswer(this.#warning.level === "wrap-up");
		if (this.#warning.level === "wrap-up") return this.#close({ status: "paused", reason: this.#warning.reason });
		const isFinal = () => correction === undefined && this.#context.run.progress.pendingSteers.length === 0;
		const { verify } = this.#context.run.plan;
		if (verify && isFinal()) {
			const { prompt, failureReason } = await this.#verifier.verify(child, verify);
			if (failureReason) return this.#fail(failureReason);
			correction = prompt && [prompt, this.#answers.instruction].filter(Boolean).join("\n");
		}
		if (isFinal()) return this.#close({ status: "completed" });
		// A late steer may change the answer, so an earlier one no longer counts.
		this.#answers.discardAnswer();
		this.#checkBudget();
		return [correction ?? LATE_STEER_PROMPT, ...this.#takeNotices(), ...this.#pendingWarnings.splice(0)].join("\n\n");
	}

	/** A question outranks an answer in the same message. A pending steer may answer it, so the run then continues. */
	#closeWithQuestion(): string | undefined {
		const text = this.#questions.splice(0).join("\n\n");
		const warning = this.#warning;
		this.#answers.discardAnswer();
		if (warning.level !== "wrap-up" && this.#context.run.progress.pendingSteers.length > 0)
			return STEER_AFTER_QUESTION_PROMPT;
		this.#context.dispatch({ type: "questionAsked", text });
		return this.#close(
			warning.level === "wrap-up" ? { status: "paused", reason: warning.reason } : { status: "needs_input" },
		);
	}

	#checkBudget(): void {
		const { run, ancestors, sessionBudget } = this.#context;
		const decision = evaluateBudget(run, ancestors, this.#deadlineTimer.elapsedMs, this.#warning, sessionBudget);
		this.#warning = decision.warning;
		if (decision.pauseReason) this.#close({ status: "paused", reason: decision.pauseReason });
		if (decision.message) this.#pendingWarnings.push(decision.message);
	}

	#consumeSteers(): readonly string[] {
		const { pendingSteers } = this.#context.run.progress;
		if (pendingSteers.length > 0) this.#context.dispatch({ type: "steersConsumed" });
		return pendingSteers;
	}

	#updateTimers(): void {
		const isCounting = !this.#isWaiting && !this.#context.signal.aborted;
		this.#deadlineTimer.setRunning(isCounting);
		this.#stallTimer.setRunning(isCounting && (this.#isStreaming || this.#isCompacting));
	}

	#fail(reason: string): undefined {
		this.#close({ status: "failed", reason });
	}

	#close(cause: TerminationCause): undefined {
		this.#context.dispatch({ type: "closed", cause });
	}

	async #closeChild(child: ChildSession): Promise<void> {
		const addNote = (text: string) => (error: unknown) =>
			this.#context.dispatch({ type: "noteAdded", text: `${text}: ${getErrorMessage(error)}.` });
		const { run } = this.#context;
		// A hand-off leaves a dialog unanswered, so its hook never returns.
		const abortTimeoutMs = isHandedOff(run) && run.activity.pendingDialogTitle !== undefined ? 0 : ABORT_TIMEOUT_MS;
		await withTimeout(abortTimeoutMs, child.abort()).catch(addNote("A tool or hook did not stop and was left behind"));
		await withTimeout(CLOSE_TIMEOUT_MS, child.close()).catch(addNote("The child did not shut down cleanly"));
	}
}

function getFailureReason(reply: { stopReason: string; error?: string } | undefined): string | undefined {
	if (!reply) return "an extension handled the prompt in its `input` hook, so no model request was sent";
	if (reply.stopReason === "error") return reply.error ?? "the provider gave an error with no message";
	if (reply.stopReason === "aborted") return "an extension aborted it";
	return reply.stopReason === "length" ? "its answer was cut off at the model's output limit" : undefined;
}
