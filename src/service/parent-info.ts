import { type ExtensionAPI, type ExtensionContext, parseArgs, type ToolInfo } from "@earendil-works/pi-coding-agent";
import type { ParentInfo } from "../policy/request.ts";
import { META_TOOLS } from "../policy/tools.ts";
import { formatModelName } from "../runs/plan.ts";
import type { Run } from "../runs/run.ts";

const VIRTUAL_API = "pi-virtual";

/** The user's own session as a parent. `tools` are those that it may pass on. */
export function describeSession(
	pi: ExtensionAPI,
	ctx: ExtensionContext,
	tools: readonly ToolInfo[],
	replaced: readonly string[],
	inScript: boolean,
): ParentInfo {
	const registered = tools.filter(({ exposure }) => exposure !== "hidden").map(({ name }) => name);
	const active = pi.getActiveTools().filter((name) => registered.includes(name));
	const hasMetaTool = META_TOOLS.some((name) => active.includes(name));
	const isDeferred = ({ name, exposure }: ToolInfo) =>
		(exposure === "codemode" || exposure === "deferred") && !active.includes(name);
	const args = parseArgs(process.argv.slice(2));
	return {
		cwd: ctx.cwd,
		depth: 0,
		inScript,
		model: ctx.model,
		physicalId: (ctx.model?.api === VIRTUAL_API ? findLastPhysicalId(ctx) : undefined) ?? ctx.model?.id ?? "",
		thinking: pi.getThinkingLevel(),
		tools: {
			active,
			deferredTools: hasMetaTool ? tools.filter(isDeferred).map(({ name }) => name) : [],
			registered,
			replaced,
			hasAllowlist: Boolean(args.tools || args.excludeTools || args.noTools),
		},
		available: ctx.modelRegistry.getAvailable(),
		scoped: ctx.scopedModels.map(({ model }) => model),
	};
}

function findLastPhysicalId(ctx: ExtensionContext): string | undefined {
	const messages = ctx.sessionManager.getBranch().flatMap((entry) => (entry.type === "message" ? [entry.message] : []));
	const replies = messages.filter((message) => message.role === "assistant");
	return replies.findLast((reply) => reply.api !== VIRTUAL_API)?.model;
}

/** A child as the parent of its own children. */
export function describeChild({ plan, progress }: Run, session: ParentInfo): ParentInfo {
	const findModel = (name: string) => session.available.find((model) => formatModelName(model) === name);
	const planned = findModel(formatModelName(plan.model));
	const model = planned?.api === VIRTUAL_API ? planned : (findModel(progress.model) ?? planned);
	const { tools, deferredTools, deniedTools } = plan.access;
	return {
		...session,
		cwd: progress.worktree?.cwd ?? plan.cwd,
		depth: plan.depth,
		model,
		physicalId: progress.model.slice(progress.model.indexOf("/") + 1),
		thinking: progress.thinking,
		tools: {
			active: tools,
			deferredTools,
			registered: session.tools.registered,
			replaced: session.tools.replaced,
			hasAllowlist: !deniedTools || plan.access.allowedPatterns !== undefined,
			limits: plan.access,
		},
	};
}
