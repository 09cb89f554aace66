// `@role task` at the start of a prompt. Pi's `@file` has the same syntax, and takes precedence.
import { existsSync } from "node:fs";
import { join } from "node:path";
import type { AutocompleteProvider } from "@earendil-works/pi-tui";
import { getRoleFields, isEnabled, listEnabledRoles, lookUpRole, type Role } from "../policy/roles.ts";
import type { SubagentService } from "../service/subagent-service.ts";
import { joinWithSeparator, toSingleLine } from "../ui/text.ts";

/** The enabled roles, by the single word that names each in a command. */
export function listRoleWords(service: SubagentService): Map<string, Role> {
	const roles = listEnabledRoles(service.config.getConfig());
	return new Map(roles.map((role) => [toSingleLine(role.name).replaceAll(" ", "-"), role]));
}

export function startsWithRoleMention(service: SubagentService, cwd: string, text: string): boolean {
	const name = /^@(\S+)/.exec(text)?.[1];
	if (!name || !service.config.isEnabled() || existsSync(join(cwd, name))) return false;
	const config = service.config.getConfig();
	try {
		return isEnabled(config, lookUpRole(config, name));
	} catch {
		return false; // No role has that name.
	}
}

/** Adds roles above the files that `current` suggests for `@` at the start of the prompt. */
export function createRoleCompletion(
	service: SubagentService,
	cwd: string,
	current: AutocompleteProvider,
): AutocompleteProvider {
	const listRoleItems = (prefix: string) =>
		[...listRoleWords(service)].flatMap(([word, role]) => {
			const value = `@${word}`;
			if (!value.startsWith(prefix.toLowerCase()) || !startsWithRoleMention(service, cwd, value)) return [];
			const { description = "" } = getRoleFields(service.config.getConfig(), role);
			return { value, label: value, description: joinWithSeparator("role", toSingleLine(description)) };
		});
	return {
		triggerCharacters: current.triggerCharacters,
		applyCompletion: (...args) => current.applyCompletion(...args),
		shouldTriggerFileCompletion: (...args) => current.shouldTriggerFileCompletion?.(...args) ?? true,
		async getSuggestions(lines, cursorLine, cursorColumn, options) {
			const prefix = lines[0]?.slice(0, cursorColumn) ?? "";
			const roleItems = cursorLine === 0 && /^@\S*$/.test(prefix) ? listRoleItems(prefix) : [];
			const files = await current.getSuggestions(lines, cursorLine, cursorColumn, options);
			return roleItems.length > 0 ? { prefix, items: [...roleItems, ...(files?.items ?? [])] } : files;
		},
	};
}
