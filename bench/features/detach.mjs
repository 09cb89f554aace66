import { waitUntil } from "../../test/support/pi-process.mjs";
import { createSubagentCalls, withHarness } from "../support/harness.mjs";
import { createArray, measureDurationMs } from "../support/statistics.mjs";

/** Quits Pi while `childCount` background children wait for a reply. */
function measureQuit(childCount, detach) {
	return withHarness({ settings: { detach, maxConcurrent: childCount } }, async (harness) => {
		const { responder } = harness;
		const respond = responder.respond.bind(responder);
		const requestTimes = [];
		responder.respond = (request) => {
			if (request.prompts[0] !== "Wait") return respond(request);
			requestTimes.push(request.receivedAt);
			return { silent: true };
		};
		await harness.start();
		await harness.runTurn(
			createSubagentCalls(
				createArray(childCount, () => ({ task: "Wait" })),
				{ background: true },
			),
		);
		await waitUntil(() => requestTimes.length === childCount);
		const quitAt = performance.now();
		const quitMs = await measureDurationMs(() => harness.pi.stop());
		if (!detach) return { quitMs };
		await waitUntil(() => requestTimes.length === 2 * childCount);
		return { quitMs, continueMs: requestTimes.at(-1) - quitAt, processCount: harness.home.listProcesses().length };
	});
}

export async function measureHandOff(scaleCount) {
	const childCount = scaleCount(32);
	// Compiles the host's modules.
	await measureQuit(1, true);
	const attached = await measureQuit(childCount, false);
	const detached = await measureQuit(childCount, true);
	return {
		title: `Quitting with ${childCount} background children`,
		metrics: {
			"Quit, not detached (ms)": attached.quitMs,
			"Quit, detached (ms)": detached.quitMs,
			"From the quit until all have sent a request again (ms)": detached.continueMs,
			"Processes then": detached.processCount,
		},
	};
}
