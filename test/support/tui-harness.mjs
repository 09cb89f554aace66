import { onTestFinished } from "vitest";
import { TestHarness, USER_PROMPT_MARKER } from "./harness.mjs";
import { TmuxSession } from "./tmux-session.mjs";

export async function startTui(harness, columns, ...args) {
	const terminal = new TmuxSession(harness.home, [...harness.args, ...args], { columns });
	onTestFinished(() => terminal.close());
	await terminal.waitForText("gpt-main");
	return terminal;
}

/** Starts Pi in tmux and submits a prompt. `replies` is the parent's reply or an array of replies. */
export async function startTuiWithPrompt(columns, replies, options) {
	const harness = await TestHarness.create({ ...options, start: false });
	const terminal = await startTui(harness, columns);
	harness.parentReplies.push(...[replies].flat());
	await terminal.submit(USER_PROMPT_MARKER);
	return { harness, terminal };
}
