import { isContextOverflow } from "@earendil-works/pi-ai";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { getTerminationCause, type Run } from "../runs/run.ts";
import type { Supervisor } from "../runs/supervisor.ts";

/** `/compact` begins with the same abort as Escape. An abort that a compaction follows within this window is not Escape. */
const COMPACTION_DETECTION_WINDOW_MS = 500;

/** Decides which results may wake the parent. From Escape until the next user message, those of earlier runs may not. */
export class WakePolicy {
	readonly #supervisor: Supervisor;
	readonly #suppressedKeys = new Set<string>();
	readonly #provisionalKeys = new Set<string>();
	#ctx: ExtensionContext | undefined;
	#timer: NodeJS.Timeout | undefined;

	constructor(supervisor: Supervisor) {
		this.#supervisor = supervisor;
	}

	connect(pi: ExtensionAPI, ctx: ExtensionContext): void {
		this.#ctx = ctx;
		const onEscape = () => {
			for (const { key } of this.#supervisor.listRuns()) this.#provisionalKeys.add(key);
			this.#confirmWhenIdle();
		};
		pi.on("agent_settled", ({ aborted }) => {
			if (aborted || (this.#ctx && wasRetryCancelled(this.#ctx))) onEscape();
		});
		// Escape during a summary aborts only the summary. An extension that cancels it does not abort this signal.
		let summarySignal: AbortSignal | undefined;
		const watchSummary = ({ signal }: { signal: AbortSignal }) => {
			summarySignal = signal;
			if (signal.aborted) onEscape();
			else signal.addEventListener("abort", onEscape);
		};
		pi.on("session_before_compact", watchSummary);
		pi.on("session_before_tree", watchSummary);

		const onCompactionEnd = ({ reason }: { reason: string }) => {
			if (reason === "manual" && !summarySignal?.aborted) this.#provisionalKeys.clear();
			summarySignal = undefined;
		};
		pi.on("session_compact", onCompactionEnd);
		pi.on("session_compact_failed", onCompactionEnd);
		pi.on("message_end", ({ message }) => {
			if (message.role !== "user") return;
			this.#suppressedKeys.clear();
			this.#provisionalKeys.clear();
		});
	}

	disconnect(): void {
		this.#ctx = undefined;
		this.#confirm();
	}

	suppressWakeUps(runs: readonly Run[]): void {
		for (const { key } of runs) this.#suppressedKeys.add(key);
	}

	shouldTriggerTurn(run: Run): boolean {
		const cause = getTerminationCause(run);
		const isSuppressed = this.#suppressedKeys.has(run.key) || this.#provisionalKeys.has(run.key);
		return !isSuppressed && !cause?.byUser && cause?.status !== "interrupted";
	}

	#confirmWhenIdle(): void {
		clearTimeout(this.#timer);
		if (!this.#ctx || this.#provisionalKeys.size === 0) return;
		this.#timer = setTimeout(
			() => (this.#ctx?.isIdle() ? this.#confirm() : this.#confirmWhenIdle()),
			COMPACTION_DETECTION_WINDOW_MS,
		);
	}

	#confirm(): void {
		clearTimeout(this.#timer);
		for (const key of this.#provisionalKeys) this.#suppressedKeys.add(key);
		this.#provisionalKeys.clear();
	}
}

/** Escape during Pi's retry countdown emits no abort. It shows only as a failed reply that was dropped and not replaced. */
function wasRetryCancelled({ sessionManager }: ExtensionContext): boolean {
	let last = sessionManager.getLeafEntry();
	while (last?.parentId && last.type !== "message" && last.type !== "context_edit") {
		last = sessionManager.getEntry(last.parentId);
	}
	const dropped = last?.type === "context_edit" ? sessionManager.getEntry(last.targetId) : undefined;
	const reply = dropped?.type === "message" ? dropped.message : undefined;
	return reply?.role === "assistant" && reply.stopReason === "error" && !isContextOverflow(reply);
}
