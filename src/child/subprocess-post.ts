import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { ChildSpec } from "./child-spec.ts";
import { createDeltaBuffer } from "./delta-buffer.ts";
import type { SubprocessApi } from "./ipc.ts";
import { registerPostHooks } from "./post-hooks.ts";

/** The last extension of a child subprocess. */
export default function initSubprocessPost(pi: ExtensionAPI): void {
	const connection: { spec: ChildSpec; parent: SubprocessApi } = Reflect.get(
		globalThis,
		Symbol.for("pi-deputy.connection"),
	);
	const buffer = createDeltaBuffer(connection.parent);
	registerPostHooks(pi, connection.spec, buffer.parent);
	pi.on("message_update", (event) => buffer.push(event.assistantMessageEvent));
	process.on("exit", buffer.flush);
	pi.on("agent_settled", () => connection.parent.notifySettled());
	pi.on("session_shutdown", () => connection.parent.flush());
}
