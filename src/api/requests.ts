import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { getErrorMessage } from "../lib/errors.ts";
import { isRecord } from "../lib/objects.ts";
import { SubagentError } from "../runs/errors.ts";
import type { SubagentService } from "../service/subagent-service.ts";
import { METHOD_HANDLERS, type SessionMethod } from "./methods.ts";
import type { ApiErrorCode, ApiResponse } from "./types.ts";

/** Increases only with a change that breaks existing clients. */
const API_VERSION = 1;
/** Any other method would outlive the session, or wait for a reload that is itself waiting for the reply. */
const METHODS_AFTER_SHUTDOWN = ["list", "listRoles", "stop"];

export interface ApiHost {
	readonly pi: ExtensionAPI;
	/** Resolves once the session has started. */
	getService(): Promise<SubagentService>;
	isShutDown(): boolean;
}

const createErrorResponse = (code: ApiErrorCode, message: string): ApiResponse => ({ error: { code, message } });

/** Replies exactly once to the payload of a `pi-deputy:request` event, whatever it holds. */
export async function handleApiRequest(host: ApiHost, payload: unknown): Promise<void> {
	const request = isRecord(payload) ? payload : {};
	const channel = `pi-deputy:response:${request.requestId}`;
	const response = await createResponse(host, request).catch((error) =>
		createErrorResponse(error?.name === "SubagentError" ? error.code : "INTERNAL_ERROR", getErrorMessage(error)),
	);
	try {
		host.pi.events.emit(channel, response);
	} catch {
		// A reload has invalidated `pi` since the request arrived.
		(await host.getService()).emitEvent(channel, response);
	}
}

async function createResponse(host: ApiHost, request: Record<string, unknown>): Promise<ApiResponse> {
	const { requestId, method } = request;
	const params = request.params ?? {};
	if (!["string", "number"].includes(typeof requestId) || typeof method !== "string" || !isRecord(params)) {
		const message = "A request needs a string `requestId` and a string `method`. `params`, if given, is an object.";
		throw new SubagentError("INVALID_ARGUMENT", message);
	}
	if (method === "getVersion") return { result: API_VERSION };
	if (!Object.hasOwn(METHOD_HANDLERS, method)) {
		const methods = [...Object.keys(METHOD_HANDLERS), "getVersion"].join(", ");
		return createErrorResponse("METHOD_NOT_FOUND", `Unknown method "${method}". Use one of: ${methods}.`);
	}
	if (host.isShutDown() && !METHODS_AFTER_SHUTDOWN.includes(method))
		throw new SubagentError("CANCELLED", `${method} is not available after session_shutdown.`);
	const service = await host.getService();
	const caller = { origin: "extension", callingChild: service.getCallingChild() } as const;
	const handler = METHOD_HANDLERS[method as SessionMethod];
	const callMethod = async () => service.runForParent(() => handler(service, params, caller));
	const result = await (method === "wait" ? service.lendCallerSlot(callMethod) : callMethod());
	// A copy, so that a listener cannot change a run.
	return { result: structuredClone(result) };
}
