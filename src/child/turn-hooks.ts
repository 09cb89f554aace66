import { normalizeContext } from "@earendil-works/pi-ai";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { getAgent } from "../pi/agent-session.ts";
import { MESSAGE_TYPE } from "./child-spec.ts";
import type { ParentApi } from "./protocol.ts";

/** Polls again. Resolves to a new context for the current turn's request, or to undefined if no message has come. */
export type ContextUpdater = () => Promise<ReturnType<typeof normalizeContext> | undefined>;

/** Between turns, delivers steers and budget warnings to the child, or aborts it. */
export function registerMessagePolling(pi: ExtensionAPI, parent: ParentApi): ContextUpdater {
	const pollMessages = async (ctx: ExtensionContext) => {
		if (ctx.signal?.aborted) return [];
		const { messages, shouldStop } = await parent.pollMessages();
		if (shouldStop) ctx.abort();
		const customMessages = messages.map((content) => ({ customType: MESSAGE_TYPE, content, display: true }));
		// Pi saves them when the turn ends.
		for (const message of customMessages) pi.sendMessage(message, { triggerTurn: false });
		return customMessages.map((message) => ({ ...message, role: "custom" as const, timestamp: Date.now() }));
	};

	// A `turn_end` handler would cost two copies of the session on every turn.
	let pendingResultCount = 0;
	pi.on("message_end", async ({ message }, ctx) => {
		if (message.role === "assistant")
			pendingResultCount = message.content.filter(({ type }) => type === "toolCall").length;
		if (message.role === "toolResult" && --pendingResultCount === 0) await pollMessages(ctx);
	});

	// A retry, a compaction or another extension can start a request long after the last tool result.
	// A `context` handler would add the messages after those of the user's extensions have run.
	let updateContext: ContextUpdater = async () => undefined;
	pi.on("session_start", (_, ctx) => {
		const agent = getAgent(pi);
		const { transformContext = async (messages) => messages } = agent;
		agent.transformContext = async (savedMessages, signal) => {
			let messages = [...savedMessages, ...(await pollMessages(ctx))];
			updateContext = async () => {
				const lateMessages = await pollMessages(ctx);
				if (lateMessages.length === 0) return undefined;
				messages = [...messages, ...lateMessages];
				return normalizeContext({ messages: await agent.convertToLlm(await transformContext(messages, signal)) });
			};
			return transformContext(messages, signal);
		};
	});
	return () => updateContext();
}

export function registerModelFallback(pi: ExtensionAPI, parent: ParentApi): void {
	pi.on("agent_before_settle", async ({ outcome, entries, context }, ctx) => {
		const failed = context.contextEntries.findLast(({ messages }) => messages[0]?.role === "assistant");
		const message = failed?.messages[0];
		if (outcome !== "error" || !failed || message?.role !== "assistant") return undefined;
		const error = message.errorMessage ?? "no message";
		for (
			let next = await parent.selectFallbackModel(error);
			next;
			next = await parent.selectFallbackModel("it could not be selected")
		) {
			const model = ctx.modelRegistry.find(next.provider, next.id);
			if (!model || !(await pi.setModel(model))) continue;
			pi.setThinkingLevel(next.thinking);
			const dropped = message.stopReason === "error" ? [failed.sourceEntry.id] : [];
			const edits = dropped.map((targetId) => ({ type: "context_edit" as const, targetId, replacement: null }));
			return { entries: [...entries, ...edits], continue: true };
		}
		return undefined;
	});
}
