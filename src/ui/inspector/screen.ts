import type { Theme } from "@earendil-works/pi-coding-agent";
import { type KeyId, matchesKey, type TUI } from "@earendil-works/pi-tui";
import type { SubagentService } from "../../service/subagent-service.ts";
import type { Prompts } from "../prompts.ts";
import { truncateStyledLine } from "../text.ts";

export const MIN_SPLIT_WIDTH = 90;
/** The width of the left pane in a split view. */
export const LIST_WIDTH = 34;

export interface KeyBinding {
	readonly key: string;
	/** Shown in the footer. A binding that has only `help` appears only on the help screen. */
	readonly hint?: string;
	readonly help?: string;
	/** If set, the key must be pressed twice, and the first press shows this label. */
	readonly confirmationLabel?: string;
	run(): unknown;
}

export type OptionalBinding = KeyBinding | false | undefined;

/** One page of the inspector. */
export interface Screen {
	/** Shown in place of the tabs. */
	renderTitle?(): string;
	renderStatus?(): string;
	renderBody(width: number, height: number): readonly string[];
	/** Returns the bindings that apply in the current state. */
	getBindings(): OptionalBinding[];
	/** Receives every key that matches no binding. */
	handleInput?(data: string): void;
	/** If true, the screen receives every key, including Escape. */
	readonly isModal?: boolean;
}

/** The inspector's API for its screens. */
export interface ScreenContext {
	readonly service: SubagentService;
	readonly tui: TUI;
	readonly theme: Theme;
	readonly prompts: Prompts;
	push(screen: Screen, onBack?: () => void): void;
	/** Removes `screen` from the stack, if it is still on top. */
	pop(screen: Screen): void;
	close(): void;
	/** Runs an action, shows the text that it returns or throws, and redraws. */
	runAction(action: () => unknown): void;
}

export function isKey(data: string, key: string): boolean {
	return data === key || matchesKey(data, (/^[A-Z]$/.test(key) ? `shift+${key.toLowerCase()}` : key) as KeyId);
}

/** Binds the up and down keys to `select`, wrapping around at both ends. */
export function createNavigationBindings(
	itemName: string,
	index: number,
	count: number,
	select: (index: number) => void,
): KeyBinding[] {
	if (count < 2) return [];
	return [
		{ key: "up", hint: `↑↓ ${itemName}`, run: () => select((index + count - 1) % count) },
		{ key: "down", run: () => select((index + 1) % count) },
	];
}

/** Binds Page Up and Page Down to `scroll`. */
export function createScrollBindings(scroll: (pageCount: number) => void): KeyBinding[] {
	return [
		{ key: "pageUp", hint: "pgup/pgdn scroll", run: () => scroll(-1) },
		{ key: "pageDown", run: () => scroll(1) },
	];
}

/** Renders at most `height` items, scrolled so that the selected item is visible and marked. */
export function renderList<T>(
	items: readonly T[],
	selectedIndex: number,
	height: number,
	theme: Theme,
	renderItem: (item: T) => string,
): string[] {
	const first = Math.max(0, Math.min(selectedIndex - (height >> 1), items.length - height));
	return items
		.slice(first, first + height)
		.map((item, index) => ` ${first + index === selectedIndex ? theme.fg("accent", "›") : " "} ${renderItem(item)}`);
}

export function renderSplitPane(left: string[], right: string[], height: number, theme: Theme): string[] {
	const border = theme.fg("borderMuted", "│");
	const renderRow = (row: number) =>
		`${truncateStyledLine(left[row] ?? "", LIST_WIDTH, true)} ${border}${right[row] ?? ""}`;
	return Array.from({ length: height }, (_, row) => renderRow(row));
}
