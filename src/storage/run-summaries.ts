import type { SessionEntry, SessionHeader } from "@earendil-works/pi-coding-agent";
import { readFileLines } from "../lib/json-lines.ts";
import type { HistoryEntry } from "../runs/history.ts";
import { formatModelName } from "../runs/plan.ts";
import { addRefreshes, addTokens, type CacheRefreshes, countTokens, NO_TOKENS } from "../runs/run.ts";
import { parseJournalEntry } from "./journal.ts";
import { getUsageRunKey } from "./journal-writer.ts";

const [OPENING_BRACE, CLOSING_BRACE] = [123, 125];

export type Usage = Pick<HistoryEntry, "cost" | "tokens">;

/** A history entry with its whole task, and the fields that only the report needs. */
export interface RunSummary extends Omit<HistoryEntry, "status" | "parentSessionFile"> {
	/** "unfinished" if the journal has no `ended` record. */
	readonly status: HistoryEntry["status"] | "unfinished";
	readonly key: string;
	/** Equal for the runs that one message or script started together. */
	readonly batch: string;
	readonly triage?: string;
	readonly truncated: boolean;
	/** What the session has been billed so far, by `provider/id`. */
	readonly usageByModel: Map<string, Usage>;
	readonly providerTotals: {
		rateLimitWaitMs?: number;
		cacheRefreshes?: CacheRefreshes;
		/** Those of the parent's own cache while this was its latest unfinished run. They are not in `cost`. */
		parentCacheRefreshes?: CacheRefreshes;
	};
}

/** Folds the journal of one saved session, a line at a time. An unreadable file counts as one damaged line. */
export async function readRunSummaries(file: string, since?: Date) {
	const summaries = new Map<string, RunSummary>();
	let header: SessionHeader | undefined;
	let replyCount = 0;
	let damagedLines = 0;
	const readFile = async () => {
		for await (const bytes of readFileLines(file)) {
			try {
				if (bytes[0] !== OPENING_BRACE || !bytes.subarray(-2).includes(CLOSING_BRACE))
					throw new Error("incomplete line");
				// Messages make up most of a session and only their position matters, so they are not parsed.
				const head = bytes.toString("latin1", 0, 200);
				if (head.startsWith('{"type":"message"')) {
					if (head.includes('"role":"assistant"')) replyCount++;
					continue;
				}
				const entry = JSON.parse(bytes.toString());
				if (header) applyEntry(summaries, entry, { header, replyCount });
				else header = entry;
			} catch {
				damagedLines++;
			}
		}
	};
	await readFile().catch(() => damagedLines++);
	const isInRange = ({ date }: RunSummary) => !since || new Date(date) >= since;
	return { summaries: [...summaries.values()].filter(isInRange), damagedLines };
}

function addUsage(a: Usage, b: Usage = { cost: 0, tokens: NO_TOKENS }): Usage {
	return { cost: a.cost + b.cost, tokens: addTokens(a.tokens, b.tokens) };
}

function applyEntry(
	summaries: Map<string, RunSummary>,
	entry: SessionEntry,
	{ header, replyCount }: { header: SessionHeader; replyCount: number },
): void {
	const billedRun = summaries.get(getUsageRunKey(entry) ?? "");
	if (billedRun && entry.type === "usage") {
		const usage = { cost: entry.usage.cost.total, tokens: countTokens(entry.usage) };
		const model = `${entry.provider}/${entry.model}`;
		billedRun.usageByModel.set(model, addUsage(usage, billedRun.usageByModel.get(model)));
		Object.assign(billedRun, addUsage(usage, billedRun));
	}
	if (entry.type === "usage" && entry.kind === "cache_warm") {
		const totals = [...summaries.values()].findLast(({ status }) => status === "unfinished")?.providerTotals;
		const refresh = { count: 1, cost: entry.usage.cost.total };
		if (totals) totals.parentCacheRefreshes = addRefreshes(totals.parentCacheRefreshes, refresh);
	}
	const record = parseJournalEntry(entry);
	if (!record || record.owner !== header.id) return;
	const summary = summaries.get(record.key);
	if (record.event === "started") {
		const { key, id, plan, parent, sessionId, sessionFile } = record.run;
		summaries.set(key, {
			...{ date: new Date(entry.timestamp).toISOString(), project: String(header.cwd), id },
			...{ role: String(plan.agent), task: String(plan.task), model: formatModelName(plan.model) },
			...{ status: "unfinished", cost: 0, tokens: NO_TOKENS, transcript: sessionFile, sessionId },
			...{ key, batch: `${header.id} ${replyCount} ${parent}`, truncated: false },
			usageByModel: new Map(),
			providerTotals: {},
		});
	} else if (summary && record.event === "ended") {
		const { triage, outputFile, tokens, cost = summary.cost, model = summary.model } = record.progress;
		const { rateLimitWaitMs, cacheRefreshes } = record.progress;
		const { status } = record.cause;
		Object.assign(summary.providerTotals, { rateLimitWaitMs, cacheRefreshes });
		Object.assign(summary, { status, model, triage: triage?.label, truncated: Boolean(outputFile), tokens, cost });
	}
}
