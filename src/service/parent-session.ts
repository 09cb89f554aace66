import type { AgentTool, AgentToolResult } from "@earendil-works/pi-agent-core";
import type { ImageContent } from "@earendil-works/pi-ai";
import type { ExtensionAPI, ExtensionContext, ToolInfo } from "@earendil-works/pi-coding-agent";
import type { ChildSpec, PromptOptions } from "../child/child-spec.ts";
import type { InheritedExtensions } from "../child/shared-context.ts";
import { isExcluded } from "../config/extension-filter.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { type CallingChild, LiveExtensions } from "../pi/live-extensions.ts";
import type { Config, Role } from "../policy/roles.ts";
import { PI_TOOLS } from "../policy/tools.ts";
import { SubagentError } from "../runs/errors.ts";
import type { Run } from "../runs/run.ts";
import { ConfigService } from "./config-service.ts";
import { describeSession } from "./parent-info.ts";

/** What the entry point passes in each time Pi loads this extension. */
export interface ActivationContext {
	readonly pi: ExtensionAPI;
	readonly ctx: ExtensionContext;
	/** Whether the project held files that make Pi ask about trust when this process first opened it. */
	readonly piDecidedTrust: boolean;
	/** A hash of this package's source when it was loaded. */
	readonly codeVersion: string;
	/** In a reload, resolves at its end. Before that, permission hooks may not have started. */
	readonly reloadEnd?: Promise<unknown>;
	/** Holds the choice of `/subagent on` or `off`, and the roles that extensions register, until Pi exits. */
	readonly processState: { enabledOverride?: boolean; registeredRoles?: Map<string, Role> };
	getTools(): readonly AgentTool[];
	/** Runs `subagent` or `subagent_control`. */
	callTool(name: string, input: unknown, caller: CallContext): Promise<AgentToolResult<unknown>>;
}

/** The origin of a request. */
export interface CallContext {
	/** Absent for a model's tool call. */
	readonly origin?: "user" | "extension";
	/** Set if an extension calls from a hook or tool that runs for a child. */
	readonly callingChild?: CallingChild;
	/** The run's result is not delivered to the parent's model. */
	readonly isSilent?: boolean;
	/** Only the user can set it. */
	readonly detach?: boolean;
	/** Attached to the task. */
	readonly images?: readonly ImageContent[];
	/** The run that delegates, if the caller is a child. */
	readonly run?: Run;
	/** That run's worktree, and its request prefix, which a fork of it must repeat. */
	readonly childSpec?: Pick<ChildSpec, "declaredTools" | "prompt" | "fork" | "worktree">;
	/** The tool call in the parent's session. */
	readonly toolCallId?: string;
	readonly signal?: AbortSignal;
	onUpdate?(partial: AgentToolResult<unknown>): void;
}

/** One load of this extension into Pi. A reload creates a new one, and the old `pi` and `ctx` then throw. */
export class ParentSession {
	readonly pi: ExtensionAPI;
	readonly ctx: ExtensionContext;
	readonly activation: ActivationContext;
	readonly config: ConfigService;
	readonly #shutdownController = new AbortController();
	readonly shutdownSignal = this.#shutdownController.signal;
	readonly #extensions: LiveExtensions | SubagentError;
	/** The options of the parent's last system prompt, after all extensions. */
	finalPrompt: PromptOptions = {};

	constructor(activation: ActivationContext, onSettingsSaved: (config: Config) => void) {
		this.activation = activation;
		this.pi = activation.pi;
		this.ctx = activation.ctx;
		const describeParent = async (config: Config) => this.describe(config.settings.excludeExtensions).parentInfo;
		try {
			this.#extensions = new LiveExtensions(this.pi);
		} catch (error) {
			this.#extensions = new SubagentError("START_FAILED", getErrorMessage(error));
		}
		this.config = new ConfigService({ ...activation, signal: this.shutdownSignal, describeParent, onSettingsSaved });
	}

	close(): void {
		this.#shutdownController.abort();
	}

	/** Throws if they cannot be reached, which refuses every run. */
	getExtensions(): LiveExtensions {
		if (this.#extensions instanceof SubagentError) throw this.#extensions;
		return this.#extensions;
	}

	inheritExtensions(excludePatterns: readonly string[] = []): InheritedExtensions {
		const live = this.getExtensions();
		const extensions = live.list().filter((extension) => !isExcluded(extension, excludePatterns, this.ctx.cwd));
		return { live, extensions, pi: this.pi, getTools: this.activation.getTools };
	}

	/** The session as policy sees it, with the extensions and tools that `excludePatterns` leaves to a child. */
	describe(excludePatterns: readonly string[] = [], inScript = false) {
		const { live, extensions } = this.inheritExtensions(excludePatterns);
		const excludedPaths = live.list().flatMap((extension) => (extensions.includes(extension) ? [] : extension.path));
		const tools = this.pi.getAllTools();
		const isInherited = ({ sourceInfo }: ToolInfo) => !excludedPaths.includes(sourceInfo.path);
		const isReplacement = (tool: ToolInfo) => PI_TOOLS.includes(tool.name) && tool.sourceInfo.source !== "builtin";
		const replacedTools = tools.filter((tool) => isReplacement(tool) && isInherited(tool)).map(({ name }) => name);
		const inheritable = tools.filter((tool) => PI_TOOLS.includes(tool.name) || isInherited(tool));
		const parentInfo = describeSession(this.pi, this.ctx, inheritable, replacedTools, inScript);
		return { parentInfo, tools, extensions };
	}
}
