import { SettingsManager, type ToolInfo } from "@earendil-works/pi-coding-agent";
import { isPathInside } from "../lib/paths.ts";
import { createModelRuntimeProxy } from "../pi/internals.ts";
import { findMachines } from "../policy/machines.ts";
import { META_TOOLS, PI_TOOLS } from "../policy/tools.ts";
import type { RunSpec } from "../runner/run-spec.ts";
import { QUESTION_TOOL } from "../runs/plan.ts";
import type { Run } from "../runs/run.ts";
import type { ShellSettings } from "../shell/command-wrapper.ts";
import { readUnsentImages } from "../storage/task-images.ts";
import { entryContainsText, readTranscript } from "../storage/transcripts.ts";
import type { AuthorizedRequest } from "./authorize.ts";
import { assertToolsAreLocal, buildSubprocessSpec } from "./child-extensions.ts";
import type { CallContext, ParentSession } from "./parent-session.ts";
import type { SelectedWorktree } from "./select-worktree.ts";
import {
	buildRolePrompt,
	buildSystemPrompt,
	describeMissingPaths,
	describeShell,
	describeWorktree,
	formatForkIntroduction,
} from "./system-prompt.ts";

export async function buildRunSpec(
	authorized: AuthorizedRequest,
	caller: CallContext,
	selected: SelectedWorktree | undefined,
): Promise<RunSpec> {
	const worktree = selected?.record;
	const { parent, parentInfo, config, plan, previous, schema, tools } = authorized;
	const { pi, ctx } = parent;
	const parentPrompt = parent.getExtensions().getBasePromptOptions();
	const notes = [...plan.notes];
	const rolePrompt = await buildRolePrompt(plan.rolePrompt, parentPrompt.skills ?? [], notes);
	const shellText = await describeShell(plan, notes);
	const sections = {
		...(shellText && { shell: shellText }),
		...(selected && !plan.machine && { worktree: describeWorktree(selected) }),
	};
	const cwd = worktree?.cwd ?? plan.cwd;
	// A fork learns of its worktree in its first message, because a new <cwd> would miss the cache of the whole history.
	const prefix = plan.fork ? getRequestPrefix(authorized, caller, plan.cwd) : undefined;
	const declaredTools = prefix?.declaredTools ?? [...plan.access.tools, ...(plan.access.canAsk ? [QUESTION_TOOL] : [])];
	const reachableTools = [...declaredTools, ...(plan.fork ? parentInfo.tools : plan.access).deferredTools];
	const proxyableTools = tools
		.filter(({ name }) => reachableTools.includes(name) && !PI_TOOLS.includes(name))
		.map((tool) => ({ ...tool, promptSnippet: parentPrompt.toolSnippets?.[tool.name] }));
	const isOwnMetaTool = ({ name, sourceInfo }: ToolInfo) =>
		META_TOOLS.includes(name) && sourceInfo.path.startsWith("builtin:");
	const inheritedMapping = caller.childSpec?.worktree;
	const sourceRoots = worktree && [worktree.repository, ...(inheritedMapping?.sourceRoots ?? [])];
	const mapping = sourceRoots ? { root: worktree.path, sourceRoots } : inheritedMapping;
	if (worktree && !plan.machine) await assertToolsAreLocal(authorized);
	const settings = pi.getSettings();
	// Pi ignores a project's `cacheWarming`, but merges it into `settings`.
	if (settings.cacheWarming && settings.cacheWarming !== "off")
		settings.cacheWarming = SettingsManager.create(ctx.cwd).getCacheWarmingMode();
	const { worktreeSetup, stallMs } = config.settings;
	const undeliveredTask = previous && findUndeliveredTask(previous);
	const needsIntroduction = plan.fork && (!previous || undeliveredTask !== undefined);
	const introduction = needsIntroduction ? [formatForkIntroduction(plan, sections), rolePrompt] : [];
	// Its files change before this run, so it is told even if the task is about something else.
	const updateTask = plan.task.includes(worktree?.updateTask ?? "") ? undefined : worktree?.updateTask;
	return {
		child: {
			plan: { ...plan, notes },
			...{ cwd, declaredTools, proxyableTools, fork: prefix?.fork },
			prompt: prefix?.prompt ?? buildSystemPrompt(plan, rolePrompt, parentPrompt, sections),
			answerTool: schema?.tool,
			projectCwd: ctx.cwd,
			worktree: mapping,
			ownMetaTools: proxyableTools.filter(isOwnMetaTool).map(({ name }) => name),
			replacedTools: parentInfo.tools.replaced,
			subprocess: plan.process ? await buildSubprocessSpec(authorized, proxyableTools) : undefined,
			allowedModelSpecs: authorized.allowedModelSpecs,
			isTrusted: isTrusted(authorized),
			isTerminal: ctx.mode === "tui",
			shell: getShellSettings(parent),
		},
		resources: { modelRuntime: createModelRuntimeProxy(ctx.modelRegistry), settings },
		excludePatterns: authorized.excludePatterns,
		firstMessage: [...introduction, undeliveredTask, updateTask, plan.task, schema?.instruction]
			.filter(Boolean)
			.join("\n\n"),
		images: [...(previous && undeliveredTask ? readUnsentImages(previous.sessionFile) : []), ...(caller.images ?? [])],
		env: config.settings.env ?? {},
		providerConcurrency: config.settings.providerConcurrency ?? {},
		hasUI: ctx.hasUI,
		readOnlyTools: proxyableTools.filter(({ annotations }) => annotations?.readOnlyHint).map(({ name }) => name),
		schema,
		worktree: selected && {
			...selected.spec,
			verifyCommand: plan.verify,
			machine: plan.machine,
			isShellReadOnly: plan.access.shell === "read-only",
			isShellConfined: plan.access.shell === "workspace",
			hasNetwork: plan.access.network,
		},
		worktreeSetup: selected && worktreeSetup && !plan.machine ? { command: worktreeSetup, stallMs } : undefined,
		machines: plan.machine ? findMachines(config.settings, plan.machine) : undefined,
		missingPathsText: selected && plan.machine && describeMissingPaths(selected.missingPaths),
		judge: config.settings.judge ? { spec: config.settings.judge, registry: ctx.modelRegistry } : undefined,
	};
}

