import { ExtensionEditorComponent, type KeybindingsManager, type Theme } from "@earendil-works/pi-coding-agent";
import { fuzzyFilter, Input, type TUI } from "@earendil-works/pi-tui";
import type { Option } from "../prompts.ts";
import { formatTable, justifyLine, toSingleLine } from "../text.ts";
import { createNavigationBindings, type KeyBinding, renderList, type Screen } from "./screen.ts";

/** A list that is filtered as the user types, with the best match selected. */
export function createPickerScreen<T extends Option>(
	title: string,
	options: readonly T[],
	theme: Theme,
	onSubmit: (option: T) => void,
): Screen {
	const search = Object.assign(new Input({ prompt: " search › " }), { focused: true });
	let matches = options;
	let selectedIndex = 0;
	return {
		renderTitle: () => toSingleLine(title),
		renderBody(width, height) {
			const renderItem = ({ label, description = "" }: T) =>
				justifyLine(toSingleLine(label), width >= 60 ? theme.fg("muted", description) : "", Math.min(width - 4, 100));
			return [
				...search.render(width),
				...(matches.length > 0 ? renderList(matches, selectedIndex, height - 1, theme, renderItem) : ["   No match."]),
			];
		},
		getBindings() {
			const selectedOption = matches[selectedIndex];
			return [
				...createNavigationBindings("choose", selectedIndex, matches.length, (index) => {
					selectedIndex = index;
				}),
				selectedOption && { key: "enter", hint: "enter select", run: () => onSubmit(selectedOption) },
			];
		},
		handleInput(data) {
			search.handleInput(data);
			matches = fuzzyFilter([...options], search.getValue(), ({ label }) => label);
			selectedIndex = 0;
		},
	};
}

export function createEditorScreen(
	title: string,
	text: string,
	tui: TUI,
	keys: KeybindingsManager,
	onSubmit: (text?: string) => void,
): Screen {
	const editor = new ExtensionEditorComponent(tui, keys, toSingleLine(title), text, onSubmit, () => onSubmit());
	editor.focused = true;
	return {
		isModal: true,
		renderTitle: () => "Edit role",
		renderBody: (width) => editor.render(width),
		getBindings: () => [],
		handleInput: (data) => editor.handleInput(data),
	};
}

export function createHelpScreen(keyBindings: readonly KeyBinding[]): Screen {
	const rows = keyBindings.flatMap(({ key, hint, help, confirmationLabel }) => {
		const [keys = key, ...words] = hint?.split(" ") ?? [];
		return hint || help ? [[` ${confirmationLabel ? `${key} ${key}` : keys}`, help ?? words.join(" ")]] : [];
	});
	return { renderTitle: () => "Keys", renderBody: () => formatTable(rows), getBindings: () => [] };
}
