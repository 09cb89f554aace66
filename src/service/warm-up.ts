import { validateToolArguments } from "@earendil-works/pi-ai";
import { resolvePlan } from "../policy/resolve.ts";
import { createChildId } from "../runs/child-ids.ts";
import type { ParentSession } from "./parent-session.ts";

const SAMPLE_REQUEST = { task: "sample", tools: ["read"] };

/** Does the first call's one-time work while the model streams its first reply. Nothing is started, saved or sent. */
export function scheduleWarmUp(parent: ParentSession): void {
	const unsubscribe = parent.pi.on("message_start", ({ message }) => {
		if (message.role !== "assistant") return;
		unsubscribe();
		try {
			resolveSampleRequest(parent);
		} catch {
			// The first real call reports the same error.
		}
	});
}

function resolveSampleRequest(parent: ParentSession): void {
	const tool = parent.activation.getTools().find(({ name }) => name === "subagent");
	if (!tool) return;
	const config = parent.config.getConfig();
	const { parentInfo } = parent.describe(config.settings.excludeExtensions);
	validateToolArguments(tool, { type: "toolCall", id: "", name: tool.name, arguments: SAMPLE_REQUEST });
	resolvePlan(SAMPLE_REQUEST, config, parentInfo);
	createChildId([SAMPLE_REQUEST.task], new Set());
}
