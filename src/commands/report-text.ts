import type { UsageReport, UsageTotals } from "../storage/usage-report.ts";
import { formatCompactNumber, formatCost, formatTable, toSingleLine } from "../ui/text.ts";

const MAX_CHART_DAYS = 14;
const BAR_WIDTH = 30;
const PARTIAL_BLOCKS = ["", ..."▏▎▍▌▋▊▉"];

export function formatUsageReport({ sessions, damagedLines, fanOut, total, days, by, groups }: UsageReport): string {
	const formatCounts = (byName: Record<string, number>) =>
		Object.entries(byName)
			.map(([name, count]) => `${count} ${name}`)
			.join(", ") || "-";
	const formatRow = ([name, { runs, cost, tokens, truncated, endings, triage, cacheHitRate }]: [
		string,
		UsageTotals,
	]) => [
		...[toSingleLine(name), `${runs}`, `$${cost.toFixed(4)}`, formatCompactNumber(tokens.total), `${truncated}`],
		...[formatCounts(endings), formatCounts(triage), `${Math.round(cacheHitRate * 100)}%`],
	];
	const rows = Object.entries(groups).sort(([, a], [, b]) => (by === "day" ? 0 : b.cost - a.cost));
	return [
		...formatTable([
			[by, "runs", "cost", "tokens", "truncated", "endings", "triage", "cache hit rate"],
			...rows.map(formatRow),
			formatRow(["total", total]),
		]),
		...formatCostChart(Object.entries(days).slice(by === "day" ? 0 : -MAX_CHART_DAYS)),
		formatProviderTotals(total),
		`Sessions: ${sessions}. Fan-out: ${fanOut.mean.toFixed(1)} on average, ${fanOut.largest} at most. Damaged lines skipped: ${damagedLines}.`,
	].join("\n");
}

function formatProviderTotals({ rateLimitWaitMs, cacheRefreshes, parentCacheRefreshes }: UsageTotals): string {
	const [own, parent] = [cacheRefreshes, parentCacheRefreshes].map(
		({ count, cost }) => `${count} ($${cost.toFixed(4)})`,
	);
	return `Rate limit waits: ${Math.ceil(rateLimitWaitMs / 1000)} s. Cache refreshes: ${own} by children, ${parent} by waiting parents.`;
}

function formatCostChart(days: readonly [string, UsageTotals][]): string[] {
	const maxCost = Math.max(0, ...days.map(([, { cost }]) => cost));
	if (maxCost === 0) return [];
	const formatBar = (cost: number) => {
		const eighths = Math.ceil((cost / maxCost) * BAR_WIDTH * 8);
		return "█".repeat(Math.floor(eighths / 8)) + PARTIAL_BLOCKS[eighths % 8];
	};
	return [
		"",
		"Cost by day",
		...formatTable(days.map(([day, { cost }]) => [day, formatBar(cost), formatCost(cost)])),
		"",
	];
}
