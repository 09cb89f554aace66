import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

/** Resolves once each MCP server of `pi`'s session has registered its tools, or has failed. It has no timeout. */
export async function settleMcpConnections(pi: ExtensionAPI): Promise<void> {
	await Promise.allSettled(pi.getPendingNamespaces().map(({ ready }) => ready));
}
