// Pi does not expose a session's ExtensionRunner. test/contract/pi-internals.test.mjs fails when this access breaks.
import { AsyncLocalStorage } from "node:async_hooks";
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import {
	type BuildSystemPromptOptions,
	type Extension,
	type ExtensionAPI,
	type ExtensionContext,
	ExtensionRunner,
	type ExtensionUIContext,
	type ToolDefinition,
} from "@earendil-works/pi-coding-agent";
import { findReceiver } from "./find-receiver.ts";

/** The methods of `pi` that act on a conversation, and those that act on the entries of its session. */
export const CONVERSATION_METHODS = [
	...(["sendMessage", "sendUserMessage", "appendUsage", "getSessionName", "setSessionName"] as const),
	...(["getActiveTools", "setActiveTools", "setModel", "getThinkingLevel", "setThinkingLevel"] as const),
];
export const ENTRY_METHODS = ["appendEntry", "setLabel"] as const;
type SessionMethod = (typeof CONVERSATION_METHODS | typeof ENTRY_METHODS)[number];

const RUNNER_METHODS = [
	...["emit", "emitToolCall", "emitToolResult", "emitContext", "emitBeforeAgentStart", "emitBeforeProviderRequest"],
	...["emitBeforeProviderHeaders", "createContext", "createCommandContext", "getAllRegisteredTools", "getFlagValues"],
	...["hasUI", "getUIContext"],
];

interface RunnerInternals {
	readonly extensions: Extension[];
	readonly runtime: Record<SessionMethod, (...args: unknown[]) => unknown>;
}

const SPAWN_CHANNEL = "tracing:child_process.spawn:start";
const DIALOG_METHODS = ["select", "confirm", "input", "editor", "custom", "notify"] as const;

/** The child for which an extension's hook or tool runs. */
export interface CallingChild {
	readonly sessionId: string;
	readonly via: "hook" | "tool";
}

/** What replaces the parent's `pi` and `ctx.ui` while an extension runs for a child. */
interface Redirection extends CallingChild {
	readonly pi: ExtensionAPI;
	/** The methods of `pi` that are replaced. */
	readonly methods: readonly SessionMethod[];
	readonly ui: ExtensionUIContext;
	/** The default directory of `pi.exec`. */
	readonly execDirectory?: { readonly parent: string; readonly child: string };
}

interface RedirectionStore extends CallingChild {
	/** Undefined once the hook or tool has settled. */
	current?: Redirection;
}

const redirections = new AsyncLocalStorage<RedirectionStore | undefined>();

/** Applies `redirection` to every extension, for the calls that `task` makes until it settles. */
export async function runForChild<T>(redirection: Redirection, task: () => Promise<T>) {
	const { sessionId, via, execDirectory } = redirection;
	const store: RedirectionStore = { sessionId, via, current: redirection };
	// `pi.exec` holds the parent's cwd in a closure. A server, which may outlive the child, differs by having an input.
	const redirectSpawn = (message: unknown) => {
		const { options } = message as { options: { cwd?: string; stdio?: (string | { type: string })[] } };
		// Node has normalized `stdio` to objects at this point, and Bun has not.
		const stdin = options.stdio?.[0];
		const stdinType = typeof stdin === "string" ? stdin : stdin?.type;
		const isExec = options.cwd === execDirectory?.parent && stdinType === "ignore";
		if (isExec && redirections.getStore() === store) options.cwd = execDirectory?.child;
	};
	if (execDirectory) subscribe(SPAWN_CHANNEL, redirectSpawn);
	try {
		return await redirections.run(store, task);
	} finally {
		unsubscribe(SPAWN_CHANNEL, redirectSpawn);
		// A timer or connection that `task` started keeps this store, and may outlive the child.
		store.current = undefined;
	}
}

/** Makes `owner[name]` call the method of the object that `selectTarget` returns, if any, inside `runForChild`. */
function redirectMethod(owner: object, name: string, selectTarget: (redirection: Redirection) => object | undefined) {
	const parentMethod = Reflect.get(owner, name);
	Reflect.set(owner, name, (...args: unknown[]) => {
		const redirection = redirections.getStore()?.current;
		const target = redirection && selectTarget(redirection);
		return Reflect.apply(target ? Reflect.get(target, name) : parentMethod, target ?? owner, args);
	});
}

/** Returns a getter for the session id of the child whose hook or tool calls this. It is undefined once that settles. */
export function trackCallingChild(): () => string | undefined {
	const store = redirections.getStore();
	return () => store?.current?.sessionId;
}

/** The child whose hook or tool began the current asynchronous work, even if it did not await that work. */
export function getCallingChild(): CallingChild | undefined {
	return redirections.getStore();
}

/** Runs `task` without redirection, even inside `runForChild`. */
export function runForParent<T>(task: () => T): T {
	return redirections.run(undefined, task);
}

