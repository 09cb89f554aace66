import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { waitUntil } from "../../test/support/pi-process.mjs";
import { createSubagentCalls, withHarness } from "../support/harness.mjs";
import { createBashCall, createToolCalls, generateText, READ_CALL } from "../support/mock-responder.mjs";
import { formatValue } from "../support/report.mjs";
import { computeMedians, createArray, measureDurationMs, runSequentially } from "../support/statistics.mjs";

const SAMPLE_COUNT = 3;
const LARGE_FILE_MB = 100;

export const createFiles = (count, getPath, bytes) =>
	Object.fromEntries(createArray(count, (n) => [getPath(n), `${n}\n${generateText(bytes)}`]));

/** Starts from an idle disk, because writing back the previous copy would slow the next. */
async function waitForIdleDisk(home) {
	await waitUntil(() => home.runShell("ls ~/.pi/agent/subagent-changes/trash 2>/dev/null || true") === "", 120_000);
	home.runShell("sync");
}

async function measureCommandMs(home, command, cleanupCommand) {
	await waitForIdleDisk(home);
	const ms = await measureDurationMs(() =>
		promisify(execFile)("sh", ["-c", command], { cwd: home.project, env: home.env }),
	);
	home.runShell(cleanupCommand);
	return ms;
}

/** Times one worktree child from the tool call: until its first request, the request after `step`, and its result. */
async function measureChild(harness, step, input) {
	await waitForIdleDisk(harness.home);
	const job = harness.responder.createJob({ steps: [step] });
	const { sentAt, ms } = await harness.delegate([job], createSubagentCalls([job], { worktree: true, ...input }));
	return { firstRequestMs: job.requestedAt[0] - sentAt, readyMs: job.requestedAt[1] - sentAt, resultMs: ms };
}

async function measureApplyMs(harness, id) {
	await measureChild(harness, createBashCall("for n in $(seq 10); do echo child >>src/part-$n/file-$n.txt; done"), {
		name: id,
	});
	const times = [];
	const recordTime = (reply) => () => times.push(performance.now()) && reply;
	await harness.runTurn(
		READ_CALL,
		recordTime(createToolCalls("subagent_control", [{ action: "apply", id }])),
		recordTime({ text: "Noted." }),
	);
	if (!harness.responder.latestParentRequest.context.includes(`Applied ${id}, unstaged: 10 files`))
		throw new Error(`${id} was not applied.`);
	return times[1] - times[0];
}

export function measureWorktrees(scaleCount) {
	const count = scaleCount(20_000);
	const files = createFiles(count, (n) => `src/part-${n % 200}/file-${n}.txt`, 500);
	// Git would pack this many new objects in the background, during the timing.
	files["~/.config/git/config"] = "[gc]\nauto = 0\n";
	return withHarness({ files }, async (harness) => {
		const { home } = harness;
		home.runShell("git gc -q");
		home.write({ "notes.txt": "An uncommitted change.\n" });
		await harness.start();
		await measureChild(harness, READ_CALL);
		const { gitMs, firstRequestMs, readyMs } = computeMedians(
			await runSequentially(SAMPLE_COUNT, async () => ({
				gitMs: await measureCommandMs(home, "git worktree add -q --detach ~/plain", "git worktree remove ~/plain"),
				...(await measureChild(harness, READ_CALL)),
			})),
		);
		const applyMs = await measureApplyMs(harness, "small");
		const measureRepositoryKb = () => Number.parseInt(home.runShell("du -sk .git"), 10);
		const repositoryKb = measureRepositoryKb();
		home.runShell(`head -c ${LARGE_FILE_MB * 1e6} /dev/urandom >large.bin`);
		await measureApplyMs(harness, "large");
		return {
			title: `Worktrees in a repository of ${formatValue(count)} files`,
			metrics: {
				"The child's first request (ms)": firstRequestMs,
				"`git worktree add` (ms)": gitMs,
				"The worktree is ready (ms)": readyMs,
				Ratio: readyMs / gitMs,
				"Applying ten files (ms)": applyMs,
				[`Growth of .git in such a run, beside an untracked file of ${LARGE_FILE_MB} MB (KB)`]:
					measureRepositoryKb() - repositoryKb,
			},
		};
	});
}

/** The same ignored directory is copied by `cp -a`, as a dependency, and through `.worktreeinclude`. */
export function measureIgnoredCopies(scaleCount) {
	const count = scaleCount(25_000);
	const files = createFiles(count, (n) => `node_modules/package-${n % 500}/lib-${n % 2500}/file-${n}.js`, 4000);
	return withHarness(
		{ files: { ...files, ".gitignore": "node_modules/\nassets/\n", ".worktreeinclude": "assets/\n" } },
		async (harness) => {
			const { home } = harness;
			await harness.start();
			await measureChild(harness, READ_CALL);
			const medians = computeMedians(
				await runSequentially(SAMPLE_COUNT, async () => {
					const copyMs = await measureCommandMs(home, "cp -a node_modules ~/copy", "rm -r ~/copy");
					const {
						firstRequestMs,
						readyMs: dependenciesMs,
						resultMs,
					} = await measureChild(harness, createBashCall("true"));
					const { resultMs: readerMs } = await measureChild(harness, READ_CALL);
					home.runShell("mv node_modules assets");
					const { readyMs: includedMs } = await measureChild(harness, READ_CALL);
					home.runShell("mv assets node_modules");
					return { copyMs, firstRequestMs, dependenciesMs, closeMs: resultMs - dependenciesMs, readerMs, includedMs };
				}),
			);
			return {
				title: `An ignored directory of ${formatValue(count)} files in a worktree`,
				metrics: {
					"`cp -a` (ms)": medians.copyMs,
					"As a dependency: the child's first request (ms)": medians.firstRequestMs,
					"As a dependency: its first command has run (ms)": medians.dependenciesMs,
					"As a dependency: ratio": medians.dependenciesMs / medians.copyMs,
					"As a dependency: from the answer to the result (ms)": medians.closeMs,
					"As a dependency: a whole run that only reads (ms)": medians.readerMs,
					"In `.worktreeinclude` (ms)": medians.includedMs,
					"In `.worktreeinclude`: ratio": medians.includedMs / medians.copyMs,
				},
			};
		},
	);
}
