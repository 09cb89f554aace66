import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { applyExtensionFlags } from "../pi/command-line.ts";
import { setRuntimeApiKeys } from "../pi/internals.ts";
import { extendContexts, hideToolsFromHooks } from "../pi/live-extensions.ts";
import { createChildApi } from "./child-api.ts";
import { describeSubagent, PROTOCOL_TOOLS } from "./child-spec.ts";
import { connectIpc, type SubprocessApi } from "./ipc.ts";
import { registerPreHooks } from "./pre-hooks.ts";

const CUSTOM_SCREEN_ERROR = "An extension needs a custom screen, which a child with `process: true` cannot show.";

/** The first extension of a child subprocess. It connects to the parent. */
export default async function initSubprocessPre(pi: ExtensionAPI): Promise<void> {
	const parent = connectIpc<SubprocessApi>(process, createChildApi(pi));
	process.on("disconnect", () => process.exit(1));
	const spec = await parent.getSpec();
	applyExtensionFlags(pi, spec.subprocess?.flags ?? []);
	// Pi loads each extension into its own module graph, so the last extension finds the connection here.
	Reflect.set(globalThis, Symbol.for("pi-deputy.connection"), { spec, parent });
	pi.on("input", ({ text, source }) => (source === "rpc" ? { action: "transform", text: text.slice(1) } : undefined));
	registerPreHooks(pi, spec);
	for (const [name, config] of Object.entries(spec.subprocess?.mcpServers ?? {})) {
		pi.registerMcpServer(name, { exposure: "direct", ...config } as Parameters<typeof pi.registerMcpServer>[1]);
	}
	pi.on("session_start", async (_, ctx) => {
		await setRuntimeApiKeys(ctx.modelRegistry, spec.subprocess?.apiKeys ?? {});
		hideToolsFromHooks(pi, PROTOCOL_TOOLS);
		extendContexts(pi, { subagent: describeSubagent(spec) });
		// Over RPC it resolves to undefined unseen, which a permission hook may take for the user's consent.
		if (spec.isTerminal) ctx.ui.custom = () => Promise.reject(new Error(CUSTOM_SCREEN_ERROR));
	});
}
