import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { type ApiHost, handleApiRequest } from "../api/requests.ts";
import { findSessionContext } from "../pi/agent-session.ts";

interface ApiEntryOptions extends ApiHost {
	/** Does nothing if the session has already started. */
	startSession(ctx: ExtensionContext): void;
}

/** An extension that loads first may await a reply in `session_start`, which blocks our own handler of that event. */
export function receiveApiRequest(options: ApiEntryOptions, payload: unknown): Promise<void> {
	const ctx = findSessionContext(options.pi);
	if (ctx) options.startSession(ctx);
	return handleApiRequest(options, payload);
}
