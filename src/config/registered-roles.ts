import type { Config, Role } from "../policy/roles.ts";
import { SubagentError } from "../runs/errors.ts";
import { readRoleFields } from "./role-fields.ts";

/** Builds a role from the parameters of the API's `registerRole`. Throws where a role file would refuse to run. */
export function createRegisteredRole({ prompt = "", ...keys }: Record<string, unknown>): Role {
	const refuse = (reason: string) => new SubagentError("INVALID_ARGUMENT", `The role was not registered: ${reason}`);
	const { fields, diagnostics } = readRoleFields(keys);
	const error = diagnostics.find(({ fatal }) => fatal);
	if (error) throw refuse(error.message);
	if (!fields.name || /\p{Cc}/u.test(fields.name)) throw refuse("`name` must be one line of text.");
	if (typeof prompt !== "string") throw refuse(`\`prompt\` must be a string, got ${typeof prompt}.`);
	const warnings = diagnostics.map(({ message }) => `The registered role ${fields.name}: ${message}`);
	const content = { fields: structuredClone(fields), body: prompt.trim(), warnings };
	return { name: fields.name.toLowerCase(), scope: "package", content, mayBeDisabled: true };
}

/** A registered role ranks with those that packages ship, so the user's and the project's files replace it. */
export function addRegisteredRoles(config: Config, registered: ReadonlyMap<string, Role> | undefined): Config {
	if (!registered) return config;
	const ownRoles = [...config.roles].filter(([, { scope }]) => scope === "user" || scope === "project");
	return { ...config, roles: new Map([...config.roles, ...registered, ...ownRoles]) };
}
