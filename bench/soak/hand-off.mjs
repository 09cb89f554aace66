// Detached runs that move to the detached host when Pi leaves their session.
import { waitUntil } from "../../test/support/pi-process.mjs";
import { createBashCall, createToolCalls, READ_CALL } from "../support/mock-responder.mjs";
import { addReportedStatus } from "./batch.mjs";

/** Starts four detached runs, leaves the session and opens it again. Returns the same fields as `runBatch`. */
export async function runHandOff(harness, handOffIndex) {
	const { home, pi, responder } = harness;
	const releaseFile = `~/release-${handOffIndex}`;
	const blockingCall = createBashCall(`until [ -e ${releaseFile} ]; do sleep 0.05; done`);
	const runs = [
		{ status: "completed", steps: [] },
		{ status: "failed", steps: [{ http: 400, error: "The request was rejected." }] },
		{ status: "completed", steps: [blockingCall, READ_CALL] },
		{ status: "stopped", steps: [createBashCall("sleep 600")] },
	].map(({ status, steps }, index) => ({
		id: `hand-off-${handOffIndex}-${index}`,
		kind: "detached, moved to the host",
		status,
		// The first request is never answered, so the second one comes from the host.
		job: responder.createJob({ steps: [{ silent: true }, ...steps] }),
	}));
	const waitForRequests = (count) => waitUntil(() => runs.every(({ job }) => job.requestedAt.length >= count));
	const startInputs = runs.map(({ id, job }) => ({ name: id, task: job.task, agent: "detached", background: true }));
	await harness.runTurn(createToolCalls("subagent", startInputs));
	await waitForRequests(1);
	const { sessionFile } = await pi.send("get_state");
	await harness.withTimeout(pi.send("new_session"));
	await waitForRequests(2);
	await harness.withTimeout(pi.send("switch_session", { sessionPath: sessionFile }));
	home.write({ [releaseFile]: "" });
	await harness.runTurn(
		createToolCalls("subagent_control", [{ action: "stop", id: runs.at(-1).id }]),
		createToolCalls("subagent_control", [{ action: "wait" }]),
		{ text: "Noted." },
	);
	pi.events.length = 0;
	return addReportedStatus(harness, runs);
}
