import { createRoleFile, createSubagentCalls, withHarness } from "../support/harness.mjs";
import { createBashCall } from "../support/mock-responder.mjs";
import { computeMedian, computeMedians, createArray, runSequentially } from "../support/statistics.mjs";

const FILES = {
	...createRoleFile("open", "tools: bash\nshell: full"),
	...createRoleFile("confined", "tools: bash\nshell: read-only"),
};

/** Returns the median interval between a child's requests, each separated by one of `steps`. */
export async function measureTurnMs(harness, input, steps) {
	const job = harness.responder.createJob({ steps });
	await harness.delegate([job], createSubagentCalls([job], input));
	return computeMedian(createArray(steps.length, (n) => job.requestedAt[n + 1] - job.requestedAt[n]));
}

export function measureSandbox(scaleCount) {
	return withHarness({ files: FILES }, async (harness) => {
		await harness.start();
		const steps = createArray(scaleCount(20), () => createBashCall("pwd"));
		// Interleaved, so that changes in machine load affect both measurements.
		const { fullShellMs, readOnlyShellMs } = computeMedians(
			await runSequentially(7, async () => ({
				fullShellMs: await measureTurnMs(harness, { agent: "open" }, steps),
				readOnlyShellMs: await measureTurnMs(harness, { agent: "confined" }, steps),
			})),
		);
		const guard = /^.*shell.*$/im.exec(await harness.runCommand("/subagent doctor"))?.[0].trim();
		return {
			title: `A turn with one command (${guard})`,
			metrics: {
				"Full shell (ms)": fullShellMs,
				"Read-only shell (ms)": readOnlyShellMs,
				"Difference (ms)": readOnlyShellMs - fullShellMs,
			},
		};
	});
}
