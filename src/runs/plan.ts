import { globToRegExp } from "../lib/strings.ts";

export const THINKING_LEVELS = ["off", "minimal", "low", "medium", "high", "xhigh", "max"] as const;
export type Thinking = (typeof THINKING_LEVELS)[number];

export interface ModelChoice {
	readonly provider: string;
	readonly id: string;
	readonly thinking: Thinking;
}

export interface Budget {
	readonly maxTurns: number;
	readonly timeoutMs: number;
	readonly maxCost?: number;
	readonly stallMs: number;
}

export interface ToolAccess {
	/** Declared to the child's model. */
	readonly tools: readonly string[];
	/** Not declared, and callable only through codemode or tool search. */
	readonly deferredTools: readonly string[];
	/** Denylist, set only when the child has no allowlist. Any other tool is allowed, also one registered later. */
	readonly deniedTools?: readonly string[];
	/** Limits the other tools to these patterns. Set when the child has extensions whose tools the parent cannot list. */
	readonly allowedPatterns?: readonly string[];
	/** `workspace` is a read-only shell that may write in the child's directory. It confines the edit tools too. */
	readonly shell: "full" | "workspace" | "read-only";
	readonly network: boolean;
	/** Whether it may call `ask_parent`. Absent in journals from before that tool. */
	readonly canAsk?: boolean;
}

export interface RolePrompt {
	readonly text: string;
	readonly mode: "append" | "replace";
	readonly contextFiles: boolean;
	/** Skills to preload, or false for no skills at all. */
	readonly skills: readonly string[] | false;
}

/** What the queue needs to know of a machine. */
export interface MachineLimit {
	readonly name: string;
	readonly maxConcurrent?: number;
}

/** An entry of the `machines` setting. */
export interface Machine extends MachineLimit {
	readonly command: readonly string[];
	readonly setup?: string;
	readonly passEnv?: readonly string[];
}

/** Everything decided about a run before it starts. storage/journal-schema.ts maps it to its stored form. */
export interface Plan {
	readonly agent: string;
	/** The call's `name`, by which the child can be looked up. */
	readonly name?: string;
	readonly color?: string;
	readonly task: string;
	readonly cwd: string;
	readonly depth: number;
	readonly model: ModelChoice;
	readonly requestedModel?: string;
	readonly requestedThinking?: Thinking;
	/** Set when a resumed run keeps a fallback model: the model that was originally selected. */
	readonly preferredModel?: ModelChoice;
	readonly fallbacks: readonly ModelChoice[];
	/** A shell command that must exit 0 before the run counts as completed. */
	readonly verify?: string;
	/** The models that continue in turn while `verify` fails. */
	readonly escalationModels?: readonly ModelChoice[];
	readonly access: ToolAccess;
	readonly rolePrompt: RolePrompt;
	readonly budget: Budget;
	readonly background: boolean;
	/** Detach the run once it is in the background. */
	readonly detach?: boolean;
	readonly worktree: boolean;
	/** The id or branch of the unapplied work that its worktree starts from. */
	readonly base?: string;
	/** The name or pattern of the machine that runs its tools. */
	readonly machine?: string;
	/** The machines that `machine` matches. */
	readonly machineLimits?: readonly MachineLimit[];
	readonly process: boolean;
	readonly fork: boolean;
	/** A JSON Schema, as JSON text. */
	readonly schema?: string;
	readonly notes: readonly string[];
}

export const DELEGATING_TOOLS = ["subagent", "subagent_control"];
export const QUESTION_TOOL = "ask_parent";
export const EDIT_TOOLS = ["edit", "write"];

export function formatModelName({ provider, id }: { provider: string; id: string }): string {
	return `${provider}/${id}`;
}

export function formatModelSpec(choice: { provider: string; id: string; thinking: string }): string {
	return `${formatModelName(choice)}:${choice.thinking}`;
}

export function listPlanProviders({ model, fallbacks, escalationModels = [] }: Plan): string[] {
	return [model, ...fallbacks, ...escalationModels].map(({ provider }) => provider);
}

export function canEdit(tools: readonly string[]): boolean {
	return EDIT_TOOLS.some((name) => tools.includes(name));
}

export function isToolAllowed(
	{ tools, deferredTools, deniedTools, allowedPatterns = ["*"], canAsk = false }: ToolAccess,
	name: string,
): boolean {
	if (name === QUESTION_TOOL) return canAsk;
	if (tools.includes(name) || deferredTools.includes(name)) return true;
	const matches = (pattern: string) => pattern === name || (pattern.includes("*") && globToRegExp(pattern).test(name));
	return deniedTools !== undefined && !deniedTools.some(matches) && allowedPatterns.some(matches);
}

export function describeAccess({ tools, shell }: ToolAccess): string {
	if (canEdit(tools)) return "writes";
	return shell !== "read-only" && tools.includes("bash") ? `${shell} shell` : "read-only";
}

/** What the shell lacks where there is no sandbox, if the role asked for it. */
export function describeSandboxNeed({ tools, shell, network }: ToolAccess): string | undefined {
	if (shell === "full" || !tools.includes("bash")) return undefined;
	if (shell === "workspace") return "Its shell cannot write";
	return network ? "Its shell has no network" : undefined;
}
