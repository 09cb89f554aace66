import type { AgentTool } from "@earendil-works/pi-agent-core";
import type { Extension, ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { LiveExtensions } from "../pi/live-extensions.ts";
import { type ChildSpec, describeSubagent } from "./child-spec.ts";

/** The parent's extensions as one child may use them. */
export interface InheritedExtensions {
	readonly live: LiveExtensions;
	/** Those that `excludeExtensions` leaves. */
	readonly extensions: readonly Extension[];
	/** The parent's `pi`. */
	readonly pi: ExtensionAPI;
	/** The parent's tools, which include an SDK host's `customTools`. */
	getTools(): readonly AgentTool[];
}

export interface SharedExtensionsOptions {
	readonly spec: ChildSpec;
	/** Aborts when the child's session is disposed. */
	readonly disposeSignal: AbortSignal;
	/** The number of dialogs that extensions have opened for this child. */
	getDialogCount(): number;
	/** Waits out a reload. Rejects if the run ends first. */
	waitForExtensions(): Promise<InheritedExtensions>;
}

/** These keep their value after the child's end, so that deferred work cannot land in the parent's tree or session. */
const FIXED_MEMBERS = ["cwd", "sessionManager", "model", "signal"];
/** These do nothing after the child's end, so that they cannot hit the parent. */
const ACTIONS = ["abort", "compact", "shutdown", "executeTool"];

/**
 * The `ctx` that the parent's extensions get for a child's call. Pi's own throws once its session is disposed, which
 * crashes Pi in an extension that has kept it for a timer. This one then falls back to `parentContext`, from which
 * `parentMembers` come from the start.
 */
export function createSharedContext<T extends ExtensionContext>(
	childContext: T,
	parentContext: ExtensionContext,
	parentMembers: readonly (keyof ExtensionContext)[],
	{ spec, disposeSignal }: SharedExtensionsOptions,
): T {
	const context = { subagent: describeSubagent(spec) };
	for (const [key, descriptor] of Object.entries(Object.getOwnPropertyDescriptors(childContext))) {
		const isParents = parentMembers.includes(key as keyof ExtensionContext);
		const read = () => Reflect.get(isParents || disposeSignal.aborted ? parentContext : childContext, key);
		const call = (...args: unknown[]) => (disposeSignal.aborted && ACTIONS.includes(key) ? undefined : read()(...args));
		const isMethod = typeof descriptor.value === "function";
		const isFixed = isMethod || FIXED_MEMBERS.includes(key);
		const property = isFixed ? { value: isMethod ? call : read(), writable: true } : { get: read };
		Object.defineProperty(context, key, { ...property, enumerable: true, configurable: true });
	}
	return context as unknown as T;
}
