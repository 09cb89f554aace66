// A Pi extension whose `/probe` command reports the process's resource usage. Requires --expose-gc.
import { createHook } from "node:async_hooks";
import { readdirSync } from "node:fs";
import { setTimeout as delay, setImmediate as nextTick } from "node:timers/promises";

const FINALIZER_DELAY_MS = 50;

const countListeners = (emitter) => emitter.eventNames().reduce((sum, name) => sum + emitter.listenerCount(name), 0);

/** Node lists only the timers that keep the event loop alive, but unreferenced timers can leak too. */
function trackTimers() {
	const timers = new Set();
	createHook({ init: (_id, type, _trigger, timer) => type === "Timeout" && timers.add(new WeakRef(timer)) }).enable();
	return timers;
}

export default function registerProbe(pi) {
	// Pi loads extensions again at each session switch, and the earlier timers must still count.
	globalThis.soakProbeTimers ??= trackTimers();
	const timers = globalThis.soakProbeTimers;

	pi.registerCommand("probe", {
		async handler(_, ctx) {
			for (let pass = 0; pass < 3; pass++) {
				globalThis.gc();
				// Node clears the timer of an unreachable `AbortSignal.timeout` in a finalizer, which runs in a later task.
				await delay(FINALIZER_DELAY_MS);
				// The timer of that delay counts as active until its callback returns.
				await nextTick();
				for (const timer of timers) if (timer.deref()?._destroyed !== false) timers.delete(timer);
			}
			const resources = {
				heapBytes: process.memoryUsage().heapUsed,
				sessionBytes: Buffer.byteLength(JSON.stringify(ctx.sessionManager.getEntries())),
				timers: timers.size,
				listeners: [process, process.stdin, process.stdout, process.stderr].map(countListeners).reduce((a, b) => a + b),
				handles: readdirSync("/dev/fd").length,
			};
			ctx.ui.notify(JSON.stringify(resources));
		},
	});
}
