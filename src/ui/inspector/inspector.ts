import type { KeybindingsManager, Theme } from "@earendil-works/pi-coding-agent";
import { type Component, Input, type TUI, visibleWidth, wrapTextWithAnsi } from "@earendil-works/pi-tui";
import { getErrorMessage } from "../../lib/errors.ts";
import { stripControlCharacters } from "../../lib/strings.ts";
import type { Settings } from "../../policy/settings.ts";
import type { SubagentService } from "../../service/subagent-service.ts";
import type { Prompts } from "../prompts.ts";
import { justifyLine, truncateStyledLine } from "../text.ts";
import { AgentsTab, type LastSelection } from "./agents-tab.ts";
import { createConfigTabs } from "./config-tabs.ts";
import { createHistoryTab, type HistoryFilter } from "./history-tab.ts";
import { createEditorScreen, createHelpScreen, createPickerScreen } from "./prompt-screens.ts";
import { isKey, type KeyBinding, type OptionalBinding, type Screen, type ScreenContext } from "./screen.ts";

const TABS = ["Agents", "Roles", "Settings", "History"];
const MESSAGE_LINES = 3;

export interface InspectorOptions {
	readonly lastSelection?: LastSelection;
	/** Opens the History tab with this filter. */
	readonly historyFilter?: HistoryFilter;
	getKeys(): Settings["keys"];
	onSaved(): void;
}

interface InspectorDependencies {
	readonly service: SubagentService;
	readonly tui: TUI;
	readonly theme: Theme;
	readonly keybindings: KeybindingsManager;
	done(lastSelection: LastSelection): void;
}

/** The frame around every screen: tabs, screen stack, footer and key dispatch. */
export class Inspector implements Component, ScreenContext {
	readonly service: SubagentService;
	readonly tui: TUI;
	readonly theme: Theme;
	readonly prompts: Prompts;
	readonly capturesViewportInput = true;
	readonly close: () => void;
	readonly #options: InspectorOptions;
	readonly #agentsTab: AgentsTab;
	readonly #tabs: Screen[];
	readonly #stack: { screen: Screen; onBack?: () => void }[] = [];
	#tabIndex = 0;
	#input: Input | undefined;
	#message = "";
	#unconfirmedKey: string | undefined;
	#focused = false;

