// Benchmarks each invocation mode by child count, parent session length and answer size.

import { EXTENSION_ARGS, warmCaches, withHarness } from "../support/harness.mjs";
import { INVOCATION_MODES } from "../support/invocation-modes.mjs";
import { watchMemory } from "../support/memory.mjs";
import { generateText } from "../support/mock-responder.mjs";
import { formatTable, formatValue, logProgress, printBlocks } from "../support/report.mjs";
import { writeSessionFile } from "../support/sessions.mjs";
import { computeMedians, createArray, MB, runSequentially } from "../support/statistics.mjs";

const SESSIONS = [
	{ name: "new session", entries: 0 },
	{ name: "long session", entries: 5000 },
];
const ANSWERS = [
	{ name: "small answers", bytes: 200, chunkCount: 1 },
	{ name: "huge answers", bytes: 10 * MB, chunkCount: 160 },
];

function getSkipReason({ mode, session, answer, childCount }) {
	const isHuge = answer.bytes > MB;
	if (isHuge && childCount > 32) return "256 huge answers: 2.5 GB a case";
	if (mode.settings?.process && childCount > 32) return "256 children in their own process: 256 starts of Pi a case";
	if (isHuge && childCount > 8 && session.entries > 0)
		return "32 huge answers in the long session: left to the new one";
	return undefined;
}

function measureCase({ mode, session, answer, childCount }) {
	return withHarness(mode, async (harness) => {
		const { home, responder } = harness;
		const warmUpJobs = [responder.createJob()];
		responder.queueDelegation((mode.buildWarmUpCalls ?? mode.buildToolCalls)(warmUpJobs), warmUpJobs);
		const answerOptions = { answerSuffix: generateText(answer.bytes), streaming: { chunkCount: answer.chunkCount } };
		const jobs = createArray(childCount, () => responder.createJob(answerOptions));
		let stopMemoryWatch;
		const answered = responder.queueDelegation(mode.buildToolCalls(jobs), jobs, () => {
			stopMemoryWatch = watchMemory(home);
		});
		await mode.run(harness, [
			...EXTENSION_ARGS,
			...(session.entries > 0 ? writeSessionFile(home, session.entries) : []),
		]);
		const { ms } = await harness.withTimeout(answered);
		const { startMb, peakMb } = stopMemoryWatch();
		return { ms, peakMb, addedMb: peakMb - startMb };
	});
}

const formatLabel = ({ mode, session, answer, childCount }) =>
	`${mode.name}, ${session.name}, ${answer.name}, x${childCount}`;

export async function runInterfaceSuite({ rounds = 1, quick, filter }) {
	const counts = quick ? [1, 4] : [1, 32, 256];
	const skipped = new Set();
	let pendingWarmUp;

	async function runCase(benchmarkCase) {
		if (!filter(formatLabel(benchmarkCase))) return "";
		const skipReason = getSkipReason(benchmarkCase);
		if (skipReason) {
			skipped.add(`- ${skipReason}.`);
			return "skipped";
		}
		pendingWarmUp ??= warmCaches();
		await pendingWarmUp;
		const { ms, peakMb, addedMb } = computeMedians(await runSequentially(rounds, () => measureCase(benchmarkCase)));
		const text = `${formatValue(ms)} ms, ${formatValue(peakMb)} MB (+${formatValue(Math.round(addedMb))})`;
		logProgress(`${formatLabel(benchmarkCase)}: ${text}`);
		return text;
	}

	const blocks = [];
	for (const answer of ANSWERS) {
		for (const session of SESSIONS) {
			const rows = [];
			for (const mode of INVOCATION_MODES) {
				const cells = await runSequentially(counts.length, (n) =>
					runCase({ mode, session, answer, childCount: counts[n] }),
				);
				if (cells.some(Boolean)) rows.push([mode.name, ...cells]);
			}
			if (rows.length > 0)
				blocks.push(`### ${session.name}, ${answer.name}`, formatTable(["Children", ...counts], rows));
		}
	}
	if (blocks.length === 0) return false;
	printBlocks(
		"## Interfaces",
		"Each case has a new Pi, one untimed child first, and the default `maxConcurrent` of 8. The long session has 5,000\n" +
			"entries. A small answer is 200 bytes and a huge one 10 MB. A cell gives the time, the peak memory and, in\n" +
			`brackets, its rise during the case. Rounds: ${rounds}.`,
		...blocks,
		...(skipped.size > 0 ? ["Skipped:", [...skipped].join("\n")] : []),
	);
	return true;
}
