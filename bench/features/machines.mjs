import { HAS_SSHD } from "../../test/support/prerequisites.mjs";
import { SshServer } from "../../test/support/ssh-server.mjs";
import { createSubagentCalls, withHarness } from "../support/harness.mjs";
import { createBashCall, createToolCalls, READ_CALL } from "../support/mock-responder.mjs";
import { formatValue } from "../support/report.mjs";
import { computeMedians, createArray, runSequentially } from "../support/statistics.mjs";
import { measureTurnMs } from "./sandbox.mjs";
import { createFiles } from "./worktrees.mjs";

const CALL_COUNT = 10;
/** Shorter than the reply of any real model. */
const REPLY_MS = 500;
const STEPS = {
	"`read`": () => READ_CALL,
	"`bash`, with its checkpoint": () => createBashCall("pwd"),
	"`write`, with its checkpoint": (n) => createToolCalls("write", [{ path: "new.txt", content: `${n}\n` }]),
};

async function runChildren(harness, count, input, step) {
	const jobs = createArray(count, () => harness.responder.createJob({ steps: [step] }));
	// This resolves only once the parent has every child's answer.
	return (await harness.delegate(jobs, createSubagentCalls(jobs, input))).ms;
}

function measureCalls(server, scaleCount) {
	const names = createArray(4, (n) => `build${n}`);
	const machines = Object.fromEntries(names.map((name) => [name, { command: server.createCommand() }]));
	return withHarness({ settings: { machines, maxConcurrent: 32 } }, async (harness) => {
		await harness.start();
		const metrics = {};
		for (const [name, createStep] of Object.entries(STEPS)) {
			const steps = createArray(CALL_COUNT, createStep);
			const { localMs, remoteMs } = computeMedians(
				await runSequentially(3, async () => ({
					localMs: await measureTurnMs(harness, { worktree: true }, steps),
					remoteMs: await measureTurnMs(harness, { machine: "build0" }, steps),
				})),
			);
			metrics[`A turn with ${name}: more than in a worktree (ms)`] = remoteMs - localMs;
		}
		const count = scaleCount(32);
		const fanOutMs = await runChildren(harness, count, { machine: "build*" }, createBashCall("touch new"));
		return { ...metrics, [`${count} writers over four machines (ms)`]: fanOutMs };
	});
}

async function measureSnapshots(server, fileCount) {
	const proxy = await server.createProxy();
	const files = createFiles(fileCount, (n) => `src/part-${n % 200}/file-${n}.txt`, 500);
	files["~/.config/git/config"] = "[gc]\nauto = 0\n";
	return withHarness({ files, settings: { machines: { box: { command: proxy.command } } } }, async (harness) => {
		harness.home.runShell("git gc -q");
		await harness.start();
		const metrics = {};
		for (const ordinal of ["first", "second"]) {
			const label = `The ${ordinal} child on ${formatValue(fileCount)} files`;
			proxy.sentBytes = 0;
			metrics[`${label} (ms)`] = await runChildren(harness, 1, { machine: "box" }, READ_CALL);
			metrics[`${label}: sent (KB)`] = proxy.sentBytes / 1000;
		}
		for (const replyMs of [0, REPLY_MS]) {
			const steps = createArray(CALL_COUNT, () => ({ ...createBashCall("pwd"), delayMs: replyMs }));
			const localMs = await measureTurnMs(harness, { worktree: true }, steps);
			const remoteMs = await measureTurnMs(harness, { machine: "box" }, steps);
			metrics[`A turn with \`bash\` there and replies of ${replyMs} ms: more than in a worktree (ms)`] =
				remoteMs - localMs;
		}
		return metrics;
	});
}

export async function measureMachines(scaleCount) {
	if (!HAS_SSHD) return { title: "Machines: skipped without sshd and bubblewrap", metrics: {} };
	const server = await SshServer.start();
	try {
		const metrics = {
			...(await measureCalls(server, scaleCount)),
			...(await measureSnapshots(server, scaleCount(20_000))),
		};
		return { title: "Machines over loopback SSH", metrics };
	} finally {
		await server.stop();
	}
}