/** The runner of `pi`'s session. `pi.getCommands()` synchronously calls one of its methods. Throws if that has changed. */
export function getExtensionRunner(pi: ExtensionAPI): ExtensionRunner {
	const runner = findReceiver(ExtensionRunner.prototype, "getRegisteredCommands", () => pi.getCommands());
	const { extensions, runtime } = (runner ?? {}) as Partial<RunnerInternals>;
	const hasMethods = (target: object | undefined, names: readonly string[]) =>
		names.every((name) => target && typeof Reflect.get(target, name) === "function");
	// A view selects extensions through this field, so it must be the one that holds this extension's own hooks.
	const hasExtensions = Array.isArray(extensions) && extensions.some(({ handlers }) => handlers?.size > 0);
	if (runner && hasExtensions && hasMethods(runner, RUNNER_METHODS) && hasMethods(runtime, CONVERSATION_METHODS))
		return runner;
	throw new Error(
		"This version of Pi has moved its extension runner, so a child could not obey your extensions. Update pi-deputy.",
	);
}

/** Makes `pi`'s session skip all `tool_call` and `tool_result` hooks for these tools. */
export function hideToolsFromHooks(pi: ExtensionAPI, toolNames: readonly string[]): void {
	const runner = getExtensionRunner(pi);
	const [emitToolCall, emitToolResult] = [runner.emitToolCall.bind(runner), runner.emitToolResult.bind(runner)];
	runner.emitToolCall = async (event) => (toolNames.includes(event.toolName) ? undefined : emitToolCall(event));
	runner.emitToolResult = async (event) => (toolNames.includes(event.toolName) ? undefined : emitToolResult(event));
}

/** Adds `members` to each `ctx` that `pi`'s session creates from now on. */
export function extendContexts(pi: ExtensionAPI, members: object): void {
	const runner = getExtensionRunner(pi);
	const createContext = runner.createContext.bind(runner);
	runner.createContext = () => Object.assign(createContext(), members);
}

/**
 * In a session without a UI, a `ctx` that an extension keeps gets that of the child for which it runs. Pi's default
 * would decline each dialog, as if the user had. Call it before the other extensions' `session_start`.
 */
export function lendChildUi(pi: ExtensionAPI): void {
	const runner = getExtensionRunner(pi);
	const defaultUi = runner.getUIContext();
	// Children without a UI share `defaultUi`, so it must not change.
	const uiContext = Object.create(defaultUi);
	for (const name of DIALOG_METHODS) redirectMethod(uiContext, name, ({ ui }) => ui);
	const hasUI = () => (redirections.getStore()?.current?.ui ?? defaultUi) !== defaultUi;
	Object.assign(runner, { uiContext, hasUI });
}

/** Calls `onShutdown` in place of every `session_shutdown` handler. Returns a function that runs those of Pi's own extensions. */
export function replaceShutdown(pi: ExtensionAPI, onShutdown: () => Promise<void>): () => Promise<void> {
	const runner = getExtensionRunner(pi);
	const { emit } = runner;
	runner.emit = new Proxy(emit, {
		apply: (_, receiver, [event]) => (event.type === "session_shutdown" ? onShutdown() : emit.call(receiver, event)),
	});
	const extensions = (runner as unknown as RunnerInternals).extensions.filter(({ path }) =>
		path.startsWith("builtin:"),
	);
	const view = Object.assign(Object.create(runner), { extensions });
	return async () => void (await emit.call(view, { type: "session_shutdown", reason: "quit" }));
}

/** The extension instances of one load of the parent session. A reload replaces all of them. */
export class LiveExtensions {
	readonly #runner: ExtensionRunner;
	#isShuttingDown = false;

	constructor(pi: ExtensionAPI) {
		const runner = getExtensionRunner(pi);
		const { runtime } = runner as unknown as RunnerInternals;
		this.#runner = runner;
		// An extension that loads before this one drops its rules before our own `session_shutdown` handler runs.
		runner.emit = new Proxy(runner.emit, {
			apply: (emit, receiver, [event]) => {
				this.#isShuttingDown ||= event.type === "session_shutdown";
				return emit.call(receiver, event);
			},
		});
		for (const name of [...CONVERSATION_METHODS, ...ENTRY_METHODS])
			redirectMethod(runtime, name, ({ pi, methods }) => (methods.includes(name) ? pi : undefined));
		// An extension may open its dialogs through a `ctx` that it kept from `session_start`.
		if (runner.hasUI()) for (const name of DIALOG_METHODS) redirectMethod(runner.getUIContext(), name, ({ ui }) => ui);
	}

	get isShuttingDown(): boolean {
		return this.#isShuttingDown;
	}

	/** In load order, without pi-deputy itself. */
	list(): Extension[] {
		return (this.#runner as unknown as RunnerInternals).extensions.filter(
			({ tools }) => !tools.has("subagent_control"),
		);
	}

	listTools(extensions: readonly Extension[]): ToolDefinition[] {
		return this.createView(extensions)
			.getAllRegisteredTools()
			.map(({ definition }) => definition);
	}

	/** A runner that calls only the hooks of `extensions`, with the context from `createContext`. */
	createView(extensions: readonly Extension[], createContext?: () => ExtensionContext): ExtensionRunner {
		return Object.assign(Object.create(this.#runner), { extensions }, createContext && { createContext });
	}

	createContext(): ExtensionContext {
		return this.#runner.createContext();
	}

	getFlagValues(): ReadonlyMap<string, string | boolean> {
		return this.#runner.getFlagValues();
	}

	/** The options of the parent's system prompt before any `before_agent_start` hook has changed them. */
	getBasePromptOptions(): BuildSystemPromptOptions {
		return this.#runner.createCommandContext().getSystemPromptOptions();
	}
}
