// The interfaces between a run and its child session.
import type { AgentToolResult } from "@earendil-works/pi-agent-core";
import type { ImageContent } from "@earendil-works/pi-ai";
import type { ExtensionUIContext, ExtensionUIDialogOptions } from "@earendil-works/pi-coding-agent";
import type { CachePrefix } from "../providers/prefix-gate.ts";
import type { RequestOutcome } from "../providers/rate-limiter.ts";
import type { ModelChoice } from "../runs/plan.ts";
import type { RunEvent } from "../runs/run.ts";
import type { CommandResult } from "../runs/verification.ts";

/** The calls that run inside a child, for an idle child. Arguments and results are JSON. */
export interface ChildApi {
	/** Runs `command` as one of the child's own `bash` calls. */
	runCommand(command: string): Promise<CommandResult>;
	abortCommands(): void;
	/** Resolves to false if the model is not available. */
	setModel(model: ModelChoice): Promise<boolean>;
}

/** A child's Pi session, in this process or in a subprocess. */
export interface ChildSession extends Omit<ChildApi, "abortCommands"> {
	/** Resolves when the child is idle again, whether it answered or failed. */
	prompt(text: string, images?: ImageContent[]): Promise<void>;
	abort(): Promise<void>;
	close(): Promise<void>;
}

export type ChildEvent =
	| Extract<RunEvent, { type: "stream" | "reply" | "toolCalled" | "commandEnded" | "usage" | "noteAdded" }>
	| { type: "requestStarted" }
	| { type: "compactionProgress"; isStreaming: boolean }
	| { type: "validationFailed"; reason: string }
	| { type: "fatalError"; reason: string };

export interface RunControlApi {
	emitEvent(event: ChildEvent): void;
	/** Called between turns. The next request carries `messages`. */
	pollMessages(): Promise<{ messages: string[]; shouldStop: boolean }>;
	/** Called when Pi's retries have ended with `error`. */
	selectFallbackModel(error: string): Promise<ModelChoice | undefined>;
	/** Rejects with the validation error when `value` does not match the schema. */
	submitAnswer(value: unknown): Promise<void>;
	/** The run ends once the other tool calls of the same message have finished. */
	submitQuestion(question: string): Promise<void>;
}

export interface ToolExecutionApi {
	/** Called before a tool that can write, or in a worktree before any. It may block the call, or rewrite its shell command. */
	authorizeToolCall(name: string, input: Record<string, unknown>): Promise<{ block?: string; command?: string }>;
	notifyCommandExit(): void;
	/** Runs a tool that only the parent has. */
	callParentTool(name: string, toolCallId: string, input: unknown): Promise<AgentToolResult<unknown>>;
	cancelToolCall(toolCallId: string): void;
}

export interface ProviderRequest {
	/** Unique within the run. */
	readonly id: number;
	readonly provider: string;
	readonly model: string;
	/** How often the provider has rejected it. */
	readonly attempt: number;
	readonly isCacheRefresh: boolean;
	readonly prefix?: CachePrefix;
}

export interface ProviderApi {
	/** Resolves when the request may be sent, or to an error message if it must not be. */
	acquireRequest(request: ProviderRequest): Promise<string | undefined>;
	notifyResponseStart(id: number): void;
	/** Follows every `acquireRequest`, and cancels one that is pending. Resolves to whether to send the request again. */
	releaseRequest(id: number, outcome: RequestOutcome): Promise<boolean>;
}

/** Every call from a child to its parent. Arguments and results are JSON, so they can cross processes. */
export type ParentApi = RunControlApi & ToolExecutionApi & ProviderApi;

/** A dialog that an extension opens for a child, in the shape of Pi's RPC protocol, which lacks `custom`. */
export type Dialog = { title: string; timeout?: number; blockedKind?: ExtensionUIDialogOptions["blockedKind"] } & (
	| { method: "select"; options: string[] }
	| { method: "confirm"; message: string }
	| { method: "input"; placeholder?: string }
	| { method: "editor"; prefill?: string }
	| { method: "custom"; args: Parameters<ExtensionUIContext["custom"]> }
);

export interface DialogHandler {
	ask(dialog: Dialog, signal?: AbortSignal): Promise<unknown>;
	notify(message: string, type?: "info" | "warning" | "error"): void;
}
