// Generates the mock model's replies to parent and child requests.

/** Occurs only in user prompts, so it distinguishes parent requests from child requests. */
export const USER_PROMPT_MARKER = "BENCH-USER";
const FORK_PROMPT_MARKER = "You are now a subagent";

export const createToolCalls = (name, inputs) => ({ calls: inputs.map((input) => [name, input]) });
export const READ_CALL = createToolCalls("read", [{ path: "notes.txt" }]);
export const createBashCall = (command) => createToolCalls("bash", [{ command }]);
export const generateText = (bytes) => "".padEnd(bytes, "The handler checks the token before it opens the session.\n");

export class MockResponder {
	/** Queued parent replies. A function entry is called with the request. */
	parentReplies = [];
	/** The parent's latest request. */
	latestParentRequest;
	#jobs = [];
	#onParentRequest;

	/** Registers a child's replies: `steps`, then an answer followed by `answerSuffix` and paced by `streaming`. */
	createJob({ steps = [], answerSuffix = "", streaming } = {}) {
		const id = this.#jobs.length;
		const answer = `ANSWER-${id}-GIVEN`;
		const job = { task: `Do JOB-${id} now.`, answer, requestedAt: [], steps, answerSuffix, streaming };
		this.#jobs.push(job);
		return job;
	}

	/**
	 * Queues `reply` for the parent. Resolves once a parent request contains the answer of every job, with the time
	 * elapsed since the server sent `reply`.
	 */
	queueDelegation(reply, jobs, onSend) {
		const { promise, resolve } = Promise.withResolvers();
		this.parentReplies.push((request) => {
			onSend?.();
			this.#onParentRequest = ({ context, receivedAt }) => {
				const receivedAnswers = new Set(context.match(/ANSWER-\d+-GIVEN/g));
				if (!jobs.every(({ answer }) => receivedAnswers.has(answer))) return;
				this.#onParentRequest = undefined;
				resolve({ sentAt: request.answeredAt, ms: receivedAt - request.answeredAt });
			};
			return reply;
		});
		return promise;
	}

	respond(request) {
		if (!request.context.includes(USER_PROMPT_MARKER) || request.context.includes(FORK_PROMPT_MARKER))
			return this.#respondAsChild(request);
		this.latestParentRequest = request;
		this.#onParentRequest?.(request);
		const reply = this.parentReplies.shift() ?? { text: "Noted." };
		return typeof reply === "function" ? reply(request) : reply;
	}

	#respondAsChild({ prompts, receivedAt }) {
		const task = prompts.findLast((prompt) => /JOB-\d/.test(prompt));
		if (!task) return { http: 400, error: "No prompt in this request contains a JOB-<id> marker." };
		const { steps, requestedAt, answer, answerSuffix, streaming } = this.#jobs[/JOB-(\d+)/.exec(task)[1]];
		return steps[requestedAt.push(receivedAt) - 1] ?? { text: `${answer}\n\n${answerSuffix}`, ...streaming };
	}
}
