// Compares this package with the baselines on the same Pi, extensions, role and workload, in interleaved rounds.
import { setTimeout as delay } from "node:timers/promises";
import { BASELINES } from "../support/baselines.mjs";
import { createRoleFile, warmCaches, withHarness } from "../support/harness.mjs";
import { readMemoryMb, watchMemory } from "../support/memory.mjs";
import { generateText, READ_CALL } from "../support/mock-responder.mjs";
import { createExtensionSetup } from "../support/npm-packages.mjs";
import { formatTable, logProgress, printBlocks } from "../support/report.mjs";
import {
	computeMedian,
	computeMedians,
	createArray,
	measureDurationMs,
	runSequentially,
} from "../support/statistics.mjs";

const READER_ROLE = createRoleFile("reader", "tools: read");
const CHILD_STEPS = createArray(3, () => ({ ...READ_CALL, text: generateText(800), chunkCount: 40 }));
const PING_INTERVAL_MS = 20;

async function measureStartup(harness, args) {
	const ms = await harness.start(args);
	await harness.runTurn();
	return {
		ms,
		bytes: Buffer.byteLength(JSON.stringify(harness.responder.latestParentRequest.body)),
		mb: readMemoryMb(harness.home),
	};
}

/** Returns the maximum latency of a `get_state` request until `work` settles. */
async function measureLongestStallMs(pi, work) {
	let longest = 0;
	do longest = Math.max(longest, await measureDurationMs(() => pi.send("get_state")));
	while (!(await Promise.race([work, delay(PING_INTERVAL_MS)])));
	return longest;
}

async function measureFanOut(harness, buildToolCalls, childCount) {
	const jobs = createArray(childCount, () => harness.responder.createJob({ steps: CHILD_STEPS }));
	const stopMemoryWatch = watchMemory(harness.home);
	const work = harness.delegate(jobs, buildToolCalls(jobs));
	const [{ ms }, stallMs] = await Promise.all([work, measureLongestStallMs(harness.pi, work)]);
	return { ms, stallMs, ...stopMemoryWatch() };
}

function createHarnessOptions(baselineFiles) {
	const { piSettings, files } = createExtensionSetup();
	return { piSettings, files: { ...READER_ROLE, ...files, ...baselineFiles } };
}

function measureBaseline({ resolveExtensionPath, files, buildToolCalls, foregroundOnly }, childCount) {
	return withHarness(createHarnessOptions(files), async (harness) => {
		const bare = await measureStartup(harness, []);
		await harness.pi.stop();
		const loaded = await measureStartup(harness, ["-e", resolveExtensionPath()]);
		const first = await harness.measureChildMs(buildToolCalls);
		const later = await runSequentially(5, () => harness.measureChildMs(buildToolCalls));
		const background = await runSequentially(foregroundOnly ? 0 : 3, () =>
			harness.measureChildMs((jobs) => buildToolCalls(jobs, true)),
		);
		const fanOut = await measureFanOut(harness, buildToolCalls, childCount);
		return {
			"Added to Pi's start (ms)": loaded.ms - bare.ms,
			"Added to each request (bytes)": loaded.bytes - bare.bytes,
			"First delegation (ms)": first,
			"Later delegation (ms)": computeMedian(later),
			"Background delegation (ms)": computeMedian(background),
			[`${childCount} children of ${CHILD_STEPS.length + 1} turns (ms)`]: fanOut.ms,
			"Their peak memory over a bare Pi (MB)": fanOut.peakMb - bare.mb,
			"Their longest stall of Pi (ms)": fanOut.stallMs,
		};
	});
}

export async function runPeerSuite({ rounds = 3, quick, filter }) {
	const selected = BASELINES.filter(({ name }) => filter(name));
	if (selected.length === 0) return false;
	for (const { resolveExtensionPath, buildToolCalls, files } of selected)
		await warmCaches(["-e", resolveExtensionPath()], buildToolCalls, createHarnessOptions(files));
	const results = await runSequentially(rounds, (round) =>
		runSequentially(selected.length, (index) => {
			logProgress(`${selected[index].name}, round ${round + 1}`);
			return measureBaseline(selected[index], quick ? 4 : 32);
		}),
	);
	const columns = selected.map((_, index) => computeMedians(results.map((round) => round[index])));
	const rows = Object.keys(columns[0]).map((label) => [label, ...columns.map((column) => column[label])]);
	printBlocks(
		"## Peers",
		`Beside five published extensions. Concurrency limits are lifted. Rounds: ${rounds}.`,
		formatTable(["", ...selected.map(({ name }) => name)], rows),
	);
	return true;
}
