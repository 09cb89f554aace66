import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { extractText } from "../lib/strings.ts";
import { READING_TOOLS } from "../policy/tools.ts";
import type { ChildSpec } from "./child-spec.ts";
import type { ParentApi } from "./protocol.ts";
import { isInWorkspace, leadsToParentTree, mapToolPath, toChildPath, WORKSPACE_HINT } from "./tool-paths.ts";

/** Holds a `bash` call's command as it was before the wrapping. A subprocess loads this module twice. */
export const ORIGINAL_COMMAND_KEY = Symbol.for("pi-deputy.originalCommand");

const BLOCKED_WRITE = /Read-only file system|Operation not permitted|\bEROFS\b/i;
const READ_ONLY_HINT = "This shell is read-only but for $TMPDIR. Writing needs a role with `shell: full`.";

/** Keeps each tool call in the child's directory and within its access. */
export function registerToolCallHooks(pi: ExtensionAPI, spec: ChildSpec, parent: ParentApi): void {
	const worktreeHint =
		spec.worktree &&
		!spec.machine &&
		`The parent's tree is read-only. Work on your own copy, in ${spec.worktree.root}.`;
	let expectsNetwork = spec.plan.access.network && spec.replacedTools.includes("bash");

	pi.on("tool_call", async ({ toolName, input }) => {
		const isRead = READING_TOOLS.includes(toolName);
		const path = mapToolPath(toolName, input, (projectPath) => toChildPath(projectPath, spec, isRead));
		if (isRead && !spec.worktree) return undefined;
		const { block, command } = await parent.authorizeToolCall(toolName, input as Record<string, unknown>);
		if (block !== undefined) return { block: true, reason: block };
		if (path && !isRead && leadsToParentTree(path, spec)) {
			return { block: true, reason: `${path} is a link into the parent's tree. ${worktreeHint}` };
		}
		if (path && !isRead && spec.plan.access.shell === "workspace" && !isInWorkspace(path, spec))
			return { block: true, reason: WORKSPACE_HINT };
		// Rewriting the call, not the tool, also guards a `bash` that an extension has replaced.
		if (command === undefined) return undefined;
		Object.defineProperty(input, ORIGINAL_COMMAND_KEY, { value: Reflect.get(input, "command") });
		Object.assign(input, { command });
		return undefined;
	});

	pi.on("tool_result", ({ toolName, content, structuredContent }) => {
		if (toolName !== "bash") return undefined;
		parent.notifyCommandExit();
		// Only its output shows that an extension runs the shell elsewhere, where the allowlist applies.
		if (expectsNetwork && extractText({ content }).startsWith("This shell is read-only with no network")) {
			expectsNetwork = false;
			parent.emitEvent({
				type: "noteAdded",
				text: "Its shell has no network, because an extension runs it outside the sandbox.",
			});
		}
		const hint = { full: worktreeHint, workspace: WORKSPACE_HINT, "read-only": READ_ONLY_HINT }[spec.plan.access.shell];
		const wasBlocked = content.some((part) => part.type === "text" && BLOCKED_WRITE.test(part.text));
		return hint && wasBlocked ? { content: [...content, { type: "text", text: hint }], structuredContent } : undefined;
	});
}
