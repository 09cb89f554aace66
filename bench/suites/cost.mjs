// What the same delegations cost under each package, on a simulated provider with a prompt cache.
import { BASELINES } from "../support/baselines.mjs";
import { BillingSimulator } from "../support/billing.mjs";
import { createRoleFile, withHarness } from "../support/harness.mjs";
import { createBashCall, createToolCalls, generateText } from "../support/mock-responder.mjs";
import { formatTable, logProgress, printBlocks } from "../support/report.mjs";
import { createArray } from "../support/statistics.mjs";

const FILES = {
	"AGENTS.md": generateText(16_000),
	"small.txt": generateText(4000),
	"large.txt": generateText(40_000),
};
const createReads = (count, path) => createArray(count, () => createToolCalls("read", [{ path }]));

/** `steps` are each child's replies before its answer, and `parentSteps` fill the parent's context first. */
const WORKLOADS = {
	"8 children of 2 turns": { childCount: 8, steps: createReads(1, "small.txt") },
	"8 children of 20 turns": { childCount: 8, steps: createReads(19, "small.txt") },
	"A child of 55,000 tokens runs a slow command": {
		steps: [...createReads(5, "large.txt"), createBashCall("sleep 35")],
	},
	"A parent of 55,000 tokens waits for a background child": {
		isBackground: true,
		parentSteps: createReads(5, "large.txt"),
		steps: createArray(3, () => createBashCall("sleep 12")),
	},
};

function measureCents(baseline, { childCount = 1, steps, parentSteps = [], isBackground }) {
	const billing = new BillingSimulator();
	const roleFile = createRoleFile("reader", `tools: read, bash\n${baseline.projectContextFields ?? ""}`);
	return withHarness({ billing, files: { ...FILES, ...roleFile, ...baseline.files } }, async (harness) => {
		await harness.start(["-e", baseline.resolveExtensionPath()]);
		await harness.runTurn(...parentSteps);
		const initialCents = billing.cents;
		const jobs = createArray(childCount, () => harness.responder.createJob({ steps }));
		await harness.delegate(jobs, baseline.buildToolCalls(jobs, isBackground));
		return billing.cents - initialCents;
	});
}

export async function runCostSuite({ filter }) {
	const baselines = BASELINES.filter(({ name, foregroundOnly }) => !foregroundOnly && filter(name));
	if (baselines.length === 0) return false;
	const rows = [];
	for (const [name, workload] of Object.entries(WORKLOADS)) {
		logProgress(name);
		// The workloads mostly wait, and the figures are not times, so the packages run side by side.
		const cents = await Promise.all(baselines.map((baseline) => measureCents(baseline, workload)));
		rows.push([name, ...cents.map((value) => value.toFixed(1))]);
	}
	printBlocks("## Cost", formatTable(["Cents", ...baselines.map(({ name }) => name)], rows));
	return true;
}
