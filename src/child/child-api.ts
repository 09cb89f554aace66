import { randomUUID } from "node:crypto";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { getExitCode, getOutput } from "../pi/bash-result.ts";
import { getExtensionRunner } from "../pi/live-extensions.ts";
import type { ChildApi } from "./protocol.ts";

/** Call it before the user's hooks are registered, so that none can change the exit code that it sees. */
export function createChildApi(pi: ExtensionAPI): ChildApi {
	const closeController = new AbortController();
	const exitCodes = new Map<string | undefined, number | undefined>();
	pi.on("tool_result", (event) => {
		if (exitCodes.has(event.parentToolCallId)) exitCodes.set(event.parentToolCallId, getExitCode(event));
	});
	return {
		async runCommand(command) {
			const id = `verify-${randomUUID()}`;
			exitCodes.set(id, undefined);
			// The path of a codemode call: through the permission hooks, our guards and whichever `bash` the child has.
			const context = getExtensionRunner(pi).createToolContext(id, closeController.signal);
			const { result } = await context.executeTool("bash", { command });
			// A blocked call has no `tool_result` event.
			return { exitCode: exitCodes.get(id), output: getOutput(result) };
		},
		abortCommands: () => closeController.abort("closed"),
		async setModel({ provider, id, thinking }) {
			const model = getExtensionRunner(pi).getModelRegistry().find(provider, id);
			if (!model || !(await pi.setModel(model))) return false;
			pi.setThinkingLevel(thinking);
			return true;
		},
	};
}
