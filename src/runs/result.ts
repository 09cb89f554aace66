import { truncateToLine } from "../lib/strings.ts";
import { formatModelName } from "./plan.ts";
import type { RunResult } from "./result-schema.ts";
import { getStatus, getTerminationCause, isActive, type Run } from "./run.ts";

export function getDurationMs({ progress: { startedAt, endedAt } }: Run, now: number): number {
	return startedAt === undefined ? 0 : (endedAt ?? now) - startedAt;
}

export function createRunResult(run: Run, now: number): RunResult {
	const { id, sessionId, sessionFile, plan, progress } = run;
	const { model, thinking, cost, turns, toolCalls, tokens, outputFile, changes, triage } = progress;
	const hasEnded = !isActive(run);
	const plannedModel = formatModelName(plan.model);
	return {
		...{ id, agent: plan.agent, status: getStatus(run), text: hasEnded ? progress.lastAssistantText : "" },
		...{ model, thinking, cost, turns, toolCalls, tokens, sessionId, sessionFile, outputFile, changes, triage },
		data: hasEnded ? progress.structuredOutput : undefined,
		requestedModel: plan.requestedModel ?? (plannedModel === model ? undefined : plannedModel),
		verification: progress.verification,
		requestedThinking: plan.requestedThinking,
		durationMs: getDurationMs(run, now),
		errorMessage: hasEnded ? getTerminationCause(run)?.reason : undefined,
		notes: collectNotes(run),
	};
}

function collectNotes(run: Run): string[] {
	const { notes, pendingSteers, descendantsCost, rateLimitWaitMs = 0, cacheRefreshes } = run.progress;
	return [
		...notes,
		...(isActive(run) ? [] : pendingSteers.map((text) => `This steer was never read: ${truncateToLine(text, 500)}`)),
		...(rateLimitWaitMs > 0 ? [`It waited ${Math.ceil(rateLimitWaitMs / 1000)} s for the provider's rate limit.`] : []),
		...(cacheRefreshes
			? [`Cache refreshes: ${cacheRefreshes.count}, $${cacheRefreshes.cost.toFixed(4)} of its cost.`]
			: []),
		...(descendantsCost > 0 ? [`Its descendants spent another $${descendantsCost.toFixed(4)}.`] : []),
	];
}
