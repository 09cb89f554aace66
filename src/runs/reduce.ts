import { truncateToLine } from "../lib/strings.ts";
import { selectReport } from "./final-text.ts";
import { formatModelName } from "./plan.ts";
import {
	type Activity,
	addRefreshes,
	addTokens,
	canMoveToBackground,
	countTokens,
	getTerminationCause,
	isFailedReply,
	isHandedOff,
	MAX_QUOTED_LENGTH,
	NO_ACTIVITY,
	type Progress,
	type Run,
	type RunEvent,
} from "./run.ts";

const MAX_RECENT_TOOLS = 5;
const EVENTS_AFTER_END: readonly RunEvent["type"][] = ["usage", "worktreeUpdated", "reviewDismissed", "resultClaimed"];

/**
 * queued → starting → running → closing → ended. The first termination cause wins.
 * Returns `run` itself for an event that does not apply, and the supervisor then notifies no listener.
 */
export function reduceRun(run: Run, event: RunEvent, now: number): Run {
	const { phase, progress } = run;
	const update = (changes: Partial<Progress>, activity: Partial<Activity> = {}): Run => ({
		...run,
		progress: { ...progress, ...changes },
		activity: { ...run.activity, ...activity },
	});
	if (phase.name === "ended" && !EVENTS_AFTER_END.includes(event.type)) return run;
	switch (event.type) {
		case "queued":
		case "resultClaimed":
			return { ...run };
		case "started":
			if (phase.name !== "queued") return run;
			return {
				...update({ startedAt: progress.startedAt ?? now }, { lastActivityAt: now }),
				phase: { name: "starting" },
			};
		case "opened":
			return phase.name === "starting" ? { ...run, phase: { name: "running" } } : run;
		case "closed":
			return getTerminationCause(run) ? run : { ...run, phase: { name: "closing", cause: event.cause } };
		case "ended":
			if (phase.name !== "closing") return run;
			return { ...update({ endedAt: now }), phase: { name: "ended", cause: phase.cause }, activity: NO_ACTIVITY };
		case "stream":
			return update({}, { partialText: run.activity.partialText + event.text, lastActivityAt: now });
		case "reply": {
			const { text, ...reply } = event.reply;
			const isEmpty = text.trim() === "";
			const turn = isFailedReply(event.reply)
				? {}
				: { model: reply.model, turns: progress.turns + 1, contextPercent: reply.contextPercent };
			// The child has continued since the check, so a pass no longer describes its files.
			const verification = progress.verification?.exitCode === 0 ? undefined : progress.verification;
			const reportText = isFailedReply(event.reply)
				? run.activity.reportText
				: selectReport(run.activity.reportText, text);
			const activity = { partialText: "", reportText, lastActivityAt: now, reply: { ...reply, isEmpty } };
			return update(
				{ ...turn, verification, lastAssistantText: isEmpty ? progress.lastAssistantText : text },
				activity,
			);
		}
		case "toolCalled": {
			const recentTools = [...progress.recentTools, event.description].slice(-MAX_RECENT_TOOLS);
			return update({ toolCalls: progress.toolCalls + 1, recentTools }, { lastActivityAt: now });
		}
		case "usage": {
			const { usage } = event.record;
			const refresh = { count: 1, cost: usage.cost.total };
			return update({
				cost: progress.cost + usage.cost.total,
				tokens: addTokens(progress.tokens, countTokens(usage)),
				...(event.isCacheRefresh && { cacheRefreshes: addRefreshes(progress.cacheRefreshes, refresh) }),
			});
		}
		case "providerWaitChanged": {
			const { providerWait: previous } = run.activity;
			if (!previous && !event.wait) return run;
			const waited = previous?.reason === "rateLimit" && {
				rateLimitWaitMs: (progress.rateLimitWaitMs ?? 0) + now - previous.since,
			};
			return update({ ...waited }, { providerWait: event.wait && { ...event.wait, since: now }, lastActivityAt: now });
		}
		case "descendantUsage":
			return update({ descendantsCost: progress.descendantsCost + event.cost });
		case "commandEnded":
			// Neither the verify command nor one that the end of the run killed is a failure of the child's.
			return run.activity.isVerifying || getTerminationCause(run) ? run : update({}, { commandFailure: event.failure });
		case "questionAsked":
			return update({ lastAssistantText: event.text }, { partialText: "" });
		case "steered": {
			const note = event.sender
				? [`${event.sender} sent it this message: ${truncateToLine(event.text, MAX_QUOTED_LENGTH)}`]
				: [];
			return update({ pendingSteers: [...progress.pendingSteers, event.text], notes: [...progress.notes, ...note] });
		}
		case "steersConsumed":
			return update({ pendingSteers: [] });
		case "dialogChanged":
			return update({}, { pendingDialogTitle: event.title, lastActivityAt: now });
		case "noteAdded":
			// What a hand-off cuts short is repeated by the next owner.
			return isHandedOff(run) ? run : update({ notes: [...progress.notes, event.text] });
		case "fallbackSelected":
			return update({ model: formatModelName(event.model), thinking: event.model.thinking });
		case "fallbackConfirmed":
			return progress.fallback === event.model ? run : update({ fallback: event.model });
		case "structuredOutputChanged":
			return update({ structuredOutput: event.value });
		case "answerFinalized":
			return update({ lastAssistantText: event.text, outputFile: event.outputFile });
		case "workspaceClosed":
			return update({ changes: event.changes, worktree: event.worktree });
		case "machineSelected":
			return progress.machine === event.name ? run : update({ machine: event.name });
		case "worktreeReady":
			return update({}, { isWorktreeReady: true });
		case "worktreeUpdated":
			return update({ worktree: event.worktree, changes: event.changes ?? progress.changes });
		case "movedToBackground":
			return canMoveToBackground(run) ? update({ background: true }) : run;
		case "detachedChanged":
			return update({ isDetached: event.isDetached });
		case "imported": {
			const { cause, activity } = event;
			return { ...run, progress: event.progress, activity, phase: cause ? { name: "closing", cause } : phase };
		}
		case "reviewDismissed":
			return update({ isReviewDismissed: true });
		case "verificationStarted":
			return update({}, { isVerifying: true, lastActivityAt: now });
		case "verificationEnded": {
			const attempts = (progress.verification?.attempts ?? 0) + 1;
			const verification = { command: event.command, exitCode: event.exitCode, attempts };
			return update({ verification }, { isVerifying: false, lastActivityAt: now });
		}
		case "triaged":
			return update({ triage: event.triage });
	}
}
