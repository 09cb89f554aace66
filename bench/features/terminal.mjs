import { setTimeout as delay } from "node:timers/promises";
import { waitUntil } from "../../test/support/pi-process.mjs";
import { createSubagentCalls, EXTENSION_ARGS, withHarness } from "../support/harness.mjs";
import { createToolCalls, generateText, USER_PROMPT_MARKER } from "../support/mock-responder.mjs";
import { formatValue } from "../support/report.mjs";
import { computeMedian, createArray, runSequentially } from "../support/statistics.mjs";
import { startTui, TerminalRecorder } from "../support/terminal-recorder.mjs";

const CHUNKS_PER_SECOND = 20;
const WATCH_SECONDS = 3;
const MESSAGES_PER_TURN = 10;

/** Measures the editor's key echo latency. The varying delay keeps key presses out of phase with frames. */
function measureEchoLatencies(harness, recorder) {
	return runSequentially(40, async (n) => {
		await delay(40 + ((n * 37) % 50));
		return harness.withTimeout(recorder.measureKeyLatencyMs("z", "z".repeat(n + 1)));
	});
}

export function measureStreamingChildren(scaleCount) {
	const childCount = scaleCount(64);
	return withHarness({ settings: { maxConcurrent: childCount } }, async (harness) => {
		const streaming = { chunkCount: 120 * CHUNKS_PER_SECOND, pauseMs: 1000 / CHUNKS_PER_SECOND };
		const jobs = createArray(childCount, () =>
			harness.responder.createJob({ answerSuffix: generateText(streaming.chunkCount * 20), streaming }),
		);
		harness.responder.parentReplies.push({ text: "Ready." }, createSubagentCalls(jobs, { background: true }));
		const terminal = await startTui(harness.home, [...EXTENSION_ARGS, USER_PROMPT_MARKER]);
		await terminal.waitForText("Ready.");
		const recorder = await TerminalRecorder.attach(terminal);
		const idleLatencies = await measureEchoLatencies(harness, recorder);
		terminal.sendKeys("C-u");
		await terminal.submit(USER_PROMPT_MARKER);
		await waitUntil(() => jobs.every(({ requestedAt }) => requestedAt.length > 0));
		await terminal.waitForText("Noted.");
		await delay(500);
		const frameCount = await recorder.countFrames(() => delay(WATCH_SECONDS * 1000));
		const busyLatencies = await measureEchoLatencies(harness, recorder);
		terminal.close();
		return {
			title: `The terminal with ${childCount} background children, each streaming ${CHUNKS_PER_SECOND} chunks a second`,
			metrics: {
				"Frames a second": frameCount / WATCH_SECONDS,
				"Key echo before they start, median (ms)": computeMedian(idleLatencies),
				"Key echo, median (ms)": computeMedian(busyLatencies),
				[`Key echo, slowest of ${busyLatencies.length} (ms)`]: Math.max(...busyLatencies),
			},
		};
	});
}

export function measureLongTranscript(scaleCount) {
	const messageCount = scaleCount(2000);
	return withHarness({ settings: { defaultMaxTurns: messageCount } }, async (harness) => {
		const reads = createArray(MESSAGES_PER_TURN - 1, () => ({ path: "notes.txt" }));
		const step = { text: generateText(200), ...createToolCalls("read", reads) };
		const job = harness.responder.createJob({ steps: createArray(messageCount / MESSAGES_PER_TURN, () => step) });
		const answered = harness.responder.queueDelegation(createSubagentCalls([job]), [job]);
		const terminal = await startTui(harness.home, [...EXTENSION_ARGS, USER_PROMPT_MARKER]);
		await harness.withTimeout(answered);
		await terminal.waitForText("Noted.");
		const recorder = await TerminalRecorder.attach(terminal);
		const [first, ...later] = await runSequentially(6, async () => {
			await delay(300);
			const ms = await harness.withTimeout(recorder.measureKeyLatencyMs("M-a", "[Agents]", job.answer));
			terminal.sendKeys("Escape");
			await terminal.waitForTextRemoved("[Agents]");
			return ms;
		});
		terminal.close();
		return {
			title: `Opening a transcript of ${formatValue(messageCount)} messages with alt+a`,
			metrics: { "First time (ms)": first, "Later (ms)": computeMedian(later) },
		};
	});
}
