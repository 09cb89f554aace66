import { readFile } from "node:fs/promises";
import { getAgentDir, loadProjectContextFiles, type Skill, stripFrontmatter } from "@earendil-works/pi-coding-agent";
import type { PromptOptions } from "../child/child-spec.ts";
import { createLazyImport } from "../lib/async.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { truncateToLine } from "../lib/strings.ts";
import { formatTruncatedList } from "../runs/changes-text.ts";
import { describeSandboxNeed, type Plan, type RolePrompt } from "../runs/plan.ts";
import type { SelectedWorktree } from "./select-worktree.ts";

const importSandboxModule = createLazyImport(() => import("../shell/sandbox.ts"));

/** The role's body, followed by the skills that it preloads. Adds to `notes` for each skill that it cannot. */
export async function buildRolePrompt(
	{ text, skills }: RolePrompt,
	available: readonly Skill[],
	notes: string[],
): Promise<string> {
	const blocks = [text];
	for (const name of new Set((skills || []).map((skill) => skill.toLowerCase()))) {
		try {
			const { filePath } = available.find((skill) => skill.name.toLowerCase() === name) ?? {};
			if (!filePath) throw new Error("there is no such skill");
			const body = stripFrontmatter(await readFile(filePath, "utf8"));
			blocks.push(`<skill name="${name}" location="${filePath}">\n${body}\n</skill>`);
		} catch (error) {
			notes.push(`The skill "${name}" was not preloaded: ${getErrorMessage(error)}.`);
		}
	}
	return blocks.filter(Boolean).join("\n\n");
}

/** Tells a child the limits of its shell, unless it is full. Adds to `notes` what it lacks without a sandbox. */
export async function describeShell({ access, machine }: Plan, notes: string[]): Promise<string | undefined> {
	const { tools, shell, network } = access;
	if (shell === "full" || !tools.includes("bash")) return undefined;
	const limitation = describeSandboxNeed(access);
	// The sandbox's self-test is otherwise left to the first command.
	const { reason } =
		limitation && !machine ? await (await importSandboxModule()).detectSandbox() : { reason: undefined };
	if (reason !== undefined)
		notes.push(`${limitation}, which needs a sandbox (${truncateToLine(reason, 100)}). See /subagent doctor.`);
	const networkText = network && reason === undefined ? "" : " and has no network";
	return shell === "workspace" && reason === undefined
		? `Your shell writes only in $TMPDIR and your working directory (not its .git)${networkText}. No process outlives its command.`
		: `Your shell is read-only${networkText}. Use it to inspect: a write outside $TMPDIR fails, and no process outlives its command.`;
}

/** The parent's system prompt, with the changes that the role requests. */
export function buildSystemPrompt(
	plan: Plan,
	rolePrompt: string,
	{ cwd, customPrompt, appendSystemPrompt = "", contextFiles = [], skills = [] }: PromptOptions,
	sections?: Record<string, string>,
): PromptOptions {
	const isReplacement = plan.rolePrompt.mode === "replace" && rolePrompt !== "";
	const getContextFiles = () =>
		plan.cwd === cwd ? contextFiles : loadProjectContextFiles({ cwd: plan.cwd, agentDir: getAgentDir() });
	return {
		customPrompt: isReplacement ? rolePrompt : customPrompt,
		appendSystemPrompt: isReplacement ? "" : [appendSystemPrompt, rolePrompt].filter(Boolean).join("\n\n"),
		// Worktree siblings share the project's paths, which file tools redirect.
		contextFiles: plan.rolePrompt.contextFiles ? getContextFiles() : [],
		skills: plan.rolePrompt.skills === false ? [] : skills,
		// Pi puts these sections after the part that siblings share in the provider's cache.
		...(sections && Object.keys(sections).length > 0 && { sections }),
	};
}

export function describeMissingPaths(paths: readonly string[]): string {
	return paths.length > 0 ? `The copy lacks these ignored paths: ${formatTruncatedList(paths, ", ")}` : "";
}

/** Tells a child where it works, and which of the parent's ignored paths it lacks. */
export function describeWorktree({ record, missingPaths }: SelectedWorktree): string {
	const missing = describeMissingPaths(missingPaths);
	return [
		`You work in a private copy of ${record.repository}, at ${record.path}.`,
		"Run every command there, and do not use the original: it lacks your changes.",
		...(missing ? [missing] : []),
	].join(" ");
}

/** A fork keeps the parent's system prompt, so this goes into its first user message. */
export function formatForkIntroduction({ access }: Plan, sections: Record<string, string>): string {
	const tools = access.tools.join(", ") || "none";
	return `You are now a subagent, forked from the conversation above. Do only the task below, then answer. Tools that you may use: ${tools}. ${Object.values(sections).join(" ")}`.trimEnd();
}
