import type { AssistantMessageEventStream } from "@earendil-works/pi-ai";
import type { ExtensionAPI, ExtensionContext, SessionEntry } from "@earendil-works/pi-coding-agent";
import { extractText } from "../lib/strings.ts";
import { findExitCode } from "../pi/bash-result.ts";
import { interceptStreams } from "../pi/internals.ts";
import { describeCommandFailure } from "../runs/command-failure.ts";
import { describeCall } from "../runs/result-text.ts";
import type { UsageRecord } from "../runs/run.ts";
import type { ParentApi } from "./protocol.ts";

/** Reports the child's replies, tool calls and usage to the parent. */
export function reportEvents(pi: ExtensionAPI, parent: ParentApi): void {
	const commands = new Map<string, string>();
	let lastCountedId: string | null = null;
	// Tools and extensions also incur usage, which only the session's entries show.
	const countEntries = (_: unknown, { sessionManager, model }: ExtensionContext) => {
		let entry = sessionManager.getLeafEntry();
		while (entry && entry.id !== lastCountedId) {
			const record = getNonReplyUsage(entry, { provider: model?.provider ?? "", model: model?.id ?? "" });
			if (record) parent.emitEvent({ type: "usage", record });
			entry = entry.parentId ? sessionManager.getEntry(entry.parentId) : undefined;
		}
		lastCountedId = sessionManager.getLeafId();
	};

	pi.on("session_start", (_, { sessionManager }) => {
		lastCountedId = sessionManager.getLeafId();
	});
	pi.on("turn_start", (event, ctx) => {
		countEntries(event, ctx);
		parent.emitEvent({ type: "requestStarted" });
	});
	pi.on("agent_settled", countEntries);
	pi.on("session_shutdown", countEntries);

	pi.on("message_end", ({ message }, ctx) => {
		if (message.role !== "assistant") return;
		const { provider, model, usage, stopReason, errorMessage: error } = message;
		parent.emitEvent({ type: "usage", record: { provider, model, usage } });
		const window = ctx.model?.contextWindow;
		const contextPercent = window ? (100 * usage.totalTokens) / window : undefined;
		parent.emitEvent({
			type: "reply",
			reply: { model: `${provider}/${model}`, text: extractText(message), stopReason, error, contextPercent },
		});
	});
	pi.on("tool_execution_start", ({ toolName, toolCallId, args }) => {
		// Later events have the command as the guards rewrote it.
		if (toolName === "bash") commands.set(toolCallId, String(args?.command));
		parent.emitEvent({ type: "toolCalled", description: describeCall(toolName, args) });
	});
	pi.on("tool_execution_end", ({ toolCallId, result, isError }) => {
		const command = commands.get(toolCallId);
		if (command === undefined) return;
		commands.delete(toolCallId);
		const failure = describeCommandFailure(command, findExitCode({ ...result, isError }));
		parent.emitEvent({ type: "commandEnded", failure });
	});
}

/** Pi has no event for the stream of a compaction, and drops the usage of a summary that it rejects. */
export function reportCompactionUsage(pi: ExtensionAPI, parent: ParentApi): void {
	const reportStream = async (stream: AssistantMessageEventStream) => {
		parent.emitEvent({ type: "compactionProgress", isStreaming: true });
		for await (const _ of stream) parent.emitEvent({ type: "compactionProgress", isStreaming: true });
		const { provider, model, usage } = await stream.result();
		parent.emitEvent({ type: "usage", record: { provider, model, usage } });
		parent.emitEvent({ type: "compactionProgress", isStreaming: false });
	};
	let stopIntercepting: (() => void) | undefined;
	pi.on("session_before_compact", ({ signal }, { modelRegistry }) => {
		// Pi reports a broken stream itself.
		stopIntercepting = interceptStreams(modelRegistry, signal, (stream) => void reportStream(stream).catch(() => {}));
	});
	pi.on("session_compact", () => stopIntercepting?.());
	pi.on("session_compact_failed", () => stopIntercepting?.());
}

function getNonReplyUsage(entry: SessionEntry, current: Omit<UsageRecord, "usage">): UsageRecord | undefined {
	// provider-hooks.ts reports a cache refresh as soon as it ends.
	if (entry.type === "usage" && entry.kind === "cache_warm") return undefined;
	if (entry.type === "usage") return { provider: entry.provider, model: entry.model, usage: entry.usage };
	if (entry.type === "compaction" && !entry.fromHook) return undefined;
	const source = entry.type === "message" ? entry.message : entry;
	const isReply = "role" in source && source.role === "assistant";
	return !isReply && "usage" in source && source.usage ? { ...current, usage: source.usage } : undefined;
}
