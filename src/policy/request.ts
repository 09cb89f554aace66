import type { Api, Model } from "@earendil-works/pi-ai";
import type { Thinking, ToolAccess } from "../runs/plan.ts";
import type { SubagentRequest } from "./parameters.ts";
import type { Config, Role } from "./roles.ts";

export type ChatModel = Model<Api>;

export interface ParentTools {
	readonly active: readonly string[];
	/** Not declared, but reachable through codemode or tool search. */
	readonly deferredTools: readonly string[];
	readonly registered: readonly string[];
	/** Pi's tools that an extension has replaced, and may run on another machine. */
	readonly replaced: readonly string[];
	/** The parent has a tool allowlist, so its children cannot use tools that are registered later. */
	readonly hasAllowlist: boolean;
	/** Set when the parent is a child itself. */
	readonly limits?: Pick<ToolAccess, "shell" | "network">;
}

/** The caller's state that policy depends on. */
export interface ParentInfo {
	readonly cwd: string;
	/** 0 for the user's own session. */
	readonly depth: number;
	/** For an extension's request from a child's hook or tool: that child's depth, from which `maxDepth` counts. */
	readonly callingChildDepth?: number;
	readonly inScript: boolean;
	readonly model: ChatModel | undefined;
	/** The model id used to infer the vendor. For a virtual model, the id of the last physical model. */
	readonly physicalId: string;
	readonly thinking: Thinking;
	readonly tools: ParentTools;
	/** Models with credentials. */
	readonly available: readonly ChatModel[];
	readonly scoped: readonly ChatModel[];
}

/** The inputs of each step that resolves a plan. A step adds to `notes` what the result should report. */
export interface ResolveContext {
	readonly request: SubagentRequest;
	readonly config: Config;
	readonly role: Role;
	readonly notes: string[];
}

export const FROM_CALL = "the call";
export const FROM_PARENT = "the parent";

/** A value and where it came from. */
export interface Sourced<T> {
	readonly value: T;
	readonly source: string;
}
