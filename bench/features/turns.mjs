import { readFileSync } from "node:fs";
import { EXTENSION_ARGS, withHarness } from "../support/harness.mjs";
import { generateText, READ_CALL } from "../support/mock-responder.mjs";
import { createArray } from "../support/statistics.mjs";

const FILES = { "notes.txt": generateText(200) };
const MS_PER_CLOCK_TICK = 10;

/** The sum of `utime` and `stime` in /proc/PID/stat. */
function readCpuMs(pid) {
	const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1).split(" ");
	return (Number(fields[11]) + Number(fields[12])) * MS_PER_CLOCK_TICK;
}

const runParentTurns = (harness, steps) => harness.runTurn(...steps, { text: "Done." });

function runChildTurns(harness, steps) {
	const jobs = [harness.responder.createJob({ steps })];
	return harness.delegate(jobs);
}

function measureCpuMs(args, runTurns, turnCount) {
	return withHarness({ files: FILES, settings: { defaultMaxTurns: 10_000 } }, async (harness) => {
		await harness.start(args);
		await runTurns(harness, [READ_CALL]);
		const { pid } = harness.pi.process;
		const startMs = readCpuMs(pid);
		const steps = createArray(turnCount, () => READ_CALL);
		await runTurns(harness, steps);
		return readCpuMs(pid) - startMs;
	});
}

export async function measureManyTurns(scaleCount) {
	const metrics = {};
	for (const turnCount of [scaleCount(100), scaleCount(1000)]) {
		metrics[`A bare Pi, ${turnCount} turns (ms)`] = await measureCpuMs([], runParentTurns, turnCount);
		metrics[`A child, ${turnCount} turns (ms)`] = await measureCpuMs(EXTENSION_ARGS, runChildTurns, turnCount);
	}
	return { title: "CPU time of one conversation", metrics };
}
