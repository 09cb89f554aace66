// A batch of twenty runs that end as completed, failed, paused, stopped or needs_input.
import { waitUntil } from "../../test/support/pi-process.mjs";
import { createRoleFile } from "../support/harness.mjs";
import { createBashCall, createToolCalls, generateText, READ_CALL } from "../support/mock-responder.mjs";
import { createArray } from "../support/statistics.mjs";

export const FILES = {
	...createRoleFile("confined", "tools: read, bash"),
	...createRoleFile("subprocess", "tools: read\nprocess: true"),
	...createRoleFile("detached", "tools: read, bash\ndetach: true"),
	"large.txt": generateText(40_000),
	// Children run the hooks of the user's extensions, so install one to exercise that path.
	"~/.pi/agent/extensions/permission.ts": 'export default (pi) => pi.on("tool_call", () => undefined);',
};

const RESULT_HEADER_PATTERN = /\[id: (\S+) \|[^\]]*\| status: (\w+)/g;
const IN_BACKGROUND = { background: true };
const DROPPED_REPLY = { text: "Half an ans", drop: true };
const LARGE_REPLY = { text: generateText(400_000), chunkCount: 20 };
const READ_LARGE_FILE_CALLS = createToolCalls(
	"read",
	createArray(10, () => ({ path: "large.txt" })),
);
const QUESTION_CALL = createToolCalls("ask_parent", [{ question: "Which database?" }]);

/** Returns `runs` with the `reportedStatus` that the parent last received for each. */
export function addReportedStatus({ responder }, runs) {
	const reportedStatus = new Map(
		[...responder.latestParentRequest.context.matchAll(RESULT_HEADER_PATTERN)].map(([, id, status]) => [id, status]),
	);
	return runs.map(({ id, kind, status }) => ({ id, kind, status, reportedStatus: reportedStatus.get(id) }));
}

/** `action` is the `subagent_control` action that follows the run's start. `kind` labels the run in the report. */
function createScenarios(batchIndex, hasMachine) {
	const createWriteCall = (name) =>
		createToolCalls("write", [{ path: `${name}.txt`, content: `Batch ${batchIndex}\n` }]);
	const plainScenario = { status: "completed", steps: [READ_CALL] };
	const selectEvery = (interval, scenario) => (batchIndex % interval === 0 ? scenario : plainScenario);
	const verify = "test -e verified.txt";
	const verificationScenarios = [
		{
			kind: "verification repaired",
			status: "completed",
			steps: [{ text: "Done." }, createWriteCall("verified")],
			input: { worktree: true, verify },
			action: "discard",
		},
		{ kind: "verification passed", status: "completed", input: { verify: "true" } },
		{ kind: "verification failed", status: "failed", input: { verify } },
	];
	const machineScenarios = [
		{
			status: "completed",
			steps: [createWriteCall("remote"), createBashCall("sleep 600 >/dev/null 2>&1 &")],
			input: { machine: "box", verify: "test -e remote.txt" },
			action: "apply",
		},
		{
			status: "stopped",
			steps: [createBashCall("sleep 600")],
			input: { machine: "box", ...IN_BACKGROUND },
			action: "stop",
		},
	];
	const questionId = `question-${Math.floor(batchIndex / 2)}`;
	return [
		verificationScenarios[batchIndex % verificationScenarios.length],
		batchIndex % 2 === 0
			? { kind: "question", id: questionId, status: "needs_input", steps: [QUESTION_CALL] }
			: {
					kind: "resumed with an answer",
					id: questionId,
					status: "completed",
					input: { name: undefined, resume: questionId },
				},
		// A rejection slows every child of the provider, so only every fifth batch has one.
		selectEvery(5, { kind: "rate-limited", status: "completed", steps: [{ http: 429, error: "Slow down." }] }),
		selectEvery(2, { ...plainScenario, kind: "detached, ended in Pi", input: { agent: "detached", ...IN_BACKGROUND } }),
		hasMachine ? selectEvery(3, { kind: "on an SSH machine", ...machineScenarios[batchIndex % 2] }) : plainScenario,
		// A subprocess run takes as long as the rest of the batch, so only every tenth batch has one.
		selectEvery(10, { kind: "subprocess", status: "completed", input: { agent: "subprocess" } }),
		// A large transcript with a small answer, so a retained transcript shows as heap growth.
		{ status: "completed", steps: [READ_LARGE_FILE_CALLS] },
		{ status: "completed", steps: [createBashCall("sleep 600 >/dev/null 2>&1 &")] },
		{ status: "completed", steps: [createBashCall("git status --short")], input: { agent: "confined" } },
		{ status: "completed", steps: [READ_CALL], input: { worktree: true } },
		{ status: "completed", steps: [createWriteCall("kept")], input: { worktree: true }, action: "apply" },
		// The parent's session keeps 16 KB of such an answer three times, which would otherwise dominate the heap's growth.
		{
			...selectEvery(10, { kind: "truncated answer", status: "completed", steps: [LARGE_REPLY] }),
			input: IN_BACKGROUND,
		},
		{ status: "completed", input: IN_BACKGROUND },
		{ status: "failed", steps: [{ http: 400, error: "The request was rejected." }] },
		// Pi retries once, so the connection drops twice.
		{ status: "failed", steps: [DROPPED_REPLY, DROPPED_REPLY], input: IN_BACKGROUND },
		{
			status: "failed",
			steps: [createWriteCall("lost"), { http: 400, error: "No." }],
			input: { worktree: true },
			action: "discard",
		},
		{ status: "paused", steps: createArray(5, () => READ_CALL), input: { maxTurns: 1 } },
		{ status: "paused", steps: [READ_CALL], input: { maxTurns: 1 } },
		{ status: "stopped", steps: [{ text: "Thinking", silent: true }], input: IN_BACKGROUND, action: "stop" },
		{ status: "stopped", steps: [createBashCall("sleep 600")], input: IN_BACKGROUND, action: "stop" },
	];
}

export const BATCH_SIZE = createScenarios(0).length;

/** Returns each run's expected `status` and the `reportedStatus` that the parent received. */
export async function runBatch(harness, batchIndex, hasMachine) {
	const { responder, pi } = harness;
	const runs = createScenarios(batchIndex, hasMachine).map((scenario, index) => ({
		id: `run-${batchIndex}-${index}`,
		...scenario,
		job: responder.createJob({ steps: scenario.steps, answerSuffix: generateText(200) }),
	}));
	const startInputs = runs.map(({ id, job, input }) => ({ name: id, task: job.task, ...input }));
	const actions = runs.filter(({ action }) => action).map(({ id, action }) => ({ id, action }));
	const sendActionsAfterStart = async () => {
		await waitUntil(() => runs.every(({ job }) => job.requestedAt.length > 0)).catch(() => {});
		return createToolCalls("subagent_control", actions);
	};
	await harness.runTurn(
		createToolCalls("subagent", startInputs),
		sendActionsAfterStart,
		createToolCalls("subagent_control", [{ action: "wait" }]),
	);
	pi.events.length = 0;
	return addReportedStatus(harness, runs);
}
