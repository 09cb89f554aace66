// The calls between a parent and a child subprocess, over Node's IPC channel.
import { createBirpc } from "birpc";
import { getErrorMessage } from "../lib/errors.ts";
import type { ChildSpec } from "./child-spec.ts";
import type { ChildApi, ParentApi } from "./protocol.ts";

export interface SubprocessApi extends ParentApi {
	getSpec(): ChildSpec;
	/** Pi's RPC output also reports this, but there it could overtake the events before it. */
	notifySettled(): void;
	/** Resolves once the parent has received every earlier call. */
	flush(): void;
}

interface IpcChannel {
	send?(message: object, callback: () => void): unknown;
	on(event: "message", listener: (message: unknown) => void): unknown;
}

/** Serves `functions` on `channel`, and returns a proxy of the other side's. JSON cannot carry an `Error`. */
export function connectIpc<Remote extends SubprocessApi | ChildApi>(
	channel: IpcChannel,
	functions: SubprocessApi | ChildApi,
) {
	return createBirpc<Remote, object>(functions, {
		post: (message) => void channel.send?.(message, () => {}),
		on: (listener) => void channel.on("message", listener),
		serialize: (message) => (message.e ? { ...message, e: getErrorMessage(message.e) } : message),
		deserialize: (message) => (message.e ? { ...message, e: new Error(message.e) } : message),
		eventNames: [
			"emitEvent",
			"notifyCommandExit",
			"notifyResponseStart",
			"cancelToolCall",
			"notifySettled",
			"abortCommands",
		] as (keyof Remote)[],
		timeout: -1,
	});
}
