import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import { getErrorMessage } from "../lib/errors.ts";
import { SubagentError } from "../runs/errors.ts";
import type { ParentSession } from "./parent-session.ts";

/** A hook may send an API request itself. That request skips the hooks, or they would recurse without end. */
const hookState = new AsyncLocalStorage<{ isRunning: boolean }>();

/** Runs the user's `tool_call` hooks as if the parent had called `toolName`. They may change `input`, or block. */
export async function runToolCallHooks(parent: ParentSession, toolName: string, input: object): Promise<void> {
	if (hookState.getStore()?.isRunning) return;
	const live = parent.getExtensions();
	const event = {
		type: "tool_call" as const,
		toolCallId: randomUUID(),
		toolName,
		input: input as Record<string, unknown>,
	};
	const state = { isRunning: true };
	const decision = await hookState
		.run(state, () => live.createView(live.list()).emitToolCall(event))
		.catch((error) => ({ block: true, reason: getErrorMessage(error) }));
	state.isRunning = false;
	if (decision?.block) throw new SubagentError("PERMISSION_DENIED", decision.reason ?? `A hook blocked ${toolName}.`);
}
