// The published types of the API for extensions: `import type { … } from "pi-deputy/api"`. See docs/api.md.
// A client's compiler checks every file that this one reaches, so those must compile under any tsconfig.
import type { ControlRequest, SubagentRequest } from "../policy/parameters.ts";
import type { ApplyOutcome, DiffOutcome, DiscardOutcome } from "../runs/changes.ts";
import type { ErrorCode } from "../runs/errors.ts";
import type { RunResult } from "../runs/result-schema.ts";

export type { ApplyOutcome, DiffOutcome, DiscardOutcome, RunResult };

export type ApiErrorCode = ErrorCode | "METHOD_NOT_FOUND" | "INTERNAL_ERROR";

export interface StartParams extends Omit<SubagentRequest, "schema" | "unknownParameters"> {
	readonly schema?: string | object;
	/** Delivers the result to the parent's model too. Default: false. */
	readonly notifyParent?: boolean;
}

/** The keys of a role file, with its body as `prompt`. */
export interface RoleDefinition {
	readonly name: string;
	readonly description?: string;
	readonly prompt?: string;
	readonly tools?: readonly string[];
	readonly model?: string;
	readonly [key: string]: unknown;
}

/** A role, with the user's overrides from `agents.<role>`. */
export interface RoleInfo extends RoleDefinition {
	readonly scope: "built-in" | "package" | "user" | "project";
	readonly file?: string;
	readonly prompt: string;
	/** Why the role refuses to run. */
	readonly error?: string;
}

type ControlParams<Name extends keyof ControlRequest = never> = { readonly id: string } & Pick<ControlRequest, Name>;

export interface ApiMethods {
	start: { params: StartParams; result: RunResult };
	/** The result is an array if `id` is absent or "all". */
	wait: { params: { readonly id?: string }; result: RunResult | RunResult[] };
	steer: { params: ControlParams & { readonly message: string }; result: RunResult };
	/** The result is an array if `id` is "all". */
	stop: { params: ControlParams; result: RunResult | RunResult[] };
	diff: { params: ControlParams<"paths">; result: DiffOutcome };
	apply: { params: ControlParams<"paths" | "force">; result: ApplyOutcome };
	discard: { params: ControlParams; result: DiscardOutcome };
	list: { params: undefined; result: RunResult[] };
	listRoles: { params: undefined; result: RoleInfo[] };
	registerRole: { params: RoleDefinition; result: RoleInfo };
	getVersion: { params: undefined; result: number };
}

export type ApiMethod = keyof ApiMethods;

/** The payload of `pi-deputy:request`. */
export interface ApiRequest<Method extends ApiMethod = ApiMethod> {
	readonly requestId: string;
	readonly method: Method;
	readonly params?: ApiMethods[Method]["params"];
}

/** The payload of `pi-deputy:response:<requestId>`. */
export type ApiResponse<Method extends ApiMethod = ApiMethod> =
	| { readonly result: ApiMethods[Method]["result"]; readonly error?: undefined }
	| { readonly result?: undefined; readonly error: { readonly code: ApiErrorCode; readonly message: string } };
