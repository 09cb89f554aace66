import type { BuildSystemPromptOptions, ToolInfo } from "@earendil-works/pi-coding-agent";
import type { AnswerTool } from "../policy/answer-tool.ts";
import { type Plan, QUESTION_TOOL } from "../runs/plan.ts";
import type { ShellSettings } from "../shell/command-wrapper.ts";
import type { WorktreeMapping } from "../shell/parent-paths.ts";

export type PromptOptions = Partial<BuildSystemPromptOptions>;

export const ANSWER_TOOL = "final_answer";
export const MESSAGE_TYPE = "subagent-message";
/** Tools that only talk to the parent, so the user's hooks do not see them. */
export const PROTOCOL_TOOLS = [ANSWER_TOOL, QUESTION_TOOL];

export interface SubprocessSpec {
	/** Paths of extension files, and `builtin:` names. */
	readonly extensions: readonly string[];
	readonly flags: readonly [string, string | boolean][];
	/** MCP servers for this child alone, by name. */
	readonly mcpServers: Readonly<Record<string, object>>;
	/** By provider: keys that exist only in the parent's memory, such as that of `--api-key`. */
	readonly apiKeys: Readonly<Record<string, string>>;
}

/** All that a child needs to set itself up. It is JSON, so that it can go to another process. */
export interface ChildSpec {
	readonly id: string;
	readonly sessionId: string;
	readonly sessionFile: string;
	readonly plan: Plan;
	readonly cwd: string;
	/** The cwd of the user's session. */
	readonly projectCwd: string;
	readonly worktree?: WorktreeMapping;
	/** With `machine`: the counterparts there of the worktree's root and of the home directory. */
	readonly machine?: { readonly root: string; readonly home: string };
	/** The plan's tools and `ask_parent`, or for a fork all of the parent's, so that the request stays the same. */
	readonly declaredTools: readonly string[];
	/** The parent's extension tools that the child may use. It proxies those that it does not have itself. */
	readonly proxyableTools: readonly (ToolInfo & { promptSnippet?: string })[];
	/** Which of Pi's own codemode and tool search it loads. They must see the child's tools, so they are not proxied. */
	readonly ownMetaTools: readonly string[];
	/** Pi's tools that one of the child's extensions replaces. */
	readonly replacedTools: readonly string[];
	readonly prompt: PromptOptions;
	/** For a fork: the parent's finished prompt, the session id that keys its cache, and whether it is itself a child. */
	readonly fork?: { readonly prompt: PromptOptions; readonly cacheKey: string; readonly isOfChild?: boolean };
	readonly answerTool?: AnswerTool;
	/** Each `provider/id:thinking` that `allowedModels` permits, if it is set. */
	readonly allowedModelSpecs?: readonly string[];
	readonly isTrusted: boolean;
	/** Whether the parent runs in Pi's terminal UI. */
	readonly isTerminal?: boolean;
	readonly shell: ShellSettings;
	/** Set with `process: true`. */
	readonly subprocess?: SubprocessSpec;
}

/** `ctx.subagent`, by which an extension can tell that a call is a child's. These names are public. */
export function describeSubagent({ id, plan, sessionId, cwd }: ChildSpec) {
	return { id, agent: plan.agent, sessionId, cwd };
}

/** Whether the command wrapper applies `shellCommandPrefix`, because it may have to run inside a sandbox. */
export function isPrefixWrapped({ plan, worktree }: Pick<ChildSpec, "plan" | "worktree">): boolean {
	return plan.access.shell !== "full" || worktree !== undefined;
}

/** Pi's `--tools` and `--exclude-tools` for this child. */
export function buildToolFilters({ plan: { access }, declaredTools, proxyableTools, answerTool }: ChildSpec): {
	allow: string[];
	deny: string[];
} {
	const named = [
		...declaredTools,
		...proxyableTools.map(({ name }) => name),
		...access.deferredTools,
		...(answerTool ? [ANSWER_TOOL] : []),
	];
	// Pi keeps every MCP tool unless some entry starts with mcp__.
	const allow = [...new Set(named), "mcp__", ...(access.allowedPatterns ?? (access.deniedTools ? ["*"] : []))];
	return { allow, deny: (access.deniedTools ?? []).filter((name) => !allow.includes(name)) };
}
