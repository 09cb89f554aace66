import { type JsonObject, validateToolArguments } from "@earendil-works/pi-ai";
import type { TSchema } from "typebox";
import { getErrorMessage } from "../lib/errors.ts";
import { SubagentError } from "../runs/errors.ts";

/** Coerces and checks `request` as Pi does for a tool call, for the front ends that make no tool call. */
export function validateParameters<Request extends object>(parameters: TSchema, request: Request): Request {
	const tool = { name: "subagent", description: "", parameters };
	try {
		return validateToolArguments(tool, { type: "toolCall", id: "", name: tool.name, arguments: request as JsonObject });
	} catch (error) {
		const violations = getErrorMessage(error).match(/(?<=^ {2}- ).*/gm) ?? [getErrorMessage(error)];
		throw new SubagentError("INVALID_ARGUMENT", `Invalid parameters: ${violations.join("; ")}.`);
	}
}
