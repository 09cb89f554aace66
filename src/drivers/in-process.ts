import {
	type AgentSession,
	createAgentSession,
	createCodemodeExtension,
	createToolSearchExtension,
	type ExtensionFactory,
	type ExtensionUIContext,
	type ExtensionUIDialogOptions,
	type InlineExtension,
	type LoadExtensionsResult,
	type ModelRuntime,
	type ResourceLoader,
	SessionManager,
	SettingsManager,
	type ToolDefinition,
} from "@earendil-works/pi-coding-agent";
import { createChildApi } from "../child/child-api.ts";
import { buildToolFilters, type ChildSpec } from "../child/child-spec.ts";
import { createDeltaBuffer } from "../child/delta-buffer.ts";
import { registerPostHooks } from "../child/post-hooks.ts";
import { registerPreHooks } from "../child/pre-hooks.ts";
import type { ChildApi, ChildSession, Dialog, DialogHandler, ParentApi } from "../child/protocol.ts";
import type { InheritedExtensions } from "../child/shared-context.ts";
import { registerSharedHooks } from "../child/shared-hooks.ts";
import { registerSharedTools } from "../child/shared-tools.ts";
import { reserveScriptWorkers } from "../pi/codemode-workers.ts";
import { skipUnhandledEvents, startExtensions } from "../pi/internals.ts";
import { runForParent } from "../pi/live-extensions.ts";
import { formatModelName } from "../runs/plan.ts";

/** What an in-process child shares with its parent. */
export interface InProcessResources {
	readonly modelRuntime: ModelRuntime;
	readonly settings: ReturnType<SettingsManager["getSettings"]>;
	waitForExtensions(): Promise<InheritedExtensions>;
}

export async function openInProcess(
	spec: ChildSpec,
	parent: ParentApi,
	dialogHandler: DialogHandler | undefined,
	resources: InProcessResources,
	machineTools: readonly ToolDefinition[] = [],
): Promise<ChildSession> {
	const buffer = createDeltaBuffer(bindToParent(parent));
	const disposeController = new AbortController();
	let dialogCount = 0;
	const shared = {
		spec,
		disposeSignal: disposeController.signal,
		waitForExtensions: resources.waitForExtensions,
		getDialogCount: () => dialogCount,
	};
	const childApi = Promise.withResolvers<ChildApi>();
	const registerHooks: ExtensionFactory = async (pi) => {
		childApi.resolve(createChildApi(pi));
		for (const tool of machineTools) pi.registerTool(tool);
		registerPreHooks(pi, spec);
		registerSharedHooks(pi, shared);
		await registerSharedTools(pi, shared);
		registerPostHooks(pi, spec, buffer.parent);
	};
	const metaToolFactories = spec.ownMetaTools.map((name) =>
		name === "codemode" ? createCodemodeExtension() : createToolSearchExtension(),
	);
	const session = await createSession(spec, [registerHooks, ...metaToolFactories], resources);
	skipUnhandledEvents(session.extensionRunner);
	const releaseWorkers = spec.declaredTools.includes("codemode") ? reserveScriptWorkers() : undefined;
	let isAborted = false;
	session.agent.subscribe((event) => {
		if (event.type === "message_update") buffer.push(event.assistantMessageEvent);
		// An abort is lost while a hook delays the prompt, and this listener outlives `dispose`.
		if (isAborted) session.agent.abort();
	});
	const uiContext =
		dialogHandler &&
		forwardDialogs(session.extensionRunner.getUIContext(), bindToParent(dialogHandler), () => dialogCount++);
	// A permission hook may ask only in the terminal, or with another kind of dialog there.
	const uiMode = spec.isTerminal ? "tui" : "rpc";
	await session.bindExtensions({ mode: dialogHandler ? uiMode : "print", uiContext });
	const { abortCommands, ...methods } = await childApi.promise;
	return {
		...methods,
		prompt: (text, images) => session.prompt(text, { images, expandPromptTemplates: false, source: "rpc" }),
		abort() {
			isAborted = true;
			abortCommands();
			return session.abort();
		},
		async close() {
			releaseWorkers?.();
			await session.extensionRunner.emit({ type: "session_shutdown", reason: "quit" });
			disposeController.abort("disposed");
			session.dispose();
		},
	};
}

/** The parent's side writes to the parent's session, also when a shared extension's call leads there. */
function bindToParent<T extends object>(functions: T): T {
	const entries = Object.entries(functions).map(([name, target]) => [
		name,
		(...args: unknown[]) => runForParent(() => target(...args)),
	]);
	return Object.fromEntries(entries);
}

async function createSession(
	spec: ChildSpec,
	factories: InlineExtension[],
	resources: InProcessResources,
): Promise<AgentSession> {
	const { cwd, plan } = spec;
	const { modelRuntime, settings } = resources;
	const model = modelRuntime.getModel(plan.model.provider, plan.model.id);
	if (!model) throw new Error(`The model ${formatModelName(plan.model)} is no longer available.`);
	const settingsManager = SettingsManager.inMemory(settings, { projectTrusted: spec.isTrusted });
	const extensions = await startExtensions(factories, cwd, settingsManager);
	if (extensions.errors[0]) throw new Error(extensions.errors[0].error);
	const { allow, deny } = buildToolFilters(spec);
	const { session } = await createAgentSession({
		cwd,
		model,
		thinkingLevel: plan.model.thinking,
		modelRuntime,
		settingsManager,
		tools: allow,
		excludeTools: deny,
		sessionManager: SessionManager.open(spec.sessionFile, undefined, cwd),
		resourceLoader: createResourceLoader(extensions),
	});
	return session;
}

/** The prompt comes from the spec, so nothing is looked for on disk. */
function createResourceLoader(extensions: LoadExtensionsResult): ResourceLoader {
	return {
		getExtensions: () => extensions,
		getSkills: () => ({ skills: [], diagnostics: [] }),
		getPrompts: () => ({ prompts: [], diagnostics: [] }),
		getThemes: () => ({ themes: [], diagnostics: [] }),
		getAgentsFiles: () => ({ agentsFiles: [] }),
		getSystemPrompt: () => undefined,
		getSystemPromptSource: () => undefined,
		getAppendSystemPrompt: () => [],
		getAppendSystemPromptSources: () => [],
		extendResources() {},
		async reload() {},
	};
}

function forwardDialogs(
	noOpUi: ExtensionUIContext,
	{ ask, notify }: DialogHandler,
	onDialog: () => void,
): ExtensionUIContext {
	const show = (dialog: Dialog, { signal, ...options }: ExtensionUIDialogOptions = {}) => {
		onDialog();
		return ask({ ...options, ...dialog }, signal);
	};
	const toText = (answer: unknown) => (typeof answer === "string" ? answer : undefined);
	return {
		...noOpUi,
		notify,
		select: (title, choices, options) => show({ method: "select", title, options: choices }, options).then(toText),
		confirm: async (title, message, options) => (await show({ method: "confirm", title, message }, options)) === true,
		input: (title, placeholder, options) => show({ method: "input", title, placeholder }, options).then(toText),
		editor: (title, prefill) => show({ method: "editor", title, prefill }).then(toText),
		custom: (...args) => show({ method: "custom", title: "An extension asks:", args }) as Promise<never>,
	};
}
