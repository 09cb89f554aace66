import { GROUPINGS, type Grouping } from "../runs/history.ts";
import {
	addRefreshes,
	addTokens,
	type CacheRefreshes,
	NO_REFRESHES,
	NO_TOKENS,
	type TokenCounts,
} from "../runs/run.ts";
import { type RunSummary, readRunSummaries, type Usage } from "./run-summaries.ts";

export interface UsageTotals {
	runs: number;
	endings: Record<string, number>;
	triage: Record<string, number>;
	truncated: number;
	tokens: TokenCounts;
	cost: number;
	/** The share of prompt tokens that were read from a cache, from 0 to 1. */
	cacheHitRate: number;
	rateLimitWaitMs: number;
	cacheRefreshes: CacheRefreshes;
	parentCacheRefreshes: CacheRefreshes;
}

export interface UsageReport {
	sessions: number;
	damagedLines: number;
	/** Runs that one message or script started together. */
	fanOut: { batches: number; largest: number; mean: number };
	total: UsageTotals;
	roles: Record<string, UsageTotals>;
	/** By local date, oldest first. */
	days: Record<string, UsageTotals>;
	by: Grouping;
	groups: Record<string, UsageTotals>;
}

/** Aggregates the journals in the session `files`, one file at a time. `updateSummary` adds what a journal lacks. */
export async function buildUsageReport(
	files: ReadonlySet<string>,
	since: Date | undefined,
	by: Grouping,
	updateSummary: (summary: RunSummary) => RunSummary,
): Promise<UsageReport> {
	const groupings = new Map((["role", "day", by] as const).map((name) => [name, new Map<string, UsageTotals>()]));
	const total = createTotals();
	const batches = new Map<string, number>();
	let damagedLines = 0;
	for (const file of files) {
		const session = await readRunSummaries(file, since);
		damagedLines += session.damagedLines;
		for (const summary of session.summaries.map(updateSummary)) {
			addRun(total, summary);
			for (const [name, groups] of groupings) {
				addRun(groups.getOrInsertComputed(GROUPINGS[name](summary), createTotals), summary);
				if (name === "model") moveOtherModelsUsage(groups, summary);
			}
			batches.set(summary.batch, (batches.get(summary.batch) ?? 0) + 1);
		}
	}
	const largest = [...batches.values()].reduce((a, b) => Math.max(a, b), 0);
	const fanOut = { batches: batches.size, largest, mean: total.runs / (batches.size || 1) };
	const getGroups = (name: Grouping) =>
		Object.fromEntries([...(groupings.get(name) ?? [])].sort(([a], [b]) => a.localeCompare(b)));
	const [roles, days, groups] = [getGroups("role"), getGroups("day"), getGroups(by)];
	return { sessions: files.size, damagedLines, fanOut, total, roles, days, by, groups };
}

function createTotals(): UsageTotals {
	return {
		runs: 0,
		endings: {},
		triage: {},
		truncated: 0,
		tokens: NO_TOKENS,
		cost: 0,
		...{ cacheHitRate: 0, rateLimitWaitMs: 0, cacheRefreshes: NO_REFRESHES, parentCacheRefreshes: NO_REFRESHES },
	};
}

function addRun(totals: UsageTotals, summary: RunSummary): void {
	const { status, triage, truncated, providerTotals } = summary;
	totals.runs++;
	totals.endings[status] = (totals.endings[status] ?? 0) + 1;
	if (triage) totals.triage[triage] = (totals.triage[triage] ?? 0) + 1;
	totals.truncated += Number(truncated);
	addUsage(totals, summary);
	totals.rateLimitWaitMs += providerTotals.rateLimitWaitMs ?? 0;
	totals.cacheRefreshes = addRefreshes(totals.cacheRefreshes, providerTotals.cacheRefreshes);
	totals.parentCacheRefreshes = addRefreshes(totals.parentCacheRefreshes, providerTotals.parentCacheRefreshes);
}

function addUsage(totals: UsageTotals, { cost, tokens }: Usage): void {
	// Subtracting a run's whole cost can leave a negative rounding error.
	totals.cost = Math.max(totals.cost + cost, 0);
	totals.tokens = addTokens(totals.tokens, tokens);
	const { input, cacheRead, cacheWrite } = totals.tokens;
	totals.cacheHitRate = cacheRead / (input + cacheRead + cacheWrite || 1);
}

/** A run counts under the model that answered last, but each other model gets the cost and tokens that it used. */
function moveOtherModelsUsage(groups: Map<string, UsageTotals>, { model: lastModel, usageByModel }: RunSummary): void {
	for (const [model, usage] of usageByModel) {
		if (model === lastModel) continue;
		addUsage(groups.getOrInsertComputed(model, createTotals), usage);
		addUsage(groups.getOrInsertComputed(lastModel, createTotals), negateUsage(usage));
	}
}

function negateUsage({ cost, tokens: { input, output, cacheRead, cacheWrite, total } }: Usage): Usage {
	const tokens = { input: -input, output: -output, cacheRead: -cacheRead, cacheWrite: -cacheWrite, total: -total };
	return { cost: -cost, tokens };
}
