// Rebuilds a run from its directory and its transcript, for the process that continues it.
import { existsSync, readFileSync } from "node:fs";
import type { AgentMessage } from "@earendil-works/pi-agent-core";
import type { SessionEntry } from "@earendil-works/pi-coding-agent";
import type { Continuity } from "../runner/continuity.ts";
import type { RunSpec } from "../runner/run-spec.ts";
import { WRAP_UP_MESSAGE } from "../runs/budget.ts";
import { describeCall } from "../runs/result-text.ts";
import { createRun, type Run, type RunDescriptor } from "../runs/run.ts";
import { filterUnreadSteers, readTranscriptOrEmpty } from "../storage/transcripts.ts";
import type { RunDirectory } from "./run-directory.ts";
import type { RunLog } from "./run-log.ts";

const MOVED_MESSAGE =
	"Your session has moved to another process, which ended any process that you left running. Continue your task.";

export interface Continuation {
	/** Queued, with the progress so far. */
	readonly run: Run;
	readonly continuity: Continuity;
	/** Adapts the run's original input. */
	updateSpec(spec: RunSpec): RunSpec;
}

export function loadContinuation(descriptor: RunDescriptor, directory: RunDirectory, log: RunLog): Continuation {
	const { state } = log;
	const { startedAt = Number.POSITIVE_INFINITY, structuredOutput } = state?.progress ?? {};
	const transcript = readTranscriptOrEmpty(descriptor.sessionFile);
	const entries = transcript.filter(({ timestamp }) => Date.parse(timestamp) >= startedAt);
	const messages = entries.flatMap((entry) => (entry.type === "message" ? [entry.message] : []));
	const last = messages.at(-1);
	const { reply, reportText, commandFailure } = state?.activity ?? {};
	const checkpoint = state?.checkpoint && {
		...state.checkpoint,
		elapsedMs: state.checkpoint.elapsedMs + (state.isCounting ? log.unloggedMs : 0),
	};
	const run = createRun(descriptor, { ...state?.progress, pendingSteers: listUnreadSteers(log, transcript) });
	const wrapUp = checkpoint?.warning.level === "wrap-up" ? [WRAP_UP_MESSAGE] : [];
	const prompt = [MOVED_MESSAGE, ...describeUnfinishedCalls(messages, log), ...wrapUp].join("\n\n");
	return {
		run: { ...run, activity: { ...run.activity, reply, reportText, commandFailure } },
		continuity: {
			isContinued: true,
			getCheckpoint: () => checkpoint,
			hasAnswered:
				structuredOutput !== undefined ||
				Boolean(checkpoint?.questions.length) ||
				(last?.role === "assistant" && last.stopReason === "stop"),
			listOverlapped: () => state?.overlapped ?? [],
			savedBaseline: existsSync(directory.baselineFile) ? readFileSync(directory.baselineFile) : undefined,
		},
		updateSpec: (spec) => ({
			...spec,
			...(messages.some(({ role }) => role === "user") && { firstMessage: prompt, images: [] }),
			child: { ...spec.child, plan: { ...spec.child.plan, model: checkpoint?.model ?? spec.child.plan.model } },
			worktree: spec.worktree && { ...spec.worktree, isNew: false },
		}),
	};
}

/** The steers that are pending, or were consumed but never reached the transcript. */
export function listUnreadSteers({ records }: RunLog, transcript: readonly SessionEntry[]): string[] {
	let pending: readonly string[] = [];
	let consumed: { text: string; time: number }[] = [];
	for (const { time, state } of records) {
		if (!state) continue;
		if (state.isFirstOfOwner) consumed = [];
		// A child consumes all pending steers at once.
		else if (state.progress.pendingSteers.length === 0) consumed.push(...pending.map((text) => ({ text, time })));
		pending = state.progress.pendingSteers;
	}
	return [...filterUnreadSteers(consumed, transcript), ...pending];
}

/** Describes the calls of the last reply that have no result, or whose result is the error that a hand-off caused. */
function describeUnfinishedCalls(messages: readonly AgentMessage[], { records }: RunLog): string[] {
	const replies = messages.filter((message) => message.role === "assistant");
	const reply = replies.findLast(({ stopReason }) => stopReason !== "aborted" && stopReason !== "error");
	if (!reply) return [];
	const laterMessages = messages.slice(messages.indexOf(reply));
	// A later prompt has already reported them.
	if (laterMessages.some(({ role }) => role === "user")) return [];
	const handOff = records.find(
		({ time, state }) => time >= reply.timestamp && state?.cause && state.cause.handOff !== "reattach",
	);
	const finishedIds = laterMessages.flatMap((message) =>
		message.role === "toolResult" && !(message.isError && handOff && message.timestamp >= handOff.time)
			? message.toolCallId
			: [],
	);
	const calls = reply.content.flatMap((part) =>
		part.type === "toolCall" && !finishedIds.includes(part.id) ? `- ${describeCall(part.name, part.arguments)}` : [],
	);
	const heading =
		handOff?.state?.activity?.pendingDialogTitle === undefined
			? "These calls were cut off by the move and may have run in part. Check their effects before you repeat them:"
			: "These calls were cut off while they waited for the user, who has not refused them. Repeat them:";
	return calls.length > 0 ? [[heading, ...calls].join("\n")] : [];
}
