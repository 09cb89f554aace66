import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { withHarness } from "../support/harness.mjs";
import { watchMemory } from "../support/memory.mjs";
import { formatValue } from "../support/report.mjs";
import { generateMessageLines } from "../support/sessions.mjs";
import { createArray, MB, measureDurationMs } from "../support/statistics.mjs";

const RUNS_PER_SESSION = 8;

/** Copies one real session, so that the journal entries are authentic, and pads each copy to 1 MB. */
async function saveSessions(harness, sessionCount) {
	await harness.start();
	await harness.delegate(createArray(RUNS_PER_SESSION, () => harness.responder.createJob()));
	const { sessionFile, sessionId } = await harness.pi.send("get_state");
	await harness.pi.stop();
	const original = readFileSync(sessionFile, "utf8");
	const text = original + generateMessageLines(Math.ceil((MB - original.length) / 2048), 1800);
	for (let copy = 1; copy < sessionCount; copy++) {
		harness.home.write({
			[`~/.pi/agent/sessions/project-${copy % 20}/${copy}.jsonl`]: text.replaceAll(sessionId, randomUUID()),
		});
	}
	return original.length + text.length * (sessionCount - 1);
}

/** Measures a subcommand that reads every saved session. `countRuns` gets its JSON output. */
function measureSubcommand(subcommand, sessionCount, countRuns) {
	return withHarness({}, async (harness) => {
		const bytes = await saveSessions(harness, sessionCount);
		await harness.start();
		const stopMemoryWatch = watchMemory(harness.home);
		let runCount;
		const ms = await measureDurationMs(async () => {
			runCount = countRuns(JSON.parse(await harness.runCommand(`/subagent ${subcommand} --json`)));
		});
		const { startMb, peakMb } = stopMemoryWatch();
		if (runCount !== sessionCount * RUNS_PER_SESSION)
			throw new Error(`Expected ${sessionCount * RUNS_PER_SESSION} runs from ${subcommand}, got ${runCount}`);
		return {
			title: `\`/subagent ${subcommand}\` on ${formatValue(sessionCount)} sessions, ${formatValue(bytes / MB)} MB`,
			metrics: { "Time (ms)": ms, "Peak memory of Pi (MB)": peakMb, "Rise in memory (MB)": peakMb - startMb },
		};
	});
}

export function measureUsageReport(scaleCount) {
	return measureSubcommand("report", scaleCount(1000), (report) => report.total.runs);
}

export function measureHistory(scaleCount) {
	return measureSubcommand("history", scaleCount(1000), (entries) => entries.length);
}
