// Composes the detached host: a headless Pi that runs the same runner as a parent session, without one.
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { isExcluded } from "../config/extension-filter.ts";
import { type Host, hostRun, UPDATED_CAUSE } from "../detach/host-runs.ts";
import { restoreSpec } from "../detach/saved-spec.ts";
import { SessionSpending } from "../detach/session-spending.ts";
import type { HostSecrets } from "../detach/standby.ts";
import { preloadLazyImports, raceWithAbort } from "../lib/async.ts";
import { setRuntimeApiKeys } from "../pi/internals.ts";
import { LiveExtensions } from "../pi/live-extensions.ts";
import type { RunEnvironment, RunSpec } from "../runner/run-spec.ts";
import { DELEGATING_TOOLS } from "../runs/plan.ts";
import { createHandOffCause } from "../runs/run.ts";
import { type RunContext, Supervisor } from "../runs/supervisor.ts";
import { WriteTracker } from "../workspace/write-tracker.ts";
import { hasGuardingHooks, waitForMcpServers } from "./child-extensions.ts";

const SPENDING_POLL_INTERVAL_MS = 1000;

export interface HostOptions extends Pick<Host, "directory" | "signal"> {
	readonly codeVersion: string;
	readonly pi: ExtensionAPI;
	readonly ctx: ExtensionContext;
	readonly secrets: HostSecrets;
	/** The host's own extension, which children do not share. */
	readonly entryPath: string;
	/** By extension path: the error of its `session_start` handler. */
	readonly startupErrors: ReadonlyMap<string, string>;
}

/** Resolves when no run is left. Aborting `signal` interrupts the runs. */
export async function runDetachedHost(options: HostOptions): Promise<void> {
	const { pi, ctx, directory, signal, secrets, entryPath, startupErrors } = options;
	await setRuntimeApiKeys(ctx.modelRegistry, secrets.apiKeys);
	const limits = directory.readLimits();
	const supervisor = new Supervisor(console.error);
	supervisor.setMaxConcurrent(limits.maxConcurrent);
	supervisor.setSessionMaxCost(limits.sessionMaxCost);
	const live = new LiveExtensions(pi);
	const shared = { writeTracker: new WriteTracker(), schedulers: new Map() };
	const listExtensions = ({ excludePatterns }: Pick<RunSpec, "excludePatterns">) =>
		live.list().filter((extension) => !isExcluded(extension, [entryPath, ...excludePatterns], ctx.cwd));
	// An update may replace this package's files while the host runs.
	await preloadLazyImports();
	await raceWithAbort(waitForMcpServers(pi), signal);
	const host: Host = {
		directory,
		signal,
		supervisor,
		spending: new SessionSpending(supervisor, ctx.sessionManager.getSessionId(), limits.sessionFile),
		prepareRun(saved) {
			if (saved.codeVersion !== options.codeVersion) throw new Error(UPDATED_CAUSE.reason);
			const failed = listExtensions(saved.spec).find(
				(other) => startupErrors.has(other.path) && hasGuardingHooks(other),
			);
			if (!failed) return restoreSpec(saved, ctx.modelRegistry, secrets.flags);
			throw new Error(`the extension ${failed.path} failed in the detached host: ${startupErrors.get(failed.path)}`);
		},
		createEnvironment: (spec, context, continuity) => ({
			...{ ...shared, continuity, callParentTool: refuseParentTool },
			dialogHandler: spec.hasUI ? createSuspendingHandler(context) : undefined,
			waitForExtensions: async () => ({ live, extensions: listExtensions(spec), pi, getTools: () => [] }),
		}),
	};
	// A cache refresh checks the budget during a command, when the run reaches no turn boundary.
	setInterval(() => host.spending.refresh(), SPENDING_POLL_INTERVAL_MS).unref();
	signal.addEventListener("abort", () => {
		const cause = { status: "interrupted", reason: "its detached host was terminated" } as const;
		for (const { key } of supervisor.listActiveRuns()) supervisor.dispatch(key, { type: "closed", cause });
	});
	await Promise.all(directory.listRuns().map((run) => hostRun(host, run).catch(console.error)));
}

/** Never answers, because a permission hook would report any answer as the user's. */
function createSuspendingHandler({ dispatch }: RunContext): RunEnvironment["dialogHandler"] {
	return {
		notify() {},
		ask({ title }) {
			dispatch({ type: "dialogChanged", title });
			dispatch({ type: "closed", cause: createHandOffCause("dialog") });
			return new Promise(() => {});
		},
	};
}

async function refuseParentTool(name: string): Promise<never> {
	const advice = DELEGATING_TOOLS.includes(name) ? " Do the work yourself." : "";
	throw new Error(`${name} is not available while you are detached from the user's session.${advice}`);
}
