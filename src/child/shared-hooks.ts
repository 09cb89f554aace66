import type {
	Extension,
	ExtensionAPI,
	ExtensionContext,
	ExtensionRunner,
	ToolCallEvent,
} from "@earendil-works/pi-coding-agent";
import { CONVERSATION_METHODS, ENTRY_METHODS, type LiveExtensions, runForChild } from "../pi/live-extensions.ts";
import { PROTOCOL_TOOLS } from "./child-spec.ts";
import { createSharedContext, type SharedExtensionsOptions } from "./shared-context.ts";

/** Rules are the project's. Permission and prompt hooks also read their state from the parent's session. */
const PROJECT_MEMBERS = ["cwd", "isProjectTrusted"] as const;
const SESSION_MEMBERS = [...PROJECT_MEMBERS, "sessionManager"] as const;
const ALL_METHODS = [...CONVERSATION_METHODS, ...ENTRY_METHODS];
const UNCHECKED_RESULT_TEXT = "This result was dropped, because the extensions that check it had shut down.";

/** Runs the per-call hooks of the parent's live extensions for an in-process child. */
export function registerSharedHooks(pi: ExtensionAPI, options: SharedExtensionsOptions): void {
	/** The parent's extensions that handle one of `eventTypes`. */
	async function waitForListeners(eventTypes: readonly string[], ctx: ExtensionContext) {
		const { live, extensions } = await options.waitForExtensions().catch((error) => {
			// Pi continues after an error in most hooks, and would send a request that no hook has seen.
			ctx.abort();
			throw error;
		});
		// Pi's built-in extensions manage the parent's own tools. The child has its own codemode and tool search.
		const listeners = extensions.filter(
			({ path, handlers }) => !path.startsWith("builtin:") && eventTypes.some((type) => handlers.has(type)),
		);
		return { live, listeners };
	}

	/** Calls `emit` with a runner of the hooks of `listeners`. */
	async function runHooks<T>(
		live: LiveExtensions,
		listeners: readonly Extension[],
		ctx: ExtensionContext,
		parentMembers: readonly (keyof ExtensionContext)[],
		emit: (runner: ExtensionRunner) => Promise<T>,
	): Promise<T> {
		const createContext = () => createSharedContext(ctx, live.createContext(), parentMembers, options);
		const methods = parentMembers.includes("sessionManager") ? CONVERSATION_METHODS : ALL_METHODS;
		const redirection = { sessionId: options.spec.sessionId, via: "hook" as const, pi, methods, ui: ctx.ui };
		return runForChild(redirection, () => emit(live.createView(listeners, createContext)));
	}

	/** Runs the hooks for `eventTypes`, and again with the new instances if a reload began meanwhile. */
	async function forward<T>(
		eventTypes: readonly string[],
		ctx: ExtensionContext,
		parentMembers: readonly (keyof ExtensionContext)[],
		emit: (runner: ExtensionRunner) => Promise<T>,
	): Promise<T | undefined> {
		for (;;) {
			const { live, listeners } = await waitForListeners(eventTypes, ctx);
			if (listeners.length === 0) return undefined;
			const outcome = runHooks(live, listeners, ctx, parentMembers, emit);
			await Promise.allSettled([outcome]);
			if (!live.isShuttingDown) return outcome;
		}
	}

	/** Asks one extension at a time, so that a reload neither skips a rule nor repeats a dialog that was answered. */
	async function forwardToolCall(event: ToolCallEvent, ctx: ExtensionContext) {
		const consentingPaths = new Set<string>();
		for (;;) {
			const { live, listeners } = await waitForListeners([event.type], ctx);
			const nextPath = listeners.find(({ path }) => !consentingPaths.has(path))?.path;
			if (nextPath === undefined) return undefined;
			const dialogCount = options.getDialogCount();
			const selected = listeners.filter(({ path }) => path === nextPath);
			const [outcome] = await Promise.allSettled([
				runHooks(live, selected, ctx, SESSION_MEMBERS, (runner) => runner.emitToolCall(event)),
			]);
			if (outcome.status === "rejected") {
				if (!live.isShuttingDown) throw outcome.reason;
			} else if (outcome.value?.block) return outcome.value;
			// An extension that is shutting down may have dropped its rules, so only the user's own answer counts then.
			else if (!live.isShuttingDown || options.getDialogCount() > dialogCount) consentingPaths.add(nextPath);
		}
	}

	pi.on("before_agent_start", async (event, ctx) => {
		const { type, systemPrompt: _systemPrompt, systemPromptOptions, ...trigger } = event;
		const emit = (runner: ExtensionRunner) => runner.emitBeforeAgentStart(trigger, systemPromptOptions);
		Object.assign(systemPromptOptions, (await forward([type], ctx, SESSION_MEMBERS, emit))?.systemPromptOptions);
	});
	pi.on("tool_call", (event, ctx) => {
		if (PROTOCOL_TOOLS.includes(event.toolName)) return undefined;
		return forwardToolCall(event, ctx);
	});
	pi.on("tool_result", (event, ctx) => {
		if (PROTOCOL_TOOLS.includes(event.toolName)) return undefined;
		return forward([event.type], ctx, SESSION_MEMBERS, (runner) => runner.emitToolResult(event)).catch(() =>
			// The transcript must not keep a result that no hook has redacted.
			({ content: [{ type: "text" as const, text: UNCHECKED_RESULT_TEXT }], details: {}, isError: true }),
		);
	});
	pi.on("context_with_system", async (event, ctx) => ({
		messages: await forward(["context", event.type], ctx, PROJECT_MEMBERS, (runner) =>
			runner.emitContext(event.messages),
		),
	}));
	pi.on("before_provider_request", (event, ctx) =>
		forward([event.type], ctx, PROJECT_MEMBERS, (runner) => runner.emitBeforeProviderRequest(event.payload)),
	);
	pi.on("before_provider_headers", async (event, ctx) => {
		await forward([event.type], ctx, PROJECT_MEMBERS, (runner) => runner.emitBeforeProviderHeaders(event.headers));
	});
	pi.on("after_provider_response", (event, ctx) =>
		forward([event.type], ctx, PROJECT_MEMBERS, (runner) => runner.emit(event)),
	);
}
