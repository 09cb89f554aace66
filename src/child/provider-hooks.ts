import { AsyncLocalStorage } from "node:async_hooks";
import {
	type AssistantMessageEvent,
	lazyStream,
	type ProviderResponse,
	type SimpleStreamOptions,
} from "@earendil-works/pi-ai";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { raceWithAbort } from "../lib/async.ts";
import { type StreamFunction, wrapStreamFunction } from "../pi/internals.ts";
import { addPrefixBreakpoint, getCachePrefix } from "../providers/cache-prefix.ts";
import { getRequestOutcome } from "../providers/rejections.ts";
import type { ChildSpec } from "./child-spec.ts";
import type { ParentApi } from "./protocol.ts";
import type { ContextUpdater } from "./turn-hooks.ts";

/** The child whose provider is running. One that wraps another must not queue its inner request behind the outer one. */
const requestOwner = new AsyncLocalStorage<ChildSpec>();

/** Sends the child's turns, summaries and cache refreshes through the scheduler, and repeats those that are rejected. */
export function registerProviderHooks(
	pi: ExtensionAPI,
	spec: ChildSpec,
	parent: ParentApi,
	updateContext: ContextUpdater,
): void {
	const { fork } = spec;
	let lastRequestId = 0;

	async function* streamWithRetries(
		send: StreamFunction,
		...[model, context, options = {}]: Parameters<StreamFunction>
	): AsyncGenerator<AssistantMessageEvent> {
		const isCacheRefresh = options.maxTokens === 1 && options.disableContinuation === true;
		// Only the agent loop passes its own configuration as options.
		const isTurn = !isCacheRefresh && "transformContext" in options;
		// A fork's prefix is its parent's, which is not cold.
		const prefix = fork ? undefined : getCachePrefix(model, context, options);
		let response: ProviderResponse | undefined;
		const sendOptions: SimpleStreamOptions = {
			...options,
			// Each adapter derives its affinity headers and cache key from the id. The parent's thread stays the parent's.
			...(fork && options.sessionId === spec.sessionId && { sessionId: fork.cacheKey, disableContinuation: true }),
			onResponse(...args) {
				[response] = args;
				return options.onResponse?.(...args);
			},
		};
		for (let attempt = 0, shouldRetry = true; shouldRetry; attempt++) {
			const id = ++lastRequestId;
			const request = { id, provider: model.provider, model: model.id, attempt, isCacheRefresh, prefix };
			let isReleased = false;
			try {
				const error = await raceWithAbort(parent.acquireRequest(request), options.signal);
				options.signal?.throwIfAborted();
				if (error) throw new Error(error);
				// During the wait, a steer may have come or a dollar limit may have been reached.
				if (isTurn) context = (await requestOwner.run(spec, updateContext)) ?? context;
				options.signal?.throwIfAborted();
				response = undefined;
				// Pi must not see the start of a reply that turns out to be a rejection.
				const heldEvents: AssistantMessageEvent[] = [];
				let hasContent = false;
				const stream = requestOwner.run(spec, send, model, context, sendOptions);
				for await (const event of stream) {
					if (event.type === "start" && prefix) parent.notifyResponseStart(id);
					heldEvents.push(event);
					if (event.type === "start" || event.type === "done" || event.type === "error") continue;
					hasContent = true;
					yield* heldEvents.splice(0);
				}
				const message = await stream.result();
				const outcome = getRequestOutcome(message, response, Date.now());
				isReleased = true;
				shouldRetry = (await parent.releaseRequest(id, outcome)) && !hasContent;
				// Pi reports the usage of the replies that it receives, and that of a refresh only at the next turn.
				if (shouldRetry || isCacheRefresh) {
					const record = { provider: message.provider, model: message.model, usage: message.usage };
					parent.emitEvent({ type: "usage", record, isCacheRefresh: isCacheRefresh && outcome === "served" });
				}
				if (shouldRetry) continue;
				yield* heldEvents;
				// A provider may end its stream with a result and no final event. After one, Pi ignores this.
				yield { type: "done", reason: "stop", message };
			} finally {
				if (!isReleased) await parent.releaseRequest(id, "failed");
			}
		}
	}

	pi.on("session_start", (_, { modelRegistry }) => {
		wrapStreamFunction(modelRegistry, (send) => (model, context, options) => {
			if (requestOwner.getStore() === spec) return send(model, context, options);
			return lazyStream(
				model,
				async () => streamWithRetries(send, model, context, options),
				undefined,
				options?.signal,
			);
		});
	});
	// A fork must repeat its parent's blocks, and the user's own session sends the system prompt as one.
	if (!fork || fork.isOfChild) pi.on("before_provider_request", ({ payload }) => addPrefixBreakpoint(payload));
}