export function getShellSettings({ pi }: ParentSession): ShellSettings {
	const { shellPath, shellCommandPrefix: commandPrefix } = pi.getSettings();
	return { shellPath: shellPath && SettingsManager.inMemory({ shellPath }).getShellPath(), commandPrefix };
}

/** The task of a run that was stopped before its child received it. */
function findUndeliveredTask({ sessionFile, plan, progress }: Run): string | undefined {
	if (progress.turns > 0) return undefined;
	const { entries } = readTranscript(sessionFile);
	const lastUserEntry = entries.findLast((entry) => entry.type === "message" && entry.message.role === "user");
	return entryContainsText(lastUserEntry, plan.task) ? undefined : plan.task;
}

/** The tools and prompt of the caller's own requests. A fork that changed either would miss the provider's cache. */
function getRequestPrefix({ parent }: AuthorizedRequest, { run, childSpec }: CallContext, cwd: string) {
	if (run && childSpec)
		return { ...childSpec, fork: childSpec.fork ?? { prompt: {}, cacheKey: run.sessionId, isOfChild: true } };
	const { model: _model, selectedTools: _selectedTools, ...finalPrompt } = parent.finalPrompt;
	const fork = { prompt: { ...finalPrompt, cwd }, cacheKey: parent.ctx.sessionManager.getSessionId() };
	const { customPrompt, appendSystemPrompt, contextFiles, skills } = parent.getExtensions().getBasePromptOptions();
	return {
		declaredTools: parent.pi.getActiveTools(),
		prompt: { customPrompt, appendSystemPrompt, contextFiles, skills },
		fork,
	};
}

/** Trust extends to the parent's project and its worktrees, but not to other directories. */
function isTrusted({ parent, parentInfo, plan }: AuthorizedRequest): boolean {
	const isSameProject =
		plan.cwd === parentInfo.cwd && (parentInfo.depth === 0 || isPathInside(parent.ctx.cwd, plan.cwd));
	// A subprocess treats `--approve` as an explicit trust decision, so it needs one from the user.
	return isSameProject && (plan.process ? parent.config.isTrusted() === true : parent.ctx.isProjectTrusted());
}
