import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { type ChildSpec, PROTOCOL_TOOLS } from "./child-spec.ts";
import { registerChildTools } from "./child-tools.ts";
import { reportCompactionUsage, reportEvents } from "./event-reporting.ts";
import { registerModelGuard } from "./model-guard.ts";
import type { ParentApi } from "./protocol.ts";
import { registerProtocolTools } from "./protocol-tools.ts";
import { registerProviderHooks } from "./provider-hooks.ts";
import { registerToolCallHooks } from "./tool-call-hooks.ts";
import { registerMessagePolling, registerModelFallback } from "./turn-hooks.ts";

/** Runs in the child after the user's extensions, so that their permission hooks see each call as the model made it. */
export function registerPostHooks(pi: ExtensionAPI, spec: ChildSpec, parent: ParentApi): void {
	const { plan, fork } = spec;
	registerProtocolTools(pi, spec, parent);
	registerChildTools(pi, spec, parent);
	if (spec.allowedModelSpecs) registerModelGuard(pi, spec.allowedModelSpecs, parent);
	reportEvents(pi, parent);
	reportCompactionUsage(pi, parent);
	registerToolCallHooks(pi, spec, parent);
	const updateContext = registerMessagePolling(pi, parent);

	// An extension that selects the active tools does not know ours.
	pi.on("before_agent_start", () => {
		const active = pi.getActiveTools();
		const inactive = PROTOCOL_TOOLS.filter((name) => !active.includes(name));
		const dropped = pi.getAllTools().flatMap(({ name }) => (inactive.includes(name) ? name : []));
		if (dropped.length > 0) pi.setActiveTools([...active, ...dropped]);
	});

	const unsubscribe = pi.on("agent_start", () => {
		unsubscribe();
		const active = pi.getActiveTools();
		const removedTools = plan.access.tools.filter((name) => !active.includes(name));
		if (removedTools.length > 0)
			parent.emitEvent({
				type: "noteAdded",
				text: `An extension took these tools away in the child: ${removedTools.join(", ")}.`,
			});
	});

	registerProviderHooks(pi, spec, parent, updateContext);
	if (plan.fallbacks.length > 0) registerModelFallback(pi, parent);
	if (!fork) return;

	pi.on("before_agent_start", ({ systemPromptOptions }) => {
		Object.assign(systemPromptOptions, fork.prompt);
	});
}
