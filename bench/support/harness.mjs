// A temporary home, a mock model server and a real Pi, all removed after one measurement.

import { startMockModelServer } from "../../test/support/mock-model-server.mjs";
import { RpcTestClient, waitUntil } from "../../test/support/pi-process.mjs";
import { createProviderConfig, PACKAGE_DIRECTORY, TempHome } from "../../test/support/temp-home.mjs";
import { createToolCalls, MockResponder, USER_PROMPT_MARKER } from "./mock-responder.mjs";
import { measureDurationMs } from "./statistics.mjs";

const TIMEOUT_MS = 180_000;

export const EXTENSION_ARGS = ["-e", PACKAGE_DIRECTORY];
export const createRoleFile = (name, fields) => ({
	[`~/.pi/agent/agents/${name}.md`]: `---\nname: ${name}\ndescription: Does what the task says.\n${fields}\n---\nBe brief.\n`,
});

/** One `subagent` call for each job. */
export const createSubagentCalls = (jobs, input) =>
	createToolCalls(
		"subagent",
		jobs.map(({ task }) => ({ task, ...input })),
	);

const homes = new Set();
process.on("exit", () => {
	for (const home of homes) home.remove();
});
process.on("SIGINT", () => process.exit(130)).on("SIGTERM", () => process.exit(143));

class BenchmarkHarness {
	constructor(home, responder) {
		this.home = home;
		this.responder = responder;
	}

	/** Starts Pi in RPC mode and returns the time until its first response, in milliseconds. */
	start(args = EXTENSION_ARGS, nodeArgs = []) {
		return measureDurationMs(() => {
			this.pi = new RpcTestClient(this.home, args, nodeArgs);
			return this.pi.send("get_state");
		});
	}

	/** Rejects with the tail of the parent's context if `promise` does not settle within `TIMEOUT_MS`. */
	withTimeout(promise) {
		const timeout = Promise.withResolvers();
		const timer = setTimeout(() => {
			const contextTail = this.responder.latestParentRequest?.context.slice(-1500);
			timeout.reject(new Error(`Timed out after ${TIMEOUT_MS} ms. Tail of the parent's context:\n${contextTail}`));
		}, TIMEOUT_MS);
		return Promise.race([promise, timeout.promise]).finally(() => clearTimeout(timer));
	}

	/** Runs a turn with `replies` and returns the time from the prompt to the first parent request. */
	async runTurn(...replies) {
		const firstRequest = Promise.withResolvers();
		const [first = { text: "Noted." }, ...rest] = replies;
		const recordRequestTime = ({ receivedAt }) => {
			firstRequest.resolve(receivedAt);
			return first;
		};
		this.responder.parentReplies.push(recordRequestTime, ...rest);
		const start = performance.now();
		await this.pi.prompt(USER_PROMPT_MARKER);
		const requestedAt = await this.withTimeout(firstRequest.promise);
		await waitUntil(() => this.responder.parentReplies.length === 0, TIMEOUT_MS);
		await this.pi.waitForIdle(TIMEOUT_MS);
		return requestedAt - start;
	}

	/** Runs one delegation and returns the timing from `MockResponder.queueDelegation`. */
	async delegate(jobs, reply = createSubagentCalls(jobs)) {
		const answered = this.responder.queueDelegation(reply, jobs);
		await this.pi.prompt(USER_PROMPT_MARKER);
		const timing = await this.withTimeout(answered);
		await this.pi.waitForIdle(TIMEOUT_MS);
		return timing;
	}

	/** Returns the duration of a delegation to one child that answers immediately. */
	async measureChildMs(buildToolCalls = createSubagentCalls) {
		const jobs = [this.responder.createJob()];
		return (await this.delegate(jobs, buildToolCalls(jobs))).ms;
	}

	/** Runs a slash command and returns the text of its last notification. */
	async runCommand(text) {
		const startIndex = this.pi.events.length;
		await this.withTimeout(this.pi.prompt(text));
		return this.pi.events.slice(startIndex).findLast(({ method }) => method === "notify")?.message;
	}
}

/**
 * Runs `measure` with a new harness. `settings` is written to subagent.json, `piSettings` to Pi's settings.json.
 * `billing` is a `BillingSimulator`.
 */
export async function withHarness({ settings = {}, piSettings, files, billing }, measure) {
	const responder = new MockResponder();
	const modelServer = await startMockModelServer((request) =>
		billing ? billing.respond(request, responder) : responder.respond(request),
	);
	const home = new TempHome({
		providers: {
			scripted: billing?.createProviderConfig(modelServer.url) ?? createProviderConfig(`${modelServer.url}/v1`),
		},
		piSettings,
		files: { "~/.pi/agent/subagent.json": settings, ...files },
	});
	homes.add(home);
	const harness = new BenchmarkHarness(home, responder);
	try {
		return await measure(harness);
	} finally {
		await harness.pi?.stop("SIGKILL");
		homes.delete(home);
		home.remove();
		modelServer.close();
	}
}

/** Fills the shared compile caches, so that no measurement includes compiling a changed source file. */
export function warmCaches(args = EXTENSION_ARGS, buildToolCalls = createSubagentCalls, options = {}) {
	return withHarness(options, async (harness) => {
		await harness.start(args);
		await harness.measureChildMs(buildToolCalls);
		await harness.pi.stop();
	});
}
