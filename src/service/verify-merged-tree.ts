import { randomUUID } from "node:crypto";
import { createLazyImport } from "../lib/async.ts";
import { extractText } from "../lib/strings.ts";
import { buildCommandEnvironment } from "../runner/shell-options.ts";
import { createLocalBash, executeCommand, runWorktreeSetup } from "../runner/worktree-setup.ts";
import { SubagentError } from "../runs/errors.ts";
import { type CommandResult, formatCommandFailure } from "../runs/verification.ts";
import { CommandWrapper, type ShellOptions } from "../shell/command-wrapper.ts";
import type { MergedTree } from "../workspace/worktree/merged-tree.ts";
import { getShellSettings } from "./build-run-spec.ts";
import type { CallContext, ParentSession } from "./parent-session.ts";

const importMachineChecks = createLazyImport(() => import("./machine-checks.ts"));

/**
 * Runs a child's `verify` command on the tree that `apply` would produce. A model may have written the command, so it
 * has the child's access and passes the user's hooks. Resolves to a description of its failure, if any.
 */
export async function verifyMergedTree(
	parent: ParentSession,
	id: string,
	tree: MergedTree,
	caller: CallContext | undefined,
	signal: AbortSignal,
): Promise<string | undefined> {
	const { command, access, record, workspace, machine } = tree;
	const { settings } = parent.config.getConfig();
	const { stallMs, defaultTimeoutMs, worktreeSetup, excludeExtensions, env } = settings;
	const { live, extensions, getTools } = parent.inheritExtensions(excludeExtensions);
	const hooks = live.createView(extensions);
	const call = { toolName: "bash" as const, toolCallId: `verify-${randomUUID()}`, input: { command } };
	const refuse = (reason = "") => {
		const failure = formatCommandFailure(command, { output: reason });
		return new SubagentError("PERMISSION_DENIED", `Not applied: the verify command ${failure}\nPass force to skip it.`);
	};
	const decision = await hooks.emitToolCall({ type: "tool_call", ...call });
	if (decision?.block) throw refuse(decision.reason);

	const isReplaced = parent.describe(excludeExtensions).parentInfo.tools.replaced.includes("bash");
	const options: ShellOptions = {
		...getShellSettings(parent),
		cwd: record.cwd,
		projectCwd: parent.ctx.cwd,
		worktree: {
			root: record.path,
			sourceRoots: [record.repository, ...(caller?.childSpec?.worktree?.sourceRoots ?? [])],
		},
		skillDirectories: [],
		access,
		env: buildCommandEnvironment(env, id, tree.sessionId),
		isReplaced,
	};
	const openLocalShell = () => {
		const shell = new CommandWrapper(options);
		const bash = (isReplaced && getTools().find(({ name }) => name === "bash")) || createLocalBash(shell);
		const setup = worktreeSetup ? { command: worktreeSetup, stallMs } : undefined;
		return { workspace, shell, bash, setup, close: () => shell.close() };
	};
	const target = machine
		? await (await importMachineChecks()).openMergedTreeOnMachine(tree, machine, settings, options, signal)
		: openLocalShell();
	let setupFailure: string | undefined;
	let result: CommandResult;
	try {
		const { shell, bash, setup } = target;
		if (setup) setupFailure = await runWorktreeSetup(setup, target.workspace, shell, signal);
		const wrapped = await shell.wrapVerifyCommand(call.input.command);
		if (wrapped.block !== undefined) throw refuse(wrapped.block);
		// A quiet test suite may be silent for as long as the child itself could have run it.
		result = await executeCommand(bash, wrapped.command, defaultTimeoutMs, signal);
	} finally {
		await target.close();
	}
	if (result.exitCode === 0) return undefined;
	const content = [{ type: "text" as const, text: result.output }];
	const redacted = await hooks.emitToolResult({
		type: "tool_result",
		...call,
		content,
		details: undefined,
		isError: true,
	});
	const output = extractText({ content: redacted?.content ?? content });
	return [setupFailure, formatCommandFailure(command, { ...result, output })].filter(Boolean).join("\n");
}
