import { createRunResult } from "../runs/result.ts";
import { isHandedOff, type RunEvent } from "../runs/run.ts";
import type { SubagentService } from "../service/subagent-service.ts";

const STATUS_CHANGES: readonly RunEvent["type"][] = ["queued", "started", "ended"];

/** Emits `pi-deputy:run` at each change of a run's status. Call it once for each service: it lasts through reloads. */
export function publishRunEvents(service: SubagentService): void {
	service.subscribe((run, { type }) => {
		if (!STATUS_CHANGES.includes(type) || isHandedOff(run)) return;
		service.emitEvent("pi-deputy:run", structuredClone(createRunResult(run, Date.now())));
	});
}
