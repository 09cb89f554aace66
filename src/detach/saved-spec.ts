import type { ModelRegistry } from "@earendil-works/pi-coding-agent";
import { ANSWER_TOOL } from "../child/child-spec.ts";
import { createLazyImport } from "../lib/async.ts";
import type { ExtensionFlags } from "../pi/command-line.ts";
import { createModelRuntimeProxy, getRuntimeApiKeys } from "../pi/internals.ts";
import type { RunSpec } from "../runner/run-spec.ts";
import { listPlanProviders } from "../runs/plan.ts";
import type { Run, RunDescriptor } from "../runs/run.ts";

const importSchemaModule = createLazyImport(() => import("../policy/answer-schema.ts"));

/** A run's input as JSON. Other versions of this package read only `codeVersion`, and the identity in `run`. */
export interface SavedSpec {
	readonly codeVersion: string;
	readonly run: RunDescriptor;
	readonly spec: Omit<RunSpec, "resources" | "schema" | "judge"> & {
		readonly resources: Omit<RunSpec["resources"], "modelRuntime">;
		readonly judge?: { readonly spec: string };
	};
}

/** Leaves out live objects, API keys, and extension flags, which may hold a key. */
export function createSavedSpec(run: Run, spec: RunSpec, codeVersion: string): SavedSpec {
	const { phase: _phase, progress: _progress, activity: _activity, ...descriptor } = run;
	const { schema: _schema, resources, judge, child, ...plainFields } = spec;
	const { modelRuntime: _modelRuntime, ...plainResources } = resources;
	const subprocess = child.subprocess && { ...child.subprocess, apiKeys: {}, flags: [] };
	const replaced = { child: { ...child, subprocess }, resources: plainResources, judge: judge && { spec: judge.spec } };
	return { codeVersion, run: descriptor, spec: { ...plainFields, ...replaced } };
}

/** `registry` and `flags` are those of the process that continues the run. */
export async function restoreSpec(
	{ spec }: SavedSpec,
	registry: ModelRegistry,
	flags: ExtensionFlags,
): Promise<RunSpec> {
	const { child, resources, judge } = spec;
	const { plan } = child;
	const answerTool = plan.fork ? undefined : ANSWER_TOOL;
	const schema =
		plan.schema === undefined ? undefined : (await importSchemaModule()).compileAnswerSchema(plan.schema, answerTool);
	const subprocess = child.subprocess && {
		...child.subprocess,
		flags,
		apiKeys: await getRuntimeApiKeys(registry, listPlanProviders(plan)),
	};
	return {
		...spec,
		schema,
		child: { ...child, subprocess },
		resources: { ...resources, modelRuntime: createModelRuntimeProxy(registry) },
		judge: judge && { ...judge, registry },
	};
}
