import {
	createBashToolDefinition,
	type ExtensionAPI,
	type ToolDefinition,
	type ToolInfo,
} from "@earendil-works/pi-coding-agent";
import { settleMcpConnections } from "../pi/mcp-servers.ts";
import { normalizeControlArguments, normalizeSubagentArguments } from "../policy/arguments.ts";
import { type ChildSpec, isPrefixWrapped } from "./child-spec.ts";
import type { ParentApi } from "./protocol.ts";

const ARGUMENT_NORMALIZERS: Record<string, ToolDefinition["prepareArguments"]> = {
	subagent: normalizeSubagentArguments,
	subagent_control: normalizeControlArguments,
};

/** Gives the child its parent's shell, and proxies of the tools that only its parent has. */
export function registerChildTools(pi: ExtensionAPI, spec: ChildSpec, parent: ParentApi): void {
	// A project can blank a global setting, so an empty one counts too.
	const hasShellSettings = (spec.shell.shellPath ?? spec.shell.commandPrefix) !== undefined;
	if (hasShellSettings && !spec.replacedTools.includes("bash") && !spec.machine)
		pi.on("session_start", () => registerParentShell(pi, spec));
	const hasOwnMcp = spec.subprocess?.extensions.includes("builtin:mcp");
	const isRegisteredLater = (tool: ToolInfo) => hasOwnMcp && tool.sourceInfo.path === "builtin:mcp";
	const declareTools = (tools: ToolInfo[]) => {
		const names = tools.map(({ name }) => name).filter((name) => spec.declaredTools.includes(name));
		if (names.length === 0) return;
		const active = new Set([...pi.getActiveTools(), ...names]);
		// A fork's request must list its tools in the parent's order, and Pi keeps the order of those that stay active.
		pi.setActiveTools([]);
		pi.setActiveTools([...new Set([...spec.declaredTools.filter((name) => active.has(name)), ...active])]);
	};

	pi.on("session_start", () => {
		if (spec.proxyableTools.length === 0) return;
		const ownNames = new Set(pi.getAllTools().map(({ name }) => name));
		const missing = spec.proxyableTools.filter((tool) => !ownNames.has(tool.name) && !isRegisteredLater(tool));
		for (const tool of missing) pi.registerTool(createProxyTool(tool, parent));
		declareTools(missing);
	});

	if (!hasOwnMcp) return;
	pi.on("before_agent_start", async () => {
		await settleMcpConnections(pi);
		declareTools(spec.proxyableTools.filter(isRegisteredLater));
	});
}

/** Pi's own `bash` would use the settings of a subprocess's directory, and apply the prefix outside the sandbox. */
function registerParentShell(pi: ExtensionAPI, spec: ChildSpec): void {
	const commandPrefix = isPrefixWrapped(spec) ? undefined : spec.shell.commandPrefix;
	const active = pi.getActiveTools();
	pi.registerTool(createBashToolDefinition(spec.cwd, { ...spec.shell, commandPrefix }));
	// Registering would switch on tools that are meant to be off.
	pi.setActiveTools(active);
}

function createProxyTool({ sourceInfo: _, ...tool }: ToolInfo, parent: ParentApi): ToolDefinition {
	return {
		...tool,
		label: tool.name,
		prepareArguments: ARGUMENT_NORMALIZERS[tool.name],
		async execute(toolCallId, input, signal) {
			const cancel = () => parent.cancelToolCall(toolCallId);
			signal?.addEventListener("abort", cancel);
			try {
				return await parent.callParentTool(tool.name, toolCallId, input);
			} finally {
				signal?.removeEventListener("abort", cancel);
			}
		},
	};
}
