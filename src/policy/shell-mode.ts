import { DELEGATING_TOOLS, EDIT_TOOLS, type ToolAccess } from "../runs/plan.ts";
import type { RoleFields } from "./settings.ts";

/** Gives `fields` the stricter of its own `shell` and `limit`. */
export function restrictShellMode(fields: RoleFields, limit: ToolAccess["shell"] | undefined): RoleFields {
	if (limit === undefined || limit === "full" || limit === fields.shell) return fields;
	if (fields.shell === undefined || fields.shell === "full") return { ...fields, shell: limit };
	// One mode is `workspace`, which also confines these tools. `read-only` alone would lift that limit.
	const disallowedTools = [...(fields.disallowedTools ?? []), ...EDIT_TOOLS, ...DELEGATING_TOOLS];
	return { ...fields, shell: "read-only", disallowedTools };
}
