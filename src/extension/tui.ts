import { writeSync } from "node:fs";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { isKeyRelease, type KeyId, matchesKey } from "@earendil-works/pi-tui";
import { createRoleCompletion } from "../commands/role-mention.ts";
import { createLazyImport } from "../lib/async.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { formatTruncatedList } from "../runs/changes-text.ts";
import { canDetach, canMoveToBackground, getStatus, isHandedOff, type Run } from "../runs/run.ts";
import type { SubagentService } from "../service/subagent-service.ts";
import { getJournalRecord } from "../storage/journal.ts";
import type { CardRenderer } from "../ui/cards.ts";
import type { LastSelection } from "../ui/inspector/agents-tab.ts";
import type { HistoryFilter } from "../ui/inspector/history-tab.ts";
import { Widget } from "../ui/widget.ts";

const importInspectorModule = createLazyImport(() => import("../ui/inspector/open.ts"));
const DETACH_CHOICE = "Detach them and leave";

/** Mounts the widget and the keys in Pi's terminal UI. */
export function mountTui(
	{ pi, ctx }: { pi: ExtensionAPI; ctx: ExtensionContext },
	service: SubagentService,
	cards: CardRenderer,
) {
	const unmountController = new AbortController();
	let { settings } = service.config.getConfig();
	const getKeys = () => settings.keys;
	const widget = new Widget(ctx.ui, service, {
		getSettings: () => settings,
		getRecentlyEndedKeys: () => getRecentlyEndedKeys(ctx.sessionManager),
	});
	cards.source = { service, getKeys };
	ctx.ui.addAutocompleteProvider((current) => createRoleCompletion(service, ctx.cwd, current));
	const refresh = () => {
		settings = service.config.getConfig().settings;
		widget.refresh();
	};
	pi.on("agent_start", refresh);
	pi.on("session_tree", refresh);
	pi.on("message_end", ({ message }) => void (message.role === "user" && setImmediate(() => widget.refresh())));

	pi.on("session_before_switch", () => confirmSessionSwitch(ctx, service));
	pi.on("session_before_fork", () => confirmSessionSwitch(ctx, service));

	const openScreens = new Set<"dialog" | "inspector">();
	let lastSelection: LastSelection | undefined;
	pi.on("ui_prompt_start", () => void openScreens.add("dialog"));
	pi.on("ui_prompt_end", () => void openScreens.delete("dialog"));
	// Dialogs wait for the inspector, so that a key meant for it can never answer a permission hook.
	const openInspector = async (historyFilter?: HistoryFilter) => {
		const options = { historyFilter, lastSelection, signal: unmountController.signal, onSaved: refresh, getKeys };
		const open = async () => (await importInspectorModule()).openInspector(ctx.ui, service, options);
		openScreens.add("inspector");
		lastSelection = await service.runWithoutDialogs(open).finally(() => openScreens.delete("inspector"));
	};
	const unsubscribeFromInput = ctx.ui.onTerminalInput((data) => {
		if (isKeyRelease(data) || openScreens.size > 0) return undefined;
		if (matchesKey(data, settings.keys.open as KeyId)) {
			openInspector().catch((error) => ctx.ui.notify(getErrorMessage(error), "error"));
			return { consume: true };
		}
		if (!matchesKey(data, settings.keys.background as KeyId)) return undefined;
		const foregroundRuns = service.listActiveRuns().filter(canMoveToBackground);
		for (const { id } of foregroundRuns) service.moveToBackground(id);
		return { consume: foregroundRuns.length > 0 };
	});
	const unmount = () => {
		unsubscribeFromInput();
		widget.dispose();
		unmountController.abort();
	};
	const reportInterruptionsAtExit = () => {
		const keys = service.listActiveRuns().flatMap(({ key, parent }) => (parent ? [] : key));
		const isSaved = ctx.sessionManager.getSessionFile() !== undefined;
		// After a signal, the TUI still owns the screen during `session_shutdown`.
		process.once("exit", () => {
			const runs = keys.map(service.getRun).filter((run) => getStatus(run) === "interrupted");
			const advice = isSaved
				? "To continue, resume this session and run /subagent resume all"
				: "This session was not saved, so it cannot be resumed.";
			writeExitNotice(
				runs.filter((run) => !isHandedOff(run)),
				"interrupted",
				advice,
			);
			writeExitNotice(runs.filter(isHandedOff), "detached", "The work continues. Resume this session for the results.");
		});
	};
	return { openInspector, reportInterruptionsAtExit, unmount };
}

/** Asks unless every active run is detached. */
async function confirmSessionSwitch({ ui, sessionManager }: ExtensionContext, service: SubagentService) {
	const listAttachedRuns = () => service.listActiveRuns().filter(({ progress }) => !progress.isDetached);
	const ids = listAttachedRuns().map(({ id }) => id);
	if (ids.length === 0) return undefined;
	const isSaved = sessionManager.getSessionFile() !== undefined;
	const message = `${ids.slice(0, 10).join(", ")} will be interrupted.${isSaved ? " They can be continued when you return." : ""}`;
	const choices = ["Yes", "No", ...(isSaved && listAttachedRuns().some(canDetach) ? [DETACH_CHOICE] : [])];
	const choice = await ui.select(`Leave while agents are running?\n${message}`, choices);
	if (choice !== DETACH_CHOICE) return { cancel: choice !== "Yes" };
	try {
		await Promise.all(
			listAttachedRuns()
				.filter(canDetach)
				.map(({ id }) => service.detachChild(id)),
		);
		return undefined;
	} catch (error) {
		ui.notify(getErrorMessage(error), "error");
		return { cancel: true };
	}
}

function writeExitNotice(runs: readonly Run[], state: string, advice: string): void {
	if (runs.length === 0) return;
	const ids = runs.map(({ id }) => id);
	const subject = ids.length === 1 ? "1 agent was" : `${ids.length} agents were`;
	try {
		writeSync(process.stdout.fd, `${subject} ${state}: ${formatTruncatedList(ids, ", ")}. ${advice}\n`);
	} catch {
		// The terminal has been closed.
	}
}

/** Derived from the branch, so that rows come back after a reload and follow `/tree`. */
function getRecentlyEndedKeys(session: ExtensionContext["sessionManager"]): Set<string> {
	const keys = new Set<string>();
	let promptCount = 0;
	for (let entry = session.getLeafEntry(); entry && promptCount < 2; entry = session.getEntry(entry.parentId ?? "")) {
		if (entry.type === "message" && entry.message.role === "user") promptCount++;
		const record = getJournalRecord(entry);
		if (record?.event === "ended") keys.add(record.key);
	}
	return keys;
}
