import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { ImageContent } from "@earendil-works/pi-ai";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { SubagentService } from "../service/subagent-service.ts";

/** State that survives `/reload`. The code that reads it may be newer than the code that wrote it. */
export interface ReloadState {
	/** By directory: whether Pi had reason to ask about trust when it first opened it. */
	readonly piDecidedTrust: Map<string, boolean>;
	enabledOverride?: boolean;
	inTerminal?: boolean;
	/** Holds the images of a prompt while Pi dispatches it to a command. */
	currentPrompt?: { images?: ImageContent[] };
	/** Only code of the same `version` may use `service`. Other versions may call only its `interruptRuns`. */
	handover?: { readonly version: string; readonly service: SubagentService };
}

/** What the first release stored in place of `enabledOverride` and `handover`. */
interface UnversionedState {
	switchedOn?: boolean;
	deputy?: {
		ledger: { attach(pi: ExtensionAPI): void };
		supervisor: { live(): { key: string }[]; stop(key: string, cause: object): Promise<unknown> };
	};
}

const UPDATE_REASON = "pi-deputy was updated while it ran";

/** A hash of the source, so that no change of a class or field can be left without a new version. */
export function computeCodeVersion(): string {
	const directory = join(import.meta.dirname, "..");
	const names = readdirSync(directory, { recursive: true, encoding: "utf8" }).filter((name) => name.endsWith(".ts"));
	return names
		.sort()
		.reduce((hash, name) => hash.update(readFileSync(join(directory, name))), createHash("sha1"))
		.digest("hex");
}

/** Returns the service from before a reload. That of another version ends its runs instead, and is dropped. */
export async function takeService(state: ReloadState & UnversionedState, version: string, pi: ExtensionAPI) {
	const { handover, deputy } = state;
	if (handover?.version === version) return handover.service;
	await handover?.service.interruptRuns(pi, UPDATE_REASON);
	deputy?.ledger.attach(pi);
	const cause = { status: "interrupted", reason: UPDATE_REASON };
	await Promise.all(deputy?.supervisor.live().map(({ key }) => deputy.supervisor.stop(key, cause)) ?? []);
	Object.assign(state, {
		handover: undefined,
		deputy: undefined,
		enabledOverride: state.enabledOverride ?? state.switchedOn,
	});
	return undefined;
}
