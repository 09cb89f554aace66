// Pi does not expose an extension's AgentSession. test/contract/pi-internals.test.mjs fails when this access breaks.
import type { Agent } from "@earendil-works/pi-agent-core";
import {
	AgentSession,
	AgentSessionRuntime,
	type ExtensionAPI,
	type ExtensionContext,
} from "@earendil-works/pi-coding-agent";
import { findReceiver } from "./find-receiver.ts";

const QUIT_LISTENER_KEY = Symbol.for("pi-deputy.onBeforeQuit");

interface SessionInternals {
	readonly _extensionsBound: boolean;
	_preparePrompt(text: string): Promise<{ text: string }>;
}

/** The session that `pi.getAllTools()` synchronously calls. Undefined while extensions are loading. */
function findAgentSession(pi: ExtensionAPI): AgentSession | undefined {
	try {
		return findReceiver(AgentSession.prototype, "getAllTools", () => pi.getAllTools());
	} catch {
		return undefined; // Pi's action methods throw until the session exists.
	}
}

export function getAgent(pi: ExtensionAPI): Agent {
	const session = findAgentSession(pi);
	if (!session) throw new Error("Pi's AgentSession was not found.");
	return session.agent;
}

/** The session's context, from the moment that Pi begins to emit `session_start` to the first extension. */
export function findSessionContext(pi: ExtensionAPI): ExtensionContext | undefined {
	const session = findAgentSession(pi);
	const isBound = (session as unknown as SessionInternals | undefined)?._extensionsBound;
	return isBound ? session?.extensionRunner.createContext() : undefined;
}

/** Expands `/template` and `/skill:name` as Pi does in a prompt. No `input` hook runs. */
export async function expandPrompt(pi: ExtensionAPI, text: string): Promise<string> {
	if (!text.startsWith("/")) return text;
	const view: SessionInternals = Object.assign(Object.create(findAgentSession(pi) ?? null), {
		_runInputHandlers: () => ({ text }),
	});
	return (await view._preparePrompt(text)).text;
}

/** Pi aborts the tool calls in progress before it emits `session_shutdown`, and has no event that precedes the abort. */
export function setBeforeQuitListener(pi: ExtensionAPI, listener: () => void): void {
	Reflect.set(findAgentSession(pi) ?? {}, QUIT_LISTENER_KEY, listener);
	const { prototype } = AgentSessionRuntime;
	if (QUIT_LISTENER_KEY in prototype) return;
	const { dispose } = prototype;
	Reflect.set(prototype, QUIT_LISTENER_KEY, true);
	prototype.dispose = function (this: AgentSessionRuntime) {
		Reflect.get(this.session, QUIT_LISTENER_KEY)?.();
		return dispose.call(this);
	};
}
