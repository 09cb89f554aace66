import type { ProviderApi, ProviderRequest } from "../child/protocol.ts";
import { raceWithAbort } from "../lib/async.ts";
import type { PrefixTicket } from "../providers/prefix-gate.ts";
import type { RequestOutcome } from "../providers/rate-limiter.ts";
import { ProviderScheduler } from "../providers/scheduler.ts";
import { findExhaustedCostLimit } from "../runs/budget.ts";
import type { ProviderWaitReason } from "../runs/run.ts";
import type { RunContext } from "../runs/supervisor.ts";
import type { RunEnvironment, RunSpec } from "./run-spec.ts";

interface OpenRequest extends ProviderRequest {
	readonly controller: AbortController;
	ticket?: PrefixTicket;
	release?(outcome: RequestOutcome): void;
}

/** One run's side of the provider schedulers. It frees all that the run holds when that closes, also after a crash. */
export class ProviderGate {
	readonly api: ProviderApi = {
		acquireRequest: (request) => this.#acquireRequest(request),
		notifyResponseStart: (id) => this.#requests.get(id)?.ticket?.release(true),
		releaseRequest: async (id, outcome) => this.#releaseRequest(id, outcome),
	};
	readonly #spec: RunSpec;
	readonly #context: RunContext;
	readonly #schedulers: RunEnvironment["schedulers"];
	readonly #hasFallback: () => boolean;
	readonly #requests = new Map<number, OpenRequest>();
	/** By `provider/model`. It outlasts Pi's own retries, which would otherwise each wait for `stallMs`. */
	readonly #firstAttemptTimes = new Map<string, number>();

	constructor(spec: RunSpec, context: RunContext, { schedulers }: RunEnvironment, hasFallback: () => boolean) {
		this.#spec = spec;
		this.#context = context;
		this.#schedulers = schedulers;
		this.#hasFallback = hasFallback;
		context.signal.addEventListener("abort", () => {
			for (const id of this.#requests.keys()) this.#releaseRequest(id, "failed");
		});
	}

	async #acquireRequest(providerRequest: ProviderRequest): Promise<string | undefined> {
		const { id, provider, model, attempt, isCacheRefresh, prefix } = providerRequest;
		const context = this.#context;
		if (context.signal.aborted) return "The run has ended.";
		if (isCacheRefresh && !this.#mayRefreshCache()) return "The cache refresh was skipped.";
		const { stallMs } = context.run.plan.budget;
		const scheduler = this.#schedulers.getOrInsertComputed(provider, () => new ProviderScheduler());
		const request: OpenRequest = { ...providerRequest, controller: new AbortController() };
		const { signal } = request.controller;
		this.#requests.set(id, request);
		request.ticket = prefix && scheduler.prefixGate.enter(prefix);
		// A refresh runs beside a tool call, so its wait is not the child's.
		const onWait = (reason: ProviderWaitReason) => {
			if (!isCacheRefresh) context.dispatch({ type: "providerWaitChanged", wait: { provider, reason } });
		};
		if (request.ticket?.ready && attempt === 0) {
			onWait("promptCache");
			await raceWithAbort(request.ticket.ready, signal);
		}
		const now = performance.now();
		const admission = await scheduler.acquire({
			...{ model, attempt, isCacheRefresh, stallMs, signal, onWait, hasFallback: this.#hasFallback() },
			maxConcurrency: this.#spec.providerConcurrency[provider],
			firstAttemptAt: isCacheRefresh ? now : this.#firstAttemptTimes.getOrInsert(`${provider}/${model}`, now),
		});
		if (!isCacheRefresh) context.dispatch({ type: "providerWaitChanged", wait: undefined });
		if ("release" in admission) {
			if (signal.aborted) admission.release("failed");
			else request.release = admission.release;
			return signal.aborted ? "Request was aborted" : undefined;
		}
		if (!signal.aborted && !isCacheRefresh && !this.#hasFallback()) {
			const reason = `${provider} served no child for ${stallMs / 1000} s (stallMs): ${admission.error}`;
			context.dispatch({ type: "closed", cause: { status: "failed", reason } });
		}
		return admission.error;
	}

	/** Pi times a refresh from the call of a request, so one can be due while that request is still queued. */
	#mayRefreshCache(): boolean {
		const { run, ancestors, sessionBudget } = this.#context;
		if (run.activity.providerWait || this.#spec.resources.settings.cacheWarming === "off") return false;
		return findExhaustedCostLimit(run, ancestors, sessionBudget) === undefined;
	}

	#releaseRequest(id: number, outcome: RequestOutcome): boolean {
		const request = this.#requests.get(id);
		if (!request) return false;
		this.#requests.delete(id);
		if (request.release) request.release(outcome);
		else request.controller.abort();
		request.ticket?.release(false);
		if (outcome === "served") this.#firstAttemptTimes.delete(`${request.provider}/${request.model}`);
		// With a fallback model, Pi's own retries decide when to switch to it.
		const isRetryEnabled = this.#spec.resources.settings.retry?.enabled !== false && !this.#hasFallback();
		return typeof outcome === "object" && isRetryEnabled && !request.isCacheRefresh;
	}
}
