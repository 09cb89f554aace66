import { Writable } from "node:stream";
import type { ExtensionContext } from "@earendil-works/pi-coding-agent";

/** Shows a command's output in any mode. */
export async function printOutput(ctx: ExtensionContext, text: string, level: "info" | "error"): Promise<void> {
	if (ctx.hasUI) return ctx.ui.notify(text, level);
	if (level === "error") return console.error(text);
	const line = ctx.mode === "json" ? JSON.stringify({ type: "subagent_output", text }) : text;
	// In these modes Pi redirects `process.stdout.write` to standard error.
	await new Promise((resolve) => Writable.prototype.write.call(process.stdout, `${line}\n`, "utf8", resolve));
}
