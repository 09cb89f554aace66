import type { ExtensionAPI, ToolDefinition } from "@earendil-works/pi-coding-agent";
import { CONVERSATION_METHODS, ENTRY_METHODS, runForChild, runForParent } from "../pi/live-extensions.ts";
import { settleMcpConnections } from "../pi/mcp-servers.ts";
import { META_TOOLS, PI_TOOLS } from "../policy/tools.ts";
import { DELEGATING_TOOLS, isToolAllowed } from "../runs/plan.ts";
import { createSharedContext, type InheritedExtensions, type SharedExtensionsOptions } from "./shared-context.ts";

/** Registers a proxy of each extension tool that the child may use, also of those that the parent registers later. */
export async function registerSharedTools(pi: ExtensionAPI, options: SharedExtensionsOptions) {
	const { spec, waitForExtensions } = options;
	const { access } = spec.plan;
	const proxyableNames = new Set([...spec.proxyableTools.map(({ name }) => name), ...spec.declaredTools]);
	// The child has its own instance of Pi's codemode and tool search, and the runner proxies our own tools.
	const registeredNames = new Set([...DELEGATING_TOOLS, ...spec.ownMetaTools]);
	// An extension's replacement would run here, and not on the machine.
	if (spec.machine) for (const name of PI_TOOLS) registeredNames.add(name);

	const listTools = ({ live, extensions, getTools, pi: parentPi }: InheritedExtensions) => {
		const sdkNames = parentPi
			.getAllTools()
			.flatMap(({ name, sourceInfo }) => (sourceInfo.source === "sdk" ? name : []));
		const sdkTools = sdkNames.length > 0 ? getTools().filter(({ name }) => sdkNames.includes(name)) : [];
		return [...(sdkTools as ToolDefinition[]), ...live.listTools(extensions)];
	};
	const execute =
		(name: string): ToolDefinition["execute"] =>
		async (toolCallId, input, signal, onUpdate, ctx) => {
			const inherited = await waitForExtensions();
			const findTool = () => listTools(inherited).find((tool) => tool.name === name);
			// After a reload, MCP servers register their tools again once they have reconnected.
			if (!findTool()) await settleMcpConnections(inherited.pi);
			const tool = findTool();
			if (!tool) throw new Error(`The parent no longer has the tool ${name}.`);
			const context = createSharedContext(ctx, inherited.live.createContext(), [], options);
			const methods = [...CONVERSATION_METHODS, ...ENTRY_METHODS];
			const execDirectory = { parent: spec.projectCwd, child: spec.cwd };
			return runForChild({ sessionId: spec.sessionId, via: "tool", pi, methods, ui: context.ui, execDirectory }, () =>
				tool.execute(toolCallId, input, signal, onUpdate, context),
			);
		};
	const registerProxies = (tools: readonly ToolDefinition[]) => {
		for (const tool of tools) {
			if (registeredNames.has(tool.name)) continue;
			registeredNames.add(tool.name);
			pi.registerTool({ ...tool, execute: execute(tool.name) });
		}
	};
	registerProxies(listTools(await waitForExtensions()).filter(({ name }) => proxyableNames.has(name)));
	if (!access.deniedTools || spec.fork) return;

	pi.on("tool_execution_end", async () => {
		const inherited = await waitForExtensions();
		const isNew = ({ name }: ToolDefinition) => !registeredNames.has(name) && isToolAllowed(access, name);
		const newTools = inherited.live.listTools(inherited.extensions).filter(isNew);
		if (newTools.length === 0) return;
		const parentActive = runForParent(() => inherited.pi.getActiveTools());
		const canDefer = META_TOOLS.some((name) => access.tools.includes(name));
		const isDeferred = ({ exposure }: ToolDefinition) =>
			canDefer && (exposure === "codemode" || exposure === "deferred");
		const declaredNames = newTools.map(({ name }) => name).filter((name) => parentActive.includes(name));
		// Registering activates every tool that the child's filter matches.
		const active = pi.getActiveTools();
		registerProxies(newTools.filter((tool) => declaredNames.includes(tool.name) || isDeferred(tool)));
		pi.setActiveTools([...active, ...declaredNames]);
	});
}
