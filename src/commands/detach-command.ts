import { getErrorMessage } from "../lib/errors.ts";
import { getTerminationCause } from "../runs/run.ts";
import type { SubagentService } from "../service/subagent-service.ts";

/** `/subagent detach`. With "all", it fails only if no child could be detached. */
export async function detachChildren(service: SubagentService, reference: string): Promise<string> {
	const candidates = service.listChildren().filter((run) => !getTerminationCause(run) && !run.parent);
	const ids = (reference === "all" ? candidates : [service.getChild(reference)]).map(({ id }) => id);
	if (ids.length === 0) return "Nothing is running to detach.";
	const outcomes = await Promise.allSettled(ids.map((id) => service.detachChild(id)));
	const errors = new Set(outcomes.flatMap((outcome) => ("reason" in outcome ? getErrorMessage(outcome.reason) : [])));
	const detachedIds = ids.filter((_, index) => outcomes[index]?.status === "fulfilled");
	if (detachedIds.length === 0) throw new Error([...errors].join("\n"));
	return [`Detached ${detachedIds.join(", ")}. The work continues when you quit or leave.`, ...errors].join("\n");
}
