import { addAbortListener } from "node:events";
import type { ExtensionContext, ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { Dialog, DialogHandler } from "../child/protocol.ts";
import { createMutex, raceWithAbort } from "../lib/async.ts";
import { stripControlCharacters } from "../lib/strings.ts";
import { isHandedOff } from "../runs/run.ts";
import type { RunContext } from "../runs/supervisor.ts";

const LABEL_WIDGET_KEY = "subagent-dialog";

type WaitForParent = () => Promise<{ ctx: ExtensionContext; shutdownSignal: AbortSignal }>;

/** Shows dialogs to the user one at a time. */
export class DialogQueue {
	/** Mutex that serializes dialogs and the inspector. */
	readonly runExclusively = createMutex();
	readonly #waitForParent: WaitForParent;
	#pendingCount = 0;

	constructor(waitForParent: WaitForParent) {
		this.#waitForParent = waitForParent;
	}

	/** Whether a dialog from `askUser` is open or queued. A child's dialog shows in its run's activity instead. */
	hasPendingDialog(): boolean {
		return this.#pendingCount > 0;
	}

	async askUser(ask: () => Promise<void>, signal: AbortSignal | undefined): Promise<void> {
		this.#pendingCount++;
		await raceWithAbort(this.runExclusively(ask), signal).finally(() => this.#pendingCount--);
	}

	notify(message: string, type?: "info" | "warning" | "error"): void {
		this.#waitForParent()
			.then(({ ctx }) => ctx.ui.notify(stripControlCharacters(message), type))
			.catch(() => {});
	}

	/** Forwards a child's dialogs and notifications, labelled with its id. */
	createHandler(context: RunContext): DialogHandler {
		const addLabel = (text: string) => `[${context.run.id}] ${stripControlCharacters(text)}`;
		const pendingDialogs: Dialog[] = [];
		const dispatchTitle = () => {
			const [first] = pendingDialogs;
			const title = first?.method === "confirm" ? `${first.title} ${first.message}` : first?.title;
			context.dispatch({ type: "dialogChanged", title });
		};
		return {
			notify: (message, type) => this.notify(addLabel(message), type),
			ask: async (dialog, dialogSignal) => {
				const signal = AbortSignal.any([context.signal, ...(dialogSignal ? [dialogSignal] : [])]);
				const show = () => this.#showUntilAnswered({ ...dialog, title: addLabel(dialog.title) }, signal);
				pendingDialogs.push(dialog);
				dispatchTitle();
				const answer = await raceWithAbort(this.runExclusively(show), signal).catch(() => undefined);
				// The user has not answered, and a permission hook would report any value as their answer.
				if (isHandedOff(context.run)) return new Promise(() => {});
				pendingDialogs.splice(pendingDialogs.indexOf(dialog), 1);
				dispatchTitle();
				return answer;
			},
		};
	}

	async #showUntilAnswered(dialog: Dialog, signal: AbortSignal): Promise<unknown> {
		const parent = await raceWithAbort(this.#waitForParent(), signal);
		if (!parent || signal.aborted) return undefined;
		const dismissSignal = AbortSignal.any([signal, parent.shutdownSignal]);
		const answer = await raceWithAbort(showDialog(parent.ctx.ui, dialog, dismissSignal), dismissSignal);
		// A reload closes the dialog without an answer, so it is shown again afterwards.
		return parent.shutdownSignal.aborted ? this.#showUntilAnswered(dialog, signal) : answer;
	}
}

async function showDialog(ui: ExtensionUIContext, dialog: Dialog, signal: AbortSignal): Promise<unknown> {
	const options = { signal, timeout: dialog.timeout, blockedKind: dialog.blockedKind };
	switch (dialog.method) {
		case "select": {
			const labels = dialog.options.map(stripControlCharacters);
			const choice = await ui.select(dialog.title, labels, options);
			return choice === undefined ? undefined : dialog.options[labels.indexOf(choice)];
		}
		case "confirm":
			return ui.confirm(dialog.title, stripControlCharacters(dialog.message), options);
		case "input":
			return ui.input(dialog.title, stripControlCharacters(dialog.placeholder ?? ""), options);
		case "editor":
			return ui.editor(dialog.title, stripControlCharacters(dialog.prefill ?? ""));
		case "custom":
			return showCustomScreen(ui, dialog, signal);
	}
}

/** A custom screen has neither a title nor a signal, so a widget labels it and its own callback closes it. */
async function showCustomScreen(
	ui: ExtensionUIContext,
	{ title, args: [factory, options] }: Extract<Dialog, { method: "custom" }>,
	signal: AbortSignal,
): Promise<unknown> {
	using cleanup = new DisposableStack();
	ui.setWidget(LABEL_WIDGET_KEY, [title]);
	cleanup.defer(() => ui.setWidget(LABEL_WIDGET_KEY, undefined));
	return await ui.custom((tui, theme, keybindings, done) => {
		cleanup.use(addAbortListener(signal, () => done(undefined)));
		return factory(tui, theme, keybindings, done);
	}, options);
}
