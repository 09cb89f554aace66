import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { RESULT_MESSAGE_TYPE, type ResultMessageDetails } from "../delivery/outbox.ts";
import { isNestedToolCall, type Run } from "../runs/run.ts";
import { applyJournalEntry, JOURNAL_TYPE, parseJournalEntry } from "../storage/journal.ts";
import { CardRenderer } from "../ui/cards.ts";

/** Registers the card renderers. They need no session, because Pi may render them before one starts. */
export function registerCards(pi: ExtensionAPI): CardRenderer {
	const cards = new CardRenderer();
	pi.registerToolRenderer((name, next) => cards.getToolRenderers(name) ?? next());
	pi.registerMessageRenderer<ResultMessageDetails>(RESULT_MESSAGE_TYPE, ({ details }, options, theme) =>
		cards.renderResults(details?.runs ?? [], options, theme),
	);

	// Pi draws no card for a call inside a script, so the run's last journal entry gets one.
	const scriptRuns = new Map<string, Run>();
	pi.registerEntryRenderer(JOURNAL_TYPE, (entry, options, theme) => {
		const event = parseJournalEntry(entry);
		if (!event || (event.event === "started" && !isNestedToolCall(event.run.toolCallId))) return undefined;
		const key = `${event.owner} ${event.key}`;
		applyJournalEntry(scriptRuns, key, event);
		const run = scriptRuns.get(key);
		return run && event.event === "ended" && !run.progress.background
			? cards.renderRun(run, options, theme)
			: undefined;
	});
	return cards;
}
