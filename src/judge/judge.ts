import type { ClassifierAnswer, ClassifierContext } from "@earendil-works/pi-ai";
import type { ModelRegistry } from "@earendil-works/pi-coding-agent";
import { withTimeout } from "../lib/async.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { canEdit, type Plan } from "../runs/plan.ts";
import type { Progress, Run, UsageRecord } from "../runs/run.ts";

/** The minimum probability at which each answer takes effect. */
const THRESHOLDS = { needsContext: 0.85, openDesign: 0.85, vagueGoal: 0.7, outOfScope: 0.7 };
const CLASSIFY_TIMEOUT_MS = 3000;
const MAX_TASK_LENGTH = 16_000;
const MAX_FILES = 200;

const createBooleanQuestion = (instructions: string, yes: string, no: string) =>
	({ type: "bool", instructions, criteria: { true: yes, false: no } }) as const;

const QUESTIONS = {
	needsContext: createBooleanQuestion(
		"The worker sees only this task and the repository. Does the task rely on a conversation that it cannot see?",
		"It points at something unstated, such as 'the bug we discussed'",
		"It stands alone",
	),
	openDesign: createBooleanQuestion(
		"Must the worker make a significant design choice that the task leaves open before it can edit?",
		"Several quite different changes would all satisfy the task",
		"The change to make is settled",
	),
	vagueGoal: createBooleanQuestion(
		"Is it unclear when this task is done?",
		"No end state can be told from it",
		"The goal is clear",
	),
	outOfScope: createBooleanQuestion(
		"Were files changed that the task gave no reason to change?",
		"Some changes are unrelated to the task",
		"Every change serves the task",
	),
	triage: {
		type: "choice",
		instructions: "How far does the answer fulfil the task?",
		criteria: {
			answered: "It does all that was asked",
			partial: "It does some of it",
			blocked: "It says that it could not proceed",
			off_task: "It does something else",
		},
	},
} as const;

type Question = keyof typeof QUESTIONS;
type Answers = Partial<Record<Question, ClassifierAnswer>>;

export interface Judge {
	/** `provider/id` of a decision model. */
	readonly spec: string;
	readonly registry: ModelRegistry;
	recordUsage(usage: UsageRecord): void;
	addNote(text: string): void;
}

export async function findJudge(registry: ModelRegistry, spec: string) {
	const [provider = "", ...id] = spec.split("/");
	const classifiers = await registry.getAvailableOfType("classifier", provider);
	const model = classifiers.find((classifier) => classifier.id === id.join("/"));
	if (!model) throw new Error(`${spec} is not an available decision model`);
	return model;
}

/** Fails open: on any error it adds a note and returns no answers. */
async function askJudge(judge: Judge, state: ClassifierContext["state"], names: Question[]): Promise<Answers> {
	const classify = async () => {
		const model = await findJudge(judge.registry, judge.spec);
		const questions = Object.fromEntries(names.map((name) => [name, QUESTIONS[name]]));
		const signal = AbortSignal.timeout(CLASSIFY_TIMEOUT_MS);
		const result = await judge.registry.classify(model, { state, questions }, { signal });
		if (result.usage) judge.recordUsage({ provider: model.provider, model: model.id, usage: result.usage });
		if (result.stopReason !== "stop") throw new Error(result.errorMessage);
		return result.answers;
	};
	return withTimeout(CLASSIFY_TIMEOUT_MS, classify()).catch((error) => {
		judge.addNote(`The judge was skipped: ${getErrorMessage(error).slice(0, 200)}.`);
		return {};
	});
}

function meetsThreshold(answers: Answers, name: keyof typeof THRESHOLDS): boolean {
	const answer = answers[name];
	return answer?.type === "bool" && answer.probability >= THRESHOLDS[name] && answer.probability <= 1;
}

/** Classifies the task. Returns a reason to reject it, a hint to append to it, or neither. */
export async function runPreflight(judge: Judge, plan: Plan): Promise<{ rejectionReason?: string; hint?: string }> {
	const names: Question[] = ["vagueGoal"];
	if (!plan.fork) names.push("needsContext");
	if (canEdit(plan.access.tools)) names.push("openDesign");
	const answers = await askJudge(judge, { task: plan.task.slice(0, MAX_TASK_LENGTH) }, names);
	if (meetsThreshold(answers, "needsContext"))
		return { rejectionReason: "it seems to need context that the child cannot see" };
	if (meetsThreshold(answers, "openDesign"))
		return { rejectionReason: "it seems to leave a design choice to a child that edits" };
	const hint = "The goal above is open-ended. Say first how you read it, and stop when that is done.";
	return meetsThreshold(answers, "vagueGoal") ? { hint } : {};
}

/** Classifies a completed answer, and adds a note if the edits exceed the task's scope. */
export async function triageResult(judge: Judge, { plan, progress }: Run): Promise<Progress["triage"]> {
	const changedFiles = progress.changes?.files.slice(0, MAX_FILES).map((file) => ({ ...file })) ?? [];
	const state = { task: plan.task.slice(0, MAX_TASK_LENGTH), answer: progress.lastAssistantText, changedFiles };
	const answers = await askJudge(judge, state, changedFiles.length > 0 ? ["triage", "outOfScope"] : ["triage"]);
	if (meetsThreshold(answers, "outOfScope"))
		judge.addNote("Scope: some edits seem to go beyond the task. Check the changes.");
	const { triage } = answers;
	if (triage?.type !== "choice" || !Object.hasOwn(QUESTIONS.triage.criteria, triage.choice)) return undefined;
	const probability = triage.probabilities[triage.choice] ?? triage.confidence;
	return probability >= 0 && probability <= 1 ? { label: triage.choice, probability } : undefined;
}
