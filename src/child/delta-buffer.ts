import type { AssistantMessageEvent } from "@earendil-works/pi-ai";
import type { ParentApi } from "./protocol.ts";

/**
 * Merges the deltas of one read from the provider into one event. The driver calls `push`, and the child's hooks use
 * the returned `parent`, which flushes first so that no other event overtakes the deltas.
 */
export function createDeltaBuffer(target: ParentApi) {
	const deltas: string[] = [];
	const flush = () => {
		if (deltas.length > 0) target.emitEvent({ type: "stream", text: deltas.splice(0).join("") });
	};
	const emitEvent: ParentApi["emitEvent"] = (event) => {
		flush();
		target.emitEvent(event);
	};
	const push = (event: AssistantMessageEvent) => {
		if (deltas.push(event.type === "text_delta" ? event.delta : "") === 1) setImmediate(flush);
	};
	return { parent: Object.create(target, { emitEvent: { value: emitEvent } }) as ParentApi, push, flush };
}
