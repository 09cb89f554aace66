import { truncateToLine } from "../lib/strings.ts";
import { type Config, getRoleFields, isHiddenFromModel, listEnabledRoles, type Role } from "./roles.ts";

const MAX_ROLE_LIST_BYTES = 2000;
const MIN_DESCRIPTION_LENGTH = 30;
const PRIORITY_DESCRIPTION_LENGTH = 100;
/** When not every name fits, these bytes still go to the descriptions of the built-in and project roles. */
const RESERVED_DESCRIPTION_BYTES = 500;
const OVERFLOW_HINT = 'More: subagent_control status, id "roles".';
const SCOPE_ORDER = ["project", "built-in", "user", "package"] as const;

const countBytes = (line: string) => Buffer.byteLength(JSON.stringify(line));
const hasPriority = ({ scope }: Role) => scope === "project" || scope === "built-in";

/** Each maps a shared length to one role's description length. The first with which the list fits is used. */
const LENGTH_POLICIES: ((role: Role, length: number) => number)[] = [
	(role, length) => (hasPriority(role) ? Math.max(length, PRIORITY_DESCRIPTION_LENGTH) : length),
	(role, length) => (hasPriority(role) ? length : 0),
	(role, length) => (role.scope === "built-in" ? length : 0),
];

/** Lists roles for the tool description. To fit, it shortens descriptions evenly, then drops them, then drops names. */
export function formatRoleList(config: Config): string {
	const enabledRoles = listEnabledRoles(config).filter((role) => !isHiddenFromModel(config, role));
	const ranked = SCOPE_ORDER.flatMap((scope) => enabledRoles.filter((role) => role.scope === scope));
	const formatLine = (role: Role, length: number) => {
		const description = length > 0 && truncateToLine(getRoleFields(config, role).description ?? "", length);
		return description ? `${role.name}: ${description}` : role.name;
	};
	/** Stops at the first line that exceeds `maxBytes`, so that later roles are not parsed. */
	const countFittingRoles = (roles: Role[], maxBytes: number, getLength: (role: Role) => number) => {
		let byteCount = 0;
		const index = roles.findIndex((role) => {
			byteCount += countBytes(formatLine(role, getLength(role)));
			return byteCount > maxBytes;
		});
		return index < 0 ? roles.length : index;
	};
	const overflows = countFittingRoles(ranked, MAX_ROLE_LIST_BYTES, () => 0) < ranked.length;
	const footer = overflows ? [OVERFLOW_HINT] : [];
	const maxBytes = MAX_ROLE_LIST_BYTES - (overflows ? countBytes(OVERFLOW_HINT) : 0);
	const nameBytes = maxBytes - (overflows ? RESERVED_DESCRIPTION_BYTES : 0);
	const listed = ranked.slice(
		0,
		countFittingRoles(ranked, nameBytes, () => 0),
	);
	for (const getLength of overflows ? LENGTH_POLICIES.slice(1) : LENGTH_POLICIES) {
		const fits = (length: number) =>
			countFittingRoles(listed, maxBytes, (role) => getLength(role, length)) === listed.length;
		if (!fits(MIN_DESCRIPTION_LENGTH)) continue;
		const length = findLargestInteger(MIN_DESCRIPTION_LENGTH, MAX_ROLE_LIST_BYTES, fits);
		return [...listed.map((role) => formatLine(role, getLength(role, length))), ...footer].join("\n");
	}
	return [...listed.map(({ name }) => name), ...footer].join("\n");
}

/** Binary search. `predicate` must hold for `minimum`. */
function findLargestInteger(minimum: number, maximum: number, predicate: (value: number) => boolean): number {
	if (minimum === maximum || predicate(maximum)) return maximum;
	const middle = Math.ceil((minimum + maximum) / 2);
	return predicate(middle)
		? findLargestInteger(middle, maximum - 1, predicate)
		: findLargestInteger(minimum, middle - 1, predicate);
}
