import type { ImageContent } from "@earendil-works/pi-ai";
import type { SessionShutdownEvent } from "@earendil-works/pi-coding-agent";
import { publishRunEvents } from "../api/run-events.ts";
import { createLazyImport } from "../lib/async.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { stripControlCharacters } from "../lib/strings.ts";
import { setBeforeQuitListener } from "../pi/agent-session.ts";
import { printOutput } from "../pi/output.ts";
import type { ControlRequest, SubagentRequest } from "../policy/parameters.ts";
import { formatRoleList } from "../policy/role-list.ts";
import { EDIT_TOOLS } from "../runs/plan.ts";
import type { ActivationContext } from "../service/parent-session.ts";
import { SubagentService } from "../service/subagent-service.ts";
import { handleControlCall } from "../tools/control-call.ts";
import type { ToolDeclarationOptions } from "../tools/definitions.ts";
import { handleSubagentCall } from "../tools/subagent-call.ts";
import type { CardRenderer } from "../ui/cards.ts";
import { computeCodeVersion, type ReloadState, takeService } from "./reload-state.ts";

const importTuiModule = createLazyImport(() => import("./tui.ts"));
const importMenuModule = createLazyImport(() => import("../ui/menu.ts"));
const importCommandModule = createLazyImport(() => import("../commands/subagent-command.ts"));
const importCompletionModule = createLazyImport(() => import("../commands/completion.ts"));
const importMentionModule = createLazyImport(() => import("../commands/role-mention.ts"));

export type ActivationOptions = Omit<ActivationContext, "callTool" | "codeVersion"> & {
	readonly processState: ReloadState;
};

/** Constructs the service and its front ends for one load of the extension. After an error it can be called again. */
export async function activateExtension(options: ActivationOptions, cards: CardRenderer | undefined) {
	const { pi, ctx, processState } = options;
	const version = computeCodeVersion();
	const callTool: ActivationContext["callTool"] = (name, input, caller) =>
		name === "subagent"
			? handleSubagentCall(service, input as SubagentRequest, caller)
			: handleControlCall(service, input as ControlRequest, caller);
	const activation = { ...options, callTool, codeVersion: version };
	const tuiModule = cards && (await importTuiModule());
	const previous = await takeService(processState, version, pi);
	const isSameSession = previous?.sessionId === ctx.sessionManager.getSessionId();
	const service = previous && isSameSession ? previous : await SubagentService.recover(activation);

	// Nothing below can fail, so a retry never subscribes twice.
	service.connect(activation);
	if (service !== previous) publishRunEvents(service);
	trackParentWrites(options, service);
	const tui = cards && tuiModule?.mountTui(options, service, cards);
	// Subscribed after the TUI's handlers, which may cancel the switch.
	pi.on("session_before_switch", () => service.beginSessionSwitch());
	pi.on("session_before_fork", () => service.beginSessionSwitch());
	setBeforeQuitListener(pi, () => {
		tui?.reportInterruptionsAtExit();
		service.beginQuit();
	});

	const runCommand = async (args: string, images?: readonly ImageContent[]): Promise<void> => {
		try {
			if (args.trim() === "" && ctx.hasUI) {
				return await (tui?.openInspector() ?? (await importMenuModule()).runMenu(service, ctx.ui));
			}
			const context = { service, hasUI: ctx.hasUI, images, openHistory: tui?.openInspector };
			const output = await (await importCommandModule()).runSubcommand(context, args);
			if (output !== undefined) await printOutput(ctx, stripControlCharacters(output), "info");
		} catch (error) {
			await printOutput(ctx, stripControlCharacters(getErrorMessage(error)), "error");
		}
	};

	return {
		service,
		callTool,
		completeCommand: async (prefix: string) =>
			(await importCompletionModule()).completeSubagentCommand(service, prefix),

		runCommand,

		/** Runs `@role task` as `/subagent run role task`. Resolves to false if `text` does not start with a role. */
		async runRoleMention(text: string, images?: readonly ImageContent[]): Promise<boolean> {
			const isMention = (await importMentionModule()).startsWithRoleMention(service, ctx.cwd, text);
			if (isMention) await runCommand(`run ${text.slice(1)}`, images);
			return isMention;
		},

		getDeclarationOptions(): ToolDeclarationOptions {
			const config = service.config.getConfig();
			const { callerPicksModel, machines = {} } = config.settings;
			return {
				enabled: service.config.isEnabled(),
				callerPicksModel,
				roleList: formatRoleList(config),
				machineNames: Object.keys(machines),
			};
		},

		async shutDown({ reason }: SessionShutdownEvent): Promise<void> {
			tui?.unmount();
			processState.handover = reason === "reload" ? { version, service } : undefined;
			await service.disconnect(reason);
		},
	};
}

function trackParentWrites({ pi }: ActivationOptions, service: SubagentService): void {
	const endWriteByCallId = new Map<string, (() => void) | undefined>();
	pi.on("tool_execution_start", ({ toolName, toolCallId }) => {
		const canWrite = [...EDIT_TOOLS, "bash", "powershell"].includes(toolName);
		if (canWrite) endWriteByCallId.set(toolCallId, service.beginParentWrite());
	});
	pi.on("tool_execution_end", ({ toolCallId }) => {
		endWriteByCallId.get(toolCallId)?.();
		endWriteByCallId.delete(toolCallId);
	});
}
