// What the parent's extensions mean for a child that cannot simply share them.
import { randomUUID } from "node:crypto";
import { rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import type { Extension, ExtensionAPI, ToolInfo } from "@earendil-works/pi-coding-agent";
import type { SubprocessSpec } from "../child/child-spec.ts";
import { withTimeout } from "../lib/async.ts";
import { resolveUserPath } from "../lib/paths.ts";
import { extractText } from "../lib/strings.ts";
import { getRuntimeApiKeys } from "../pi/internals.ts";
import { settleMcpConnections } from "../pi/mcp-servers.ts";
import { listOwnMcpServers } from "../policy/own-extensions.ts";
import { getRoleFields, getRoleOverrides } from "../policy/roles.ts";
import { SubagentError } from "../runs/errors.ts";
import { listPlanProviders } from "../runs/plan.ts";
import type { AuthorizedRequest } from "./authorize.ts";
import type { ParentSession } from "./parent-session.ts";

const MCP_CONNECT_TIMEOUT_MS = 60_000;
const GUARDING_EVENTS = ["tool_call", "tool_result", "context", "context_with_system", "before_provider_request"];
/** Built-in extensions that only provide tools, and so are loaded only for a child that may use those. */
const TOOL_EXTENSIONS = ["builtin:codemode", "builtin:tool-search", "builtin:mcp"];

const isInline = ({ path }: Extension) => path.startsWith("<");

/** Resolves once the MCP servers have connected or failed. A continued run needs their tools for its first request. */
export async function waitForMcpServers(pi: ExtensionAPI): Promise<void> {
	await withTimeout(MCP_CONNECT_TIMEOUT_MS, settleMcpConnections(pi)).catch(() => {});
}

export function hasGuardingHooks({ handlers }: Extension): boolean {
	return GUARDING_EVENTS.some((type) => handlers.has(type));
}

/** The flags of `extensions` that the parent has set. */
export function listExtensionFlags(parent: ParentSession, extensions: readonly Extension[]) {
	const declaredFlags = new Map(extensions.flatMap(({ flags }) => [...flags]));
	return [...parent.getExtensions().getFlagValues()].filter(
		([name, value]) => declaredFlags.has(name) && value !== false && value !== declaredFlags.get(name)?.default,
	);
}

export async function buildSubprocessSpec(
	authorized: AuthorizedRequest,
	tools: readonly ToolInfo[],
): Promise<SubprocessSpec> {
	const { parent, config, role, plan, extensions } = authorized;
	const inlineGuard = extensions.find((extension) => isInline(extension) && hasGuardingHooks(extension));
	if (inlineGuard) {
		const reason = `The hooks of ${inlineGuard.path} exist only in this process, so a child in another would bypass them.`;
		throw new SubagentError("PERMISSION_DENIED", `${reason} Turn \`process\` off, or list it in excludeExtensions.`);
	}
	const fields = getRoleFields(config, role);
	const baseDirectory =
		role.file && !getRoleOverrides(config, role.name).extraExtensions ? dirname(role.file) : parent.ctx.cwd;
	const extraPaths = (fields.extraExtensions ?? []).map((source) =>
		/^(npm|git|https?|ssh|builtin):/.test(source) ? source : resolveUserPath(baseDirectory, source),
	);
	const isNeeded = ({ path }: Extension) =>
		!TOOL_EXTENSIONS.includes(path) ||
		tools.some(({ sourceInfo }) => sourceInfo.path === path) ||
		(path === "builtin:mcp" && fields.mcpServers !== undefined);
	const loaded = extensions.filter((extension) => !isInline(extension) && isNeeded(extension));
	return {
		extensions: [...loaded.map(({ path }) => path), ...extraPaths],
		flags: listExtensionFlags(parent, loaded),
		mcpServers: listOwnMcpServers(fields),
		apiKeys: await getRuntimeApiKeys(parent.ctx.modelRegistry, listPlanProviders(plan)),
	};
}

/** A worktree is local, so it cannot isolate a child whose file tools an extension runs on another machine. */
export async function assertToolsAreLocal({ parent, parentInfo }: AuthorizedRequest): Promise<void> {
	const readTool = parent.activation.getTools().find(({ name }) => name === "read");
	if (!readTool || !parentInfo.tools.replaced.includes("read")) return;
	const marker = randomUUID();
	const path = join(tmpdir(), `pi-deputy-${marker}`);
	await writeFile(path, marker.slice(0, 8).repeat(2));
	const text = await readTool.execute(marker, { path }).then(extractText, () => "");
	await rm(path, { force: true });
	if (text.includes(marker.slice(0, 8).repeat(2))) return;
	const reason =
		"An extension runs the file tools on another machine or in a sandbox, where a worktree does not exist.";
	throw new SubagentError("INVALID_ARGUMENT", `${reason} Omit \`worktree\`.`);
}
