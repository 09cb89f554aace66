// Benchmarks of individual features under load. Each returns named metrics for one round.
import { measureHandOff } from "../features/detach.mjs";
import { measureMachines } from "../features/machines.mjs";
import { measureHistory, measureUsageReport } from "../features/report.mjs";
import { measureManyRoles } from "../features/roles.mjs";
import { measureSandbox } from "../features/sandbox.mjs";
import { measureLongTranscript, measureStreamingChildren } from "../features/terminal.mjs";
import { measureManyTurns } from "../features/turns.mjs";
import { measureIgnoredCopies, measureWorktrees } from "../features/worktrees.mjs";
import { warmCaches } from "../support/harness.mjs";
import { formatTable, logProgress, printBlocks } from "../support/report.mjs";
import { computeMedians, runSequentially } from "../support/statistics.mjs";

const FEATURES = {
	roles: measureManyRoles,
	sandbox: measureSandbox,
	turns: measureManyTurns,
	worktrees: measureWorktrees,
	dependencies: measureIgnoredCopies,
	detach: measureHandOff,
	machines: measureMachines,
	report: measureUsageReport,
	history: measureHistory,
	"terminal streaming": measureStreamingChildren,
	"terminal transcript": measureLongTranscript,
};

export async function runFeatureSuite({ rounds = 1, quick, filter }) {
	const selected = Object.entries(FEATURES).filter(([name]) => filter(name));
	if (selected.length === 0) return false;
	const scaleCount = (fullCount) => (quick ? Math.ceil(fullCount / 10) : fullCount);
	await warmCaches();
	printBlocks("## Features", `Rounds: ${rounds}.`);
	for (const [name, measure] of selected) {
		logProgress(name);
		const results = await runSequentially(rounds, () => measure(scaleCount));
		const metrics = computeMedians(results.map((result) => result.metrics));
		printBlocks(formatTable([results[0].title, ""], Object.entries(metrics)));
	}
	return true;
}
