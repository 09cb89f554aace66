// Runs the real Pi with this package. Tests queue the parent's replies and supply a responder for child requests.
import { setTimeout as delay } from "node:timers/promises";
import { onTestFinished } from "vitest";
import { REPLY_PRICE, startMockModelServer } from "./mock-model-server.mjs";
import { RpcTestClient, runPi, waitUntil } from "./pi-process.mjs";
import { createProviderConfig, PACKAGE_DIRECTORY, TempHome } from "./temp-home.mjs";

export { delay, REPLY_PRICE, waitUntil };

/** Occurs only in user prompts, so it distinguishes parent requests from child requests. */
export const USER_PROMPT_MARKER = "USER-PROMPT";
export const FINAL_REPLY = { text: "THE-ANSWER" };
export const BACKGROUND_CHILD = { name: "alpha", background: true };
export const createToolCall = (name, input = {}) => ({ calls: [[name, input]] });
export const createBashCall = (command) => createToolCall("bash", { command });
/** One message that starts `count` children in parallel. */
export const createSubagentCalls = (count, input) => ({
	calls: Array.from({ length: count }, (_, index) => ["subagent", { task: `Job ${index}`, ...input }]),
});
export const READ_CALL = createToolCall("read", { path: "notes.txt" });
/** Creates a responder that returns `replies[turn]`, or the last reply once they are exhausted. */
export const createReplySequence =
	(...replies) =>
	({ turn }) =>
		replies[turn] ?? replies.at(-1);
export const formatRoleFile = (frontmatter, body = "Do it.") => `---\n${frontmatter}\n---\n${body}\n`;
export const RELOAD_EXTENSION = {
	"~/.pi/agent/extensions/reloader.ts":
		'export default (pi) => pi.registerCommand("reload-now", { handler: (_, ctx) => ctx.reload() });',
};

/** Creates a responder that returns `reply` only after its `release()` is called. */
export function createDeferredReply(reply = FINAL_REPLY) {
	const { promise, resolve } = Promise.withResolvers();
	return Object.assign(() => promise.then(() => reply), { release: resolve });
}

export class TestHarness {
	parentRequests = [];
	childRequests = [];
	parentReplies = [];

	/**
	 * `child` returns the reply to each child request, and `onNonChatRequest` to each classifier request. `settings` is
	 * written to subagent.json and `piSettings` to Pi's settings.json.
	 */
	static async create({
		child = () => FINAL_REPLY,
		settings,
		piSettings,
		files,
		args = [],
		providers,
		onNonChatRequest,
		start = true,
	} = {}) {
		const harness = new TestHarness();
		harness.modelServer = await startMockModelServer((request) => {
			if (!request.body.messages && !request.body.input) return onNonChatRequest(request);
			const isParent =
				request.context.includes(USER_PROMPT_MARKER) && !request.context.includes("You are now a subagent");
			(isParent ? harness.parentRequests : harness.childRequests).push(request);
			const reply = isParent ? (harness.parentReplies.shift() ?? { text: "Noted." }) : child;
			return typeof reply === "function" ? reply(request) : reply;
		});
		const { url } = harness.modelServer;
		harness.home = new TempHome({
			providers: { scripted: createProviderConfig(`${url}/v1`), ...providers?.(url) },
			piSettings,
			files: { ...(settings && { "~/.pi/agent/subagent.json": settings }), ...files },
		});
		harness.args = ["-e", PACKAGE_DIRECTORY, ...args.map((arg) => arg.replace(/^~/, harness.home.root))];
		onTestFinished(() => {
			harness.pi?.process.kill("SIGKILL");
			harness.home.remove();
			harness.modelServer.close();
		});
		if (start) await harness.start();
		return harness;
	}

	/** Starts Pi in RPC mode with additional `args`. A leading `{ onDialog }` handles dialogs shown during startup. */
	async start(...args) {
		const options = typeof args[0] === "object" ? args.shift() : {};
		this.pi = Object.assign(new RpcTestClient(this.home, [...this.args, ...args]), options);
		await this.pi.send("get_state");
	}

	runPrintMode(prompt, ...args) {
		return runPi(this.home, [...this.args, ...args, "-p", prompt]);
	}

	/** Queues `replies` for the parent, sends a user prompt and waits for the first parent request. */
	async prompt(...replies) {
		const requestCount = this.parentRequests.length;
		this.parentReplies.push(...replies);
		await this.pi.prompt(USER_PROMPT_MARKER);
		await waitUntil(() => this.parentRequests.length > requestCount);
	}

	/** Calls `prompt`, waits until Pi is idle and returns the parent's tool results in call order. */
	async runTurn(...replies) {
		const startIndex = this.pi.events.length;
		await this.prompt(...replies);
		await this.pi.waitForIdle();
		const toolResultEvents = this.pi.events
			.slice(startIndex)
			.filter(({ type, message }) => type === "message_end" && message.role === "toolResult");
		return toolResultEvents.map(({ message }) => ({
			...message.details,
			isError: message.isError,
			output: message.content.map(({ text }) => text).join("\n"),
		}));
	}

	async delegate(input) {
		return (await this.runTurn(createToolCall("subagent", { task: "Do the job", ...input })))[0];
	}

	async control(action, id, message, parameters) {
		return (await this.runTurn(createToolCall("subagent_control", { action, id, message, ...parameters })))[0];
	}

	/** Runs `/subagent <args>` and returns the text of its notifications. */
	async runCommand(args) {
		const startIndex = this.pi.events.length;
		await this.pi.prompt(`/subagent ${args}`.trim());
		return this.pi.events
			.slice(startIndex)
			.filter(({ method }) => method === "notify")
			.map(({ message }) => message)
			.join("\n");
	}

	async pressEscape() {
		await this.pi.send("clear_queue");
		await this.pi.send("abort");
	}

	/** Waits for pending deliveries, runs one more turn and counts `marker` in the parent's context. */
	async countInParentContext(marker) {
		await delay(350);
		await this.pi.waitForIdle();
		await this.runTurn();
		return this.parentRequests.at(-1).context.split(marker).length - 1;
	}

	/** Returns the session's total cost divided by `REPLY_PRICE`. */
	async getBilledReplyCount() {
		return Math.round(((await this.pi.send("get_session_stats")).cost / REPLY_PRICE) * 1000) / 1000;
	}

	getJournalEntries(event) {
		return this.pi.events.map(({ entry }) => entry?.data).filter((data) => data?.event === event);
	}
}
