import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { formatModelSpec } from "../runs/plan.ts";
import type { ParentApi } from "./protocol.ts";

/** Ends the run before a request to a model that one of the user's extensions chose and `allowedModels` forbids. */
export function registerModelGuard(pi: ExtensionAPI, allowedModelSpecs: readonly string[], parent: ParentApi): void {
	const failIfModelIsForbidden = (ctx: ExtensionContext) => {
		const current = ctx.model && formatModelSpec({ ...ctx.model, thinking: pi.getThinkingLevel() });
		if (!current || allowedModelSpecs.includes(current)) return false;
		const advice = "Allow that, or list the extension in excludeExtensions";
		parent.emitEvent({
			type: "fatalError",
			reason: `an extension switched it to ${current}, outside allowedModels. ${advice}`,
		});
		ctx.abort();
		return true;
	};
	pi.on("turn_start", (_, ctx) => void failIfModelIsForbidden(ctx));
	pi.on("session_before_compact", (_, ctx) => (failIfModelIsForbidden(ctx) ? { cancel: true } : undefined));
}
