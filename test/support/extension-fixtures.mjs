// Extensions, MCP configuration and retry settings that tests install in the temporary home.
import { join } from "node:path";
import { TestHarness } from "./harness.mjs";
import { PACKAGE_DIRECTORY, PI_PACKAGE_DIRECTORY } from "./temp-home.mjs";

export const getExampleExtensionArgs = (name) => ["-e", join(PI_PACKAGE_DIRECTORY, "examples/extensions", name)];
export const createNamedExtensionFile = (name, source) => ({ [`~/.pi/agent/extensions/${name}.ts`]: source });
export const formatToolRegistration = (name, text) =>
	`pi.registerTool({ name: "${name}", label: "x", description: "A tool.", parameters: { type: "object" }, execute: async () => ({ content: [{ type: "text", text: ${text} }] }) })`;
export const createMcpConfigFile = (exposure) => ({
	"~/.pi/agent/mcp.json": {
		mcpServers: {
			fixture: { command: process.execPath, args: [join(PACKAGE_DIRECTORY, "test/fixtures/mcp-server.mjs")], exposure },
		},
	},
});

export const createExtensionFile = (body) => ({
	"~/.pi/agent/extensions/other.ts": `export default (pi) => {
		const isChild = (ctx) => ctx.sessionManager.getSessionFile().includes("subagent-sessions");
		const delay = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
		${body}
	};`,
});

/**
 * Starts a harness in which an extension that loads before this package delays `agent_settled`.
 * `delayExpression` is JavaScript source that evaluates to milliseconds and may reference `event`.
 */
export async function createHarnessWithSlowExtension(delayExpression, options) {
	const files = {
		"~/slow.ts": `export default (pi) => pi.on("agent_settled", (event) => new Promise((r) => setTimeout(r, ${delayExpression})));`,
	};
	const harness = await TestHarness.create({ ...options, files, start: false });
	harness.args.unshift("-e", harness.home.resolvePath("~/slow.ts"));
	await harness.start();
	return harness;
}

export const createRetrySettings = (baseDelayMs) => ({
	retry: { enabled: true, baseDelayMs, provider: { maxRetries: 0 } },
});
export const OVERLOADED_REPLY = { http: 500, error: "overloaded" };
