import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { TUI } from "@earendil-works/pi-tui";
import type { Settings } from "../policy/settings.ts";
import type { SubagentService } from "../service/subagent-service.ts";
import { buildRows, formatStateCounts, type Row } from "./rows.ts";
import { FRAME_MS } from "./states.ts";
import { getMaxRowCount, renderWidget, selectVisibleRows } from "./widget-view.ts";

const WIDGET_KEY = "subagent";

export interface WidgetSource {
	getSettings(): Settings;
	/** Keys of the runs that ended since the second-to-last user message. */
	getRecentlyEndedKeys(): ReadonlySet<string>;
}

/** The widget above the editor. Its timer runs only while a child is active, and also animates cards and the inspector. */
export class Widget {
	readonly #ui: ExtensionUIContext;
	readonly #service: SubagentService;
	readonly #source: WidgetSource;
	readonly #unsubscribe: () => void;
	#timer: NodeJS.Timeout | undefined;
	#tui: TUI | undefined;
	#rows: Row[] = [];
	#cache: { size: string; lines: string[] } | undefined;
	#status: string | undefined;
	#isDisposed = false;

	constructor(ui: ExtensionUIContext, service: SubagentService, source: WidgetSource) {
		this.#ui = ui;
		this.#service = service;
		this.#source = source;
		this.#unsubscribe = service.subscribe(() => this.refresh());
		this.#renderFrame();
	}

	refresh(): void {
		if (!this.#isDisposed) this.#timer ??= setTimeout(() => this.#renderFrame(), FRAME_MS);
	}

	dispose(): void {
		this.#isDisposed = true;
		this.#unsubscribe();
		clearTimeout(this.#timer);
	}

	#renderFrame(): void {
		const isBusy = this.#service.listActiveRuns().length > 0;
		const { widget } = this.#source.getSettings();
		const maxRows = getMaxRowCount(this.#tui?.terminal.rows ?? 0);
		const rows = selectVisibleRows(buildRows(this.#service.listRuns()), this.#source.getRecentlyEndedKeys(), maxRows);
		this.#timer = undefined;
		this.#rows = widget ? rows : [];
		this.#cache = undefined;
		const status = widget || formatStateCounts(rows) === "" ? undefined : `agents: ${formatStateCounts(rows)}`;
		if (status !== this.#status) this.#ui.setStatus(WIDGET_KEY, status);
		this.#status = status;
		this.#tui?.requestRender();
		this.#setMounted(isBusy || this.#rows.length > 0);
		if (isBusy) this.refresh();
	}

	#setMounted(shouldMount: boolean): void {
		if (shouldMount === (this.#tui !== undefined)) return;
		if (!shouldMount) {
			this.#tui = undefined;
			this.#ui.setWidget(WIDGET_KEY, undefined);
			return;
		}
		this.#ui.setWidget(WIDGET_KEY, (tui, theme) => {
			this.#tui = tui;
			return {
				invalidate: () => {
					this.#cache = undefined;
				},
				render: (width) => {
					const maxRows = getMaxRowCount(tui.terminal.rows);
					const size = `${width} ${maxRows}`;
					if (this.#cache?.size !== size) {
						const openKey = this.#source.getSettings().keys.open;
						this.#cache = {
							size,
							lines: renderWidget(this.#rows, openKey, { theme, width, now: Date.now() }, maxRows),
						};
					}
					return this.#cache.lines;
				},
			};
		});
	}
}
