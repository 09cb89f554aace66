import { existsSync, readdirSync } from "node:fs";
import { BACKGROUND_CHILD, delay, TestHarness, waitUntil } from "./harness.mjs";

/** A request that is never answered, so that a hand-off finds the child in a known state. */
export const HANGING_REPLY = { silent: true };
export const hasMoved = ({ context }) => context.includes("moved to another process");
export const listHosts = (harness) =>
	harness.home.listProcesses().filter(({ pid, command }) => command === "pi" && pid !== harness.pi?.process.pid);
export const waitForRequest = (harness, predicate) => waitUntil(() => harness.childRequests.find(predicate));

/** Checks twice, because the standby has no environment, and so is not listed, during its `exec`. */
export async function waitForNoProcess({ home }) {
	const isEmpty = () => home.listProcesses().length === 0;
	await waitUntil(async () => isEmpty() && (await delay(100).then(isEmpty))).catch(() => {
		throw new Error(`Expected no process, got: ${JSON.stringify(home.listProcesses())}`);
	});
}

export function listDetachedFiles({ home }) {
	const directory = home.resolvePath("~/.pi/agent/subagent-sessions/.detached");
	return existsSync(directory) ? readdirSync(directory) : [];
}

/** Starts the child `alpha`, and detaches it once it has sent `requestCount` requests. */
export async function startDetachedChild({ input, requestCount = 1, ...options }) {
	const harness = await TestHarness.create(options);
	await harness.delegate({ ...BACKGROUND_CHILD, ...input });
	await waitUntil(() => harness.childRequests.length >= requestCount);
	const output = await harness.runCommand("detach alpha");
	if (!output.startsWith("Detached alpha")) throw new Error(`Expected alpha to be detached, got: ${output}`);
	return harness;
}

/** The results that the parent's branch has received. */
export async function listDeliveredResults(harness) {
	const { messages } = await harness.pi.send("get_messages");
	const resultMessages = messages.filter(({ customType }) => customType === "subagent-result");
	return resultMessages.flatMap(({ details }) => details.runs.map(({ result }) => result));
}

/** Waits for the host to exit, opens the session again and returns its results. */
export async function reopenAfterHost(harness) {
	await waitForNoProcess(harness);
	await harness.start("--continue");
	return listDeliveredResults(harness);
}
