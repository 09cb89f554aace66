import type { ChildSession } from "../child/protocol.ts";
import { formatModelName, type ModelChoice } from "../runs/plan.ts";
import type { RunContext } from "../runs/supervisor.ts";
import { formatCommandFailure } from "../runs/verification.ts";
import type { Checkpoint } from "./continuity.ts";

const ATTEMPTS_PER_MODEL = 3;
/** Short enough that a result's cause is not truncated, which would drop the end. */
const MAX_REASON_OUTPUT_LENGTH = 2400;

/** Both are absent if the command passed. */
export interface VerificationOutcome {
	/** Tells the child to repair its work. */
	readonly prompt?: string;
	/** No attempt is left. */
	readonly failureReason?: string;
}

/** Runs a plan's `verify` command after each answer, and escalates to the next model after three failures. */
export class Verifier {
	readonly #context: RunContext;
	readonly #remainingModels: ModelChoice[];
	readonly #onEscalation: (model: ModelChoice) => void;
	#failureCount: number;

	constructor(context: RunContext, onEscalation: (model: ModelChoice) => void, saved?: Checkpoint["verifier"]) {
		this.#failureCount = saved?.failureCount ?? 0;
		this.#context = context;
		this.#remainingModels = [...(saved?.remainingModels ?? context.run.plan.escalationModels ?? [])];
		this.#onEscalation = onEscalation;
	}

	getCheckpoint(): Checkpoint["verifier"] {
		return { failureCount: this.#failureCount, remainingModels: [...this.#remainingModels] };
	}

	async verify(child: ChildSession, command: string): Promise<VerificationOutcome> {
		const { dispatch, signal } = this.#context;
		dispatch({ type: "verificationStarted" });
		const result = await child.runCommand(command);
		// The exit code of a killed command says nothing about the work.
		if (signal.aborted) return {};
		dispatch({ type: "verificationEnded", command, exitCode: result.exitCode });
		if (result.exitCode === 0) return {};
		const isBlocked = result.exitCode === undefined;
		if (!isBlocked && (++this.#failureCount % ATTEMPTS_PER_MODEL > 0 || (await this.#escalate(child)))) {
			const advice = "Fix the cause without weakening the check, then give your whole final answer again.";
			return { prompt: `Verification failed. ${formatCommandFailure(command, result)}\n\n${advice}` };
		}
		return { failureReason: `the verify command ${formatCommandFailure(command, result, MAX_REASON_OUTPUT_LENGTH)}` };
	}

	async #escalate(child: ChildSession): Promise<boolean> {
		const { run, dispatch } = this.#context;
		for (let model = this.#remainingModels.shift(); model; model = this.#remainingModels.shift()) {
			const name = formatModelName(model);
			const isSelected = await child.setModel(model);
			const text = isSelected
				? `${run.progress.model} failed verification ${ATTEMPTS_PER_MODEL} times, so ${name} continued.`
				: `The escalation model ${name} could not be selected.`;
			dispatch({ type: "noteAdded", text });
			if (!isSelected) continue;
			this.#onEscalation(model);
			return true;
		}
		return false;
	}
}
