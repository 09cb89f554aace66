import { setTimeout as delay } from "node:timers/promises";
import { createRoleFile, createSubagentCalls, withHarness } from "../support/harness.mjs";
import { formatValue } from "../support/report.mjs";
import { computeMedian, createArray, runSequentially } from "../support/statistics.mjs";

function measureWithRoles(roleCount) {
	const files = Object.assign(
		{},
		...createArray(roleCount, (n) => createRoleFile(`role-${n}`, "tools: read, grep\nthinking: low")),
	);
	return withHarness({ files }, async (harness) => {
		await harness.start();
		// A recently modified directory is not cached, so wait until it can be.
		await delay(2000);
		const firstMs = await harness.runTurn();
		const measureCallMs = () =>
			harness.measureChildMs((jobs) => createSubagentCalls(jobs, { agent: `role-${roleCount - 1}` }));
		await measureCallMs();
		const callMs = computeMedian(await runSequentially(15, measureCallMs));
		return { firstMs, callMs, promptMs: computeMedian(await runSequentially(15, () => harness.runTurn())) };
	});
}

export async function measureManyRoles(scaleCount) {
	const roleCount = scaleCount(1000);
	const singleRole = await measureWithRoles(1);
	const manyRoles = await measureWithRoles(roleCount);
	return {
		title: `${formatValue(roleCount)} role files, less the same with one`,
		metrics: {
			"First prompt, which loads them (ms)": manyRoles.firstMs - singleRole.firstMs,
			"Later prompt (ms)": manyRoles.promptMs - singleRole.promptMs,
			"Later delegation (ms)": manyRoles.callMs - singleRole.callMs,
		},
	};
}
