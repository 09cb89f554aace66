// Executes many runs in one Pi process. Exits with 1 on an unexpected status, excess heap growth or a resource leak.
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { HAS_SSHD } from "../test/support/prerequisites.mjs";
import { SshServer } from "../test/support/ssh-server.mjs";
import { BATCH_SIZE, FILES, runBatch } from "./soak/batch.mjs";
import { runHandOff } from "./soak/hand-off.mjs";
import { captureResourceSnapshot } from "./soak/resource-snapshot.mjs";
import { EXTENSION_ARGS, withHarness } from "./support/harness.mjs";
import { describeHardware, formatTable, formatValue, logProgress, printBlocks } from "./support/report.mjs";

const PROBE_PATH = fileURLToPath(new URL("./soak/probe.mjs", import.meta.url));
const MAX_GROWTH_MB = 20;
/** The runs are split into this many phases. The baseline snapshot is captured after the first. */
const PHASE_COUNT = 10;
/** Each hand-off adds four runs to `--runs`. */
const HAND_OFF_COUNT = 6;

const runCount = Number(parseArgs({ options: { runs: { type: "string", default: "2000" } } }).values.runs);
if (!(runCount > 0 && runCount % (PHASE_COUNT * BATCH_SIZE) === 0)) {
	console.error(`Usage: npm run soak -- [--runs N], where N is a multiple of ${PHASE_COUNT * BATCH_SIZE}.`);
	process.exit(2);
}

async function runSoak(harness, sshServer) {
	await harness.start([...EXTENSION_ARGS, "-e", PROBE_PATH], ["--expose-gc"]);
	await harness.runTurn();
	const runs = [];
	const snapshots = [];
	const addSnapshot = async (msPerRun) =>
		snapshots.push({ ...(await captureResourceSnapshot(harness, sshServer)), runCount: runs.length, msPerRun });
	await addSnapshot();
	// One hand-off precedes the baseline, so that the baseline includes the code that it loads.
	runs.push(...(await runHandOff(harness, 0)));
	let batchIndex = 0;
	for (let phase = 1; phase <= PHASE_COUNT; phase++) {
		const start = performance.now();
		while (batchIndex * BATCH_SIZE < (runCount * phase) / PHASE_COUNT)
			runs.push(...(await runBatch(harness, batchIndex++, sshServer !== undefined)));
		const msPerRun = (performance.now() - start) / (runCount / PHASE_COUNT);
		logProgress(`${runs.length} runs, ${formatValue(msPerRun)} ms each`);
		if (phase === 1 || phase === PHASE_COUNT) await addSnapshot(msPerRun);
	}
	// A session switch frees the session's state, which would hide a leak, so these follow the batches' last snapshot.
	for (let index = 1; index < HAND_OFF_COUNT; index++) runs.push(...(await runHandOff(harness, index)));
	await addSnapshot();
	return { snapshots, runs, warnings: harness.pi.stderr.match(/^.*MaxListenersExceeded.*$/gm) ?? [] };
}

function findLeaks(baseline, snapshot) {
	const growthMb = snapshot.heapMb - baseline.heapMb;
	// Node and Pi allocate some resources on first use and keep them, so compare with the baseline, not with zero.
	const increasedCounts = Object.entries(snapshot.processCounts).filter(
		([name, count]) => count > baseline.processCounts[name],
	);
	const leakedCounts = Object.entries(snapshot.leftoverCounts).filter(([, count]) => count > 0);
	return [
		...(growthMb > MAX_GROWTH_MB
			? [
					`The heap grew by ${formatValue(growthMb)} MB after ${snapshot.runCount} runs, and the limit is ${MAX_GROWTH_MB}.`,
				]
			: []),
		...[...increasedCounts, ...leakedCounts].map(
			([name, count]) => `${name}: ${count} remaining after ${snapshot.runCount} runs.`,
		),
	];
}

function findViolations({ snapshots: [, baseline, ...laterSnapshots], runs, warnings }) {
	const mismatchedRuns = runs.filter(({ status, reportedStatus }) => status !== reportedStatus);
	return [
		...laterSnapshots.flatMap((snapshot) => findLeaks(baseline, snapshot)),
		...mismatchedRuns
			.slice(0, 10)
			.map(
				({ id, status, reportedStatus }) => `${id}: expected status ${status}, got ${reportedStatus ?? "unreported"}.`,
			),
		...(mismatchedRuns.length > 10 ? [`${mismatchedRuns.length - 10} more runs have an unexpected status.`] : []),
		...new Set(warnings),
	];
}

printBlocks("# Soak", describeHardware());
if (!HAS_SSHD) printBlocks("No run uses an SSH machine, because that needs sshd, ssh and bubblewrap.");
const sshServer = HAS_SSHD ? await SshServer.start() : undefined;
const options = {
	settings: { excludeExtensions: [PROBE_PATH], machines: sshServer && { box: { command: sshServer.createCommand() } } },
	piSettings: { retry: { enabled: true, maxRetries: 1, baseDelayMs: 1 } },
	files: FILES,
};
const result = await withHarness(options, (harness) => runSoak(harness, sshServer)).finally(() => sshServer?.stop());
const columns = result.snapshots.map(({ heapMb, sessionMb, msPerRun, processCounts, leftoverCounts }) => ({
	"Heap after a forced collection (MB)": heapMb.toFixed(1),
	"The parent's session, which Pi keeps, as JSON (MB)": sessionMb.toFixed(1),
	"Time a run, over the last tenth (ms)": msPerRun,
	...processCounts,
	...leftoverCounts,
}));
const rows = Object.keys(columns[0]).map((name) => [name, ...columns.map((column) => column[name])]);
const formatRunCounts = (getLabel) =>
	Object.entries(Object.groupBy(result.runs, getLabel))
		.map(([label, runs]) => `${formatValue(runs.length)} ${label}`)
		.join("; ");
const violations = findViolations(result);
printBlocks(
	formatTable(["After this many runs", ...result.snapshots.map((snapshot) => snapshot.runCount)], rows),
	`Endings: ${formatRunCounts(({ reportedStatus }) => reportedStatus)}.`,
	`Kinds: ${formatRunCounts(({ kind }) => kind ?? "other")}.`,
	violations.length > 0 ? `Failed:\n\n${violations.map((violation) => `- ${violation}`).join("\n")}` : "Passed.",
);
process.exitCode = violations.length > 0 ? 1 : 0;
