import type { AgentToolResult } from "@earendil-works/pi-agent-core";
import type { ImageContent } from "@earendil-works/pi-ai";
import type { ChildSpec } from "../child/child-spec.ts";
import type { DialogHandler } from "../child/protocol.ts";
import type { InProcessResources } from "../drivers/in-process.ts";
import type { Judge } from "../judge/judge.ts";
import type { AnswerSchema } from "../policy/answer-schema.ts";
import type { ProviderScheduler } from "../providers/scheduler.ts";
import type { Machine } from "../runs/plan.ts";
import type { WorktreeSpec } from "../workspace/worktree/worktree-workspace.ts";
import type { WriteTracker } from "../workspace/write-tracker.ts";
import type { Continuity } from "./continuity.ts";
import type { WorktreeSetup } from "./worktree-setup.ts";

/** A run's input. It is built at the call, because a queued run may start after a reload. */
export interface RunSpec {
	readonly child: Omit<ChildSpec, "id" | "sessionId" | "sessionFile">;
	readonly resources: Omit<InProcessResources, "waitForExtensions">;
	readonly excludePatterns: readonly string[];
	readonly firstMessage: string;
	/** Attached to `firstMessage`. */
	readonly images: readonly ImageContent[];
	readonly env: Record<string, string>;
	readonly providerConcurrency: Readonly<Record<string, number>>;
	readonly hasUI: boolean;
	/** Extension tools that have `readOnlyHint`. */
	readonly readOnlyTools: readonly string[];
	readonly schema?: AnswerSchema;
	readonly worktree?: Omit<WorktreeSpec, "record" | "id" | "agent" | "task">;
	readonly worktreeSetup?: WorktreeSetup;
	/** With `machine`: those that it matches, and what the child is told about the ignored paths that it lacks. */
	readonly machines?: readonly Machine[];
	readonly missingPathsText?: string;
	readonly judge?: Pick<Judge, "spec" | "registry">;
}

/** The services that a run's owner provides, so that the runner does not depend on a parent session. */
export interface RunEnvironment extends Pick<InProcessResources, "waitForExtensions"> {
	readonly writeTracker: WriteTracker;
	readonly continuity: Continuity;
	/** By provider, shared by all of the owner's runs. A run adds the one that it needs. */
	readonly schedulers: Map<string, ProviderScheduler>;
	/** Absent without a UI. */
	readonly dialogHandler?: DialogHandler;
	callParentTool(
		name: string,
		toolCallId: string,
		input: unknown,
		signal: AbortSignal,
	): Promise<AgentToolResult<unknown>>;
}
