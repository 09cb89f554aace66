// Pi loads this file at every start, so it only declares the tools and the command. The rest loads on first use.
import { existsSync } from "node:fs";
import { join } from "node:path";
import type { AgentTool } from "@earendil-works/pi-agent-core";
import {
	AgentSession,
	type ExtensionAPI,
	type ExtensionContext,
	getAgentDir,
	hasTrustRequiringProjectResources,
	VERSION,
} from "@earendil-works/pi-coding-agent";
import { hasProjectConfig } from "./config/locations.ts";
import type { ActivationOptions } from "./extension/activate.ts";
import type { ReloadState } from "./extension/reload-state.ts";
import { createLazyImport, memoizeAsync } from "./lib/async.ts";
import { createControlTool, createSubagentTool, type ToolDeclarationOptions } from "./tools/definitions.ts";

const MIN_PI_VERSION = "1.11.0";
const MIN_NODE_VERSION = "26";
const STATE_KEY = Symbol.for("pi-deputy");

const processState: ReloadState = Reflect.get(globalThis, STATE_KEY) ?? { piDecidedTrust: new Map() };
Reflect.set(globalThis, STATE_KEY, processState);

const importActivateModule = createLazyImport(() => import("./extension/activate.ts"));
const importApiModule = createLazyImport(() => import("./extension/api-entry.ts"));
const importCardsModule = createLazyImport(() => import("./extension/cards.ts"));

/** Pi passes no images to a command, but calls its handler synchronously from `prompt`. This must precede that call. */
function trackPromptImages(): NonNullable<ReloadState["currentPrompt"]> {
	const currentPrompt: ReloadState["currentPrompt"] = {};
	const { prompt } = AgentSession.prototype;
	AgentSession.prototype.prompt = function (this: AgentSession, text, options) {
		currentPrompt.images = options?.images;
		const result = prompt.call(this, text, options);
		currentPrompt.images = undefined;
		return result;
	};
	return currentPrompt;
}

function findUnmetRequirement(): string | undefined {
	const isOlder = (version: string, minimum: string) => version.localeCompare(minimum, "en", { numeric: true }) < 0;
	const { node, bun } = process.versions;
	if (isOlder(VERSION, MIN_PI_VERSION))
		return `Pi ${MIN_PI_VERSION} or later, and this is ${VERSION}. Run \`pi update\``;
	// Pi's standalone binary is Bun, which reports an older Node than the one whose features it has.
	return !bun && isOlder(node, MIN_NODE_VERSION)
		? `Node ${MIN_NODE_VERSION} or later, and Pi runs on ${node}`
		: undefined;
}

export default async function registerExtension(pi: ExtensionAPI): Promise<void> {
	const requirement = findUnmetRequirement();
	if (requirement) {
		const message = `pi-deputy is off: it needs ${requirement}.`;
		pi.on("session_start", (_, ctx) => (ctx.hasUI ? ctx.ui.notify(message, "warning") : console.error(message)));
		return;
	}
	const sessionStart = Promise.withResolvers<ActivationOptions>();
	let activation: ReturnType<typeof activateOnce> | undefined;
	let tools: readonly AgentTool[] = [];
	let lastDeclaration = "";
	let phase: "loading" | "started" | "shutDown" = "loading";
	processState.currentPrompt ??= trackPromptImages();
	const loadCards = memoizeAsync(async () => (await importCardsModule()).registerCards(pi));
	// After a reload or a session switch, Pi renders the chat before it emits `session_start`.
	if (processState.inTerminal) await loadCards();

	const activateOnce = memoizeAsync(async () => {
		const options = await sessionStart.promise;
		processState.inTerminal = options.ctx.mode === "tui";
		const cards = processState.inTerminal ? await loadCards() : undefined;
		return (await importActivateModule()).activateExtension(options, cards);
	});
	const activate = () => {
		activation = activateOnce();
		return activation;
	};
	const declareTools = (options: ToolDeclarationOptions) => {
		if (JSON.stringify(options) === lastDeclaration) return;
		lastDeclaration = JSON.stringify(options);
		for (const definition of [createSubagentTool(options), createControlTool(options)]) {
			pi.registerTool({
				...(definition as ReturnType<typeof createSubagentTool>),
				// The only public access to the parent's tools that also works outside a call and after a reload.
				prepareLoadout: ({ registered }) => {
					tools = registered;
					return undefined;
				},
				execute: async (toolCallId, input, signal, onUpdate) =>
					(await activate()).callTool(definition.name, input, { toolCallId, signal, onUpdate }),
			});
		}
	};
	declareTools({ enabled: true, callerPicksModel: true, roleList: "" });

	const command: Parameters<ExtensionAPI["registerCommand"]>[1] = {
		description: "Inspect and manage subagents",
		getArgumentCompletions: async (prefix) => (await activate()).completeCommand(prefix),
		async handler(args) {
			const images = processState.currentPrompt?.images;
			const extension = await activate();
			await extension.runCommand(args, images);
			declareTools(extension.getDeclarationOptions());
		},
	};
	pi.registerCommand("subagent", command);
	pi.registerCommand("subagents", { ...command, description: "The same as /subagent" });

	pi.on("input", async ({ text, images, source }) => {
		// A message that an extension sends may hold a model's text.
		if (!text.startsWith("@") || source === "extension") return undefined;
		return (await (await activate()).runRoleMention(text, images)) ? { action: "handled" } : undefined;
	});

	const startSession = (ctx: ExtensionContext) => {
		if (phase !== "loading") return;
		phase = "started";
		const waitForReloadEnd = () =>
			new Promise((resolve) => pi.on("resources_discover", () => void setImmediate(resolve)));
		const hasResources = hasTrustRequiringProjectResources(ctx.cwd);
		sessionStart.resolve({
			...{ pi, ctx, processState, getTools: () => tools },
			piDecidedTrust: processState.piDecidedTrust.getOrInsert(ctx.cwd, hasResources),
			reloadEnd: processState.handover && waitForReloadEnd(),
		});
	};

	pi.events.on("pi-deputy:request", async (payload) => {
		const getService = async () => (await activate()).service;
		const isShutDown = () => phase === "shutDown";
		await (await importApiModule()).receiveApiRequest({ pi, startSession, getService, isShutDown }, payload);
	});

	pi.on("session_start", async (_, ctx) => {
		startSession(ctx);
		const entries = ctx.sessionManager.getEntries();
		const hasRuns = entries.some((entry) => "customType" in entry && entry.customType.startsWith("subagent"));
		if (hasRuns || processState.handover || (ctx.hasUI && hasProjectConfig(ctx.cwd))) await activate();
		// The TUI needs our keys soon, but not before its first frame, and a crash may have interrupted an apply.
		// The first use retries after an error.
		else if (ctx.mode === "tui" || existsSync(join(getAgentDir(), "subagent-changes"))) activate().catch(() => {});
	});

	pi.on("before_agent_start", async ({ systemPromptOptions }) => {
		const extension = await activate();
		extension.service.captureSystemPrompt(systemPromptOptions);
		declareTools(extension.getDeclarationOptions());
	});

	pi.on("session_shutdown", async (event) => {
		phase = "shutDown";
		await (await activation?.catch(() => undefined))?.shutDown(event);
	});
}
