import { basename } from "node:path";
import { Input } from "@earendil-works/pi-tui";
import { formatLocalTime, type HistoryEntry, matchesQuery } from "../../runs/history.ts";
import { getStateLabel, renderStateIcon } from "../states.ts";
import {
	abbreviateModelName,
	formatCost,
	joinWithSeparator,
	justifyLine,
	toSingleLine,
	truncateStyledLine,
} from "../text.ts";
import {
	createNavigationBindings,
	createScrollBindings,
	renderList,
	type Screen,
	type ScreenContext,
} from "./screen.ts";
import { TranscriptView } from "./transcript.ts";

export interface HistoryFilter {
	readonly since?: Date;
	readonly query?: string;
}

const MIN_TASK_WIDTH = 24;
/** In display order. The lowest `priority` is dropped first when the terminal is narrow. */
const COLUMNS: { width: number; priority: number; format(entry: HistoryEntry): string }[] = [
	{ width: 11, priority: 4, format: ({ status, detached }) => (detached ? "detached" : status) },
	{ width: 16, priority: 3, format: ({ date }) => formatLocalTime(date) },
	{ width: 14, priority: 1, format: ({ project }) => basename(project) },
	{ width: 15, priority: 2, format: ({ role }) => role },
	{ width: 12, priority: 0, format: ({ model }) => abbreviateModelName(model) },
];

/** The runs of all saved sessions, filtered as the user types. They are read when the tab is first shown. */
export function createHistoryTab(context: ScreenContext, { since, query = "" }: HistoryFilter = {}): Screen {
	const { service, theme } = context;
	const search = Object.assign(new Input({ prompt: " search › " }), { focused: true });
	if (query) search.handleInput(toSingleLine(query));
	let entries: HistoryEntry[] | undefined;
	let matches: HistoryEntry[] = [];
	let loading: Promise<void> | undefined;
	let selectedIndex = 0;
	let pageSize = 1;

	const applyQuery = () => {
		matches = entries?.filter((entry) => matchesQuery(entry, search.getValue())) ?? [];
		selectedIndex = 0;
	};
	const loadEntries = async () => {
		entries = await service.listHistory(since);
		applyQuery();
	};
	const selectIndex = (index: number) => {
		selectedIndex = Math.max(Math.min(index, matches.length - 1), 0);
	};
	const renderEntry = (entry: HistoryEntry, width: number) => {
		const getWidthFrom = (priority: number) =>
			COLUMNS.reduce((sum, column) => sum + (column.priority >= priority ? column.width + 2 : 0), 0);
		const cells = COLUMNS.filter(({ priority }) => getWidthFrom(priority) + MIN_TASK_WIDTH + 8 <= width).map((column) =>
			theme.fg("muted", truncateStyledLine(toSingleLine(column.format(entry)), column.width, true)),
		);
		const left = `${renderStateIcon(entry.status, theme, 0)} ${[...cells, toSingleLine(entry.task)].join("  ")}`;
		return justifyLine(left, theme.fg("muted", formatCost(entry.cost)), width);
	};

	return {
		renderStatus() {
			const cost = matches.reduce((sum, entry) => sum + entry.cost, 0);
			const count = `${matches.length} of ${entries?.length} runs`;
			return entries ? theme.fg("muted", joinWithSeparator(count, formatCost(cost))) : "";
		},
		renderBody(width, height) {
			if (!loading) {
				loading = loadEntries();
				context.runAction(() => loading);
			}
			pageSize = Math.max(height - 1, 1);
			const list = renderList(matches, selectedIndex, pageSize, theme, (entry) => renderEntry(entry, width - 3));
			const emptyText = entries ? "   No runs found." : "   Reading the saved sessions…";
			return [...search.render(width), ...(list.length > 0 ? list : [emptyText])];
		},
		getBindings() {
			const entry = matches[selectedIndex];
			return [
				entry && { key: "enter", hint: "enter transcript", run: () => context.push(createRunScreen(context, entry)) },
				...createNavigationBindings("run", selectedIndex, matches.length, selectIndex),
				...createScrollBindings((pageCount) => selectIndex(selectedIndex + pageCount * pageSize)),
			];
		},
		handleInput(data) {
			const previousQuery = search.getValue();
			search.handleInput(data);
			if (search.getValue() !== previousQuery) applyQuery();
		},
	};
}

function createRunScreen(context: ScreenContext, entry: HistoryEntry): Screen {
	const { theme } = context;
	const transcript = new TranscriptView(context, entry.transcript, entry.project);
	let isExpanded = false;
	return {
		renderTitle: () => toSingleLine(joinWithSeparator(entry.id, getStateLabel(entry.status), entry.role, entry.model)),
		renderStatus: () => theme.fg("muted", joinWithSeparator(formatLocalTime(entry.date), formatCost(entry.cost))),
		renderBody(width, height) {
			const header = Object.entries({ Task: entry.task, Project: entry.project, File: entry.transcript }).map(
				([label, text]) => ` ${theme.fg("muted", `${label}:`)} ${toSingleLine(text)}`,
			);
			const lines = transcript.render("", width, Math.max(height - header.length, 0), isExpanded);
			return [...header, ...(lines.length > 0 ? lines : ["", " The transcript is empty or has been deleted."])];
		},
		getBindings: () => [
			...createScrollBindings((pageCount) => transcript.scrollPages(pageCount)),
			{ key: "ctrl+o", hint: "ctrl+o expand", run: () => (isExpanded = !isExpanded) },
		],
	};
}
