// Uses of Pi's private members. test/contract/pi-internals.test.mjs fails when Pi moves one.
import { existsSync } from "node:fs";
import type { AssistantMessageEventStream } from "@earendil-works/pi-ai";
import {
	createExtensionRuntime,
	DefaultResourceLoader,
	type ExtensionContext,
	type ExtensionRunner,
	getAgentDir,
	type InlineExtension,
	type LoadExtensionsResult,
	type ModelRegistry,
	type ModelRuntime,
	type SettingsManager,
} from "@earendil-works/pi-coding-agent";

/**
 * The parent's models, providers and credentials. What a child assigns to the proxy stays its own.
 */
export function createModelRuntimeProxy(registry: ModelRegistry): ModelRuntime {
	const runtime = getModelRuntime(registry);
	return new Proxy({} as ModelRuntime, {
		get(overrides, key) {
			if (Object.hasOwn(overrides, key)) return Reflect.get(overrides, key);
			const value = Reflect.get(runtime, key);
			return typeof value === "function" ? value.bind(runtime) : value;
		},
	});
}

/** Passes to `onStream` each stream that starts under `signal`, until the returned function is called. */
export function interceptStreams(
	registry: ModelRegistry,
	signal: AbortSignal,
	onStream: (stream: AssistantMessageEventStream) => void,
): () => void {
	const runtime = getModelRuntime(registry);
	const { streamSimple } = runtime;
	let isOpen = false;
	const close = () => {
		isOpen = false;
	};
	runtime.streamSimple = (model, context, options) => {
		const stream = streamSimple.call(runtime, model, context, options);
		// A provider that wraps another starts an inner stream, and reads that one itself.
		if (options?.signal !== signal || isOpen) return stream;
		isOpen = true;
		stream.result().then(close, close);
		onStream(stream);
		return stream;
	};
	return () => {
		runtime.streamSimple = streamSimple;
	};
}

export type StreamFunction = ModelRuntime["streamSimple"];

/** Wraps each model request of the session that owns `registry`. Pi's provider hooks can neither fail nor repeat one. */
export function wrapStreamFunction(registry: ModelRegistry, wrap: (send: StreamFunction) => StreamFunction): void {
	const runtime = getModelRuntime(registry);
	runtime.streamSimple = wrap(runtime.streamSimple.bind(runtime));
}

function getModelRuntime(registry: ModelRegistry): ModelRuntime {
	return (registry as unknown as { runtime: ModelRuntime }).runtime;
}

/** Resolves once a refreshed OAuth token is saved. */
export function settleCredentialWrites(registry: ModelRegistry): Promise<unknown> {
	return getModelRuntime(registry).settleCredentialWrites();
}

/** By provider: the keys that exist only in this process's memory, such as that of `--api-key`. */
export async function getRuntimeApiKeys(registry: ModelRegistry, providers: readonly string[]) {
	const apiKeys: Record<string, string> = {};
	for (const provider of new Set(providers)) {
		if (registry.getProviderAuthStatus(provider).source !== "runtime") continue;
		apiKeys[provider] = (await registry.getApiKeyForProvider(provider)) ?? "";
	}
	return apiKeys;
}

export async function setRuntimeApiKeys(
	registry: ModelRegistry,
	apiKeys: Readonly<Record<string, string>>,
): Promise<void> {
	for (const [provider, key] of Object.entries(apiKeys))
		await getModelRuntime(registry).setRuntimeApiKey(provider, key);
}

/** Runs extension factories. The public way, `reload()`, also scans the disk and may install packages. */
export async function startExtensions(
	extensionFactories: InlineExtension[],
	cwd: string,
	settingsManager: SettingsManager,
): Promise<LoadExtensionsResult> {
	const runtime = createExtensionRuntime();
	const loader = new DefaultResourceLoader({ cwd, agentDir: getAgentDir(), settingsManager, extensionFactories });
	const { loadExtensionFactories } = loader as unknown as {
		loadExtensionFactories(into: typeof runtime): Promise<Pick<LoadExtensionsResult, "extensions" | "errors">>;
	};
	return { ...(await loadExtensionFactories.call(loader, runtime)), runtime };
}

/** Pi keeps a session in memory until its first message, which would lose the journal of a child that starts earlier. */
export function saveSession({ sessionManager }: Pick<ExtensionContext, "sessionManager">): void {
	const session = sessionManager as unknown as { flushed: boolean; _rewriteFile(): void };
	// Another Pi may have made the file since this one started.
	if (session.flushed || existsSync(sessionManager.getSessionFile() ?? "")) return;
	session._rewriteFile();
	session.flushed = true;
}

/** Pi builds a context for each event, even one without handlers, and every streamed token is an event. */
export function skipUnhandledEvents(runner: ExtensionRunner): void {
	const emit = runner.emit.bind(runner);
	runner.emit = (event) => (runner.hasHandlers(event.type) ? emit(event) : Promise.resolve(undefined as never));
}