	constructor({ service, tui, theme, keybindings, done }: InspectorDependencies, options: InspectorOptions) {
		this.service = service;
		this.tui = tui;
		this.theme = theme;
		this.#options = options;
		const showPrompt = <T>(createScreen: (submit: (value: T | undefined) => void) => Screen) =>
			new Promise<T | undefined>((resolve) => {
				const submit = (value: T | undefined) => {
					resolve(value);
					this.#goBack();
				};
				this.push(createScreen(submit), () => resolve(undefined));
			});
		this.prompts = {
			pick: (title, choices) => showPrompt((submit) => createPickerScreen(title, choices, theme, submit)),
			edit: (title, text) => showPrompt((submit) => createEditorScreen(title, text, tui, keybindings, submit)),
			input: (title) => this.#readLine(title),
		};
		this.#agentsTab = new AgentsTab(this, options.lastSelection);
		this.#tabs = [
			this.#agentsTab,
			...createConfigTabs(this, options.onSaved),
			createHistoryTab(this, options.historyFilter),
		];
		if (options.historyFilter) this.#tabIndex = TABS.indexOf("History");
		this.close = () => done({ id: this.#agentsTab.selectedId, closedAt: Date.now() });
	}

	get focused(): boolean {
		return this.#focused;
	}

	/** Closes on losing focus: a parent dialog takes focus but renders below the overlay, and could be answered unseen. */
	set focused(isFocused: boolean) {
		if (this.#focused && !isFocused) queueMicrotask(() => this.#focused || this.close());
		this.#focused = isFocused;
	}

	push(screen: Screen, onBack?: () => void): void {
		this.#stack.push({ screen, onBack });
		this.tui.requestRender();
	}

	pop(screen: Screen): void {
		if (this.#getActiveScreen() === screen) this.#goBack();
	}

	#goBack(): void {
		const popped = this.#stack.pop();
		if (popped) popped.onBack?.();
		else this.close();
	}

	runAction(action: () => unknown): void {
		const showMessage = (text: string) => {
			this.#message = text;
			this.tui.requestRender();
		};
		Promise.try(action).then(
			(text) =>
				showMessage(typeof text === "string" ? this.theme.fg("success", stripControlCharacters(text)) : this.#message),
			(error) => showMessage(this.theme.fg("error", stripControlCharacters(getErrorMessage(error)))),
		);
	}

	invalidate(): void {
		this.#agentsTab.invalidate();
	}

	handleInput(data: string): void {
		const screen = this.#getActiveScreen();
		const unconfirmedKey = this.#unconfirmedKey;
		const binding = this.#getBindings().find(({ key }) => isKey(data, key));
		this.#message = "";
		this.#unconfirmedKey = undefined;
		if (this.#input) this.#input.handleInput(data);
		else if (!binding) screen.handleInput?.(data);
		else if (binding.confirmationLabel && unconfirmedKey !== binding.key) {
			this.#unconfirmedKey = binding.key;
			this.#message = this.theme.fg("warning", `${binding.key} again to ${binding.confirmationLabel}`);
		} else this.runAction(binding.run);
		this.tui.requestRender();
	}

	render(width: number): string[] {
		const { theme } = this;
		const screen = this.#getActiveScreen();
		const tabs = TABS.map((name, index) =>
			index === this.#tabIndex ? theme.fg("accent", `[${name}]`) : theme.fg("muted", name),
		);
		const heading = screen.renderTitle?.() ?? (width < 36 ? tabs[this.#tabIndex] : tabs.join("  "));
		const status = screen.renderStatus?.() ?? "";
		const header = justifyLine(` ${heading}`, visibleWidth(heading + status) + 3 <= width ? status : "", width);
		const footer = this.#renderFooter(width);
		const height = Math.max(this.tui.terminal.rows - 3 - footer.length, 1);
		const lines = screen.renderBody(width, height);
		const rule = theme.fg("borderMuted", "─".repeat(width));
		const padded = Array.from({ length: height }, (_, row) => lines[row] ?? "");
		return [header, rule, ...padded, rule, ...footer].map((line) => truncateStyledLine(line, width, true));
	}

	#renderFooter(width: number): string[] {
		const { theme, service } = this;
		const dialogNotice = "A question waits for your approval: close this to answer.";
		const notice = this.#message || (service.hasPendingDialog() ? theme.fg("warning", dialogNotice) : "");
		const noticeLines = notice ? wrapTextWithAnsi(notice, width - 1).slice(0, MESSAGE_LINES) : [];
		const lastLine = this.#input
			? justifyLine(this.#input.render(width - 4)[0] ?? "", theme.fg("dim", "esc"), width)
			: this.#renderHints(width);
		return [...noticeLines.map((line) => ` ${line}`), lastLine];
	}

	#getActiveScreen(): Screen {
		return this.#stack.at(-1)?.screen ?? this.#tabs[this.#tabIndex] ?? this.#agentsTab;
	}

	#getBindings(): KeyBinding[] {
		const screen = this.#getActiveScreen();
		if (screen.isModal) return [];
		const cycleTab = (delta: number) => () => {
			this.#tabIndex = (this.#tabIndex + delta + TABS.length) % TABS.length;
		};
		const isTabVisible = this.#stack.length === 0;
		const candidates: OptionalBinding[] = [
			...screen.getBindings(),
			isTabVisible && { key: "tab", hint: "tab next", help: "next tab", run: cycleTab(1) },
			isTabVisible && { key: "shift+tab", help: "previous tab", run: cycleTab(-1) },
			isTabVisible &&
				!screen.handleInput && {
					key: "?",
					hint: "? keys",
					help: "this list",
					run: () => this.push(createHelpScreen(this.#getBindings())),
				},
			{ key: this.#options.getKeys().open, help: "close", run: this.close },
			{ key: "ctrl+c", help: "close", run: this.close },
			{ key: "escape", help: "back", run: () => this.#goBack() },
		];
		return candidates.filter((binding): binding is KeyBinding => Boolean(binding));
	}

	/** Renders as many key hints as fit in `width`, always including `esc`. */
	#renderHints(width: number): string {
		const hints = this.#getBindings().flatMap(({ hint }) => hint ?? []);
		const formatHints = () => ` ${[...hints, "esc"].join(" · ")}`;
		while (hints.length > 0 && visibleWidth(formatHints()) > width)
			hints.splice(hints.at(-1) === "? keys" && hints.length > 1 ? -2 : -1, 1);
		return this.theme.fg("dim", formatHints());
	}

	#readLine(title: string): Promise<string | undefined> {
		const isNarrow = this.tui.terminal.columns < title.length + 30;
		const input = new Input({ prompt: isNarrow ? " › " : ` ${title} › `, placeholder: isNarrow ? title : undefined });
		this.#input = Object.assign(input, { focused: true });
		return new Promise<string | undefined>((resolve) => {
			const finish = (text?: string) => {
				this.#input = undefined;
				resolve(text?.trim() || undefined);
			};
			Object.assign(input, { onSubmit: finish, onEscape: finish });
		});
	}
}
