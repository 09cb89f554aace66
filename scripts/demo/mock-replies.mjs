// The demo's mock replies. The wording and the edits are fixed, but the tools, the tests and the merge are real.
export const PROMPT = "Demo with a scripted model: fix both bugs in parallel, review the fixes, then apply them.";

/** Each worker makes one edit for each attempt. The first edit of `slugify` is incomplete, so its verification fails. */
const WORKERS = [
	{
		name: "slugify",
		path: "src/slugify.mjs",
		edits: [
			{ oldText: "title.replace(", newText: "title.replaceAll(" },
			{ oldText: "title.replaceAll(", newText: "title.toLowerCase().replaceAll(" },
		],
	},
	{
		name: "price",
		path: "src/formatPrice.mjs",
		edits: [{ oldText: "cents / 100", newText: "(cents / 100).toFixed(2)" }],
	},
];
const REVIEW_TASK = "Review the uncommitted change.";

const getTestPath = ({ path }) => path.replace(/^src(.*)\.mjs$/, "test$1.test.mjs");
const formatTask = (worker) => `Fix ${worker.path}, so that ${getTestPath(worker)} passes.`;

function respondAsParent({ turn, results }) {
	const workerCalls = WORKERS.map((worker) => [
		"subagent",
		{
			agent: "worker",
			name: worker.name,
			task: formatTask(worker),
			worktree: true,
			verify: `node --test ${getTestPath(worker)}`,
		},
	]);
	const steps = [
		{ text: "I am a scripted model. Each worker gets a private worktree and a verify command.", calls: workerCalls },
		{
			text: "A reviewer now starts on the unapplied work that needed a second attempt.",
			calls: [
				["subagent", { agent: "reviewer", name: "review", model: "inherit", base: "slugify", task: REVIEW_TASK }],
			],
		},
		{
			text: "The second apply verifies the merged files first, because the first has changed the project.",
			calls: WORKERS.map(({ name }) => ["subagent_control", { action: "apply", id: name }]),
		},
	];
	const facts = results.join("\n").match(/^(verification:|Verdict:|Applied) .*$/gm) ?? [];
	return steps[turn] ?? { text: `Done:\n\n${facts.map((line) => `- ${line}`).join("\n")}` };
}

function respondAsWorker({ path, edits }, { turn }) {
	if (turn === 0) return { text: `Reading ${path}.`, calls: [["read", { path }]] };
	const attempt = Math.floor((turn - 1) / 2);
	if (turn % 2 === 0 || !edits[attempt]) return { text: `I fixed ${path}, and all tests pass.` };
	const text = attempt === 0 ? "This line is the bug." : "The test says otherwise: it also expects lower case.";
	return { text, calls: [["edit", { path, edits: [edits[attempt]] }]] };
}

function respondAsReviewer({ turn, results }) {
	if (turn === 0) return { text: "Reading the diff.", calls: [["bash", { command: "git diff" }]] };
	return { text: `The diff adds \`${/^\+(export.*)$/m.exec(results[0])?.[1]}\`\n\nVerdict: merge` };
}

/** If `isPaced` is true, each child streams slowly enough to follow on screen. */
export function createDemoResponder(isPaced) {
	return (request) => {
		const [task] = request.prompts;
		const worker = WORKERS.find((candidate) => task === formatTask(candidate));
		if (!worker && task !== REVIEW_TASK) return respondAsParent(request);
		const reply = worker ? respondAsWorker(worker, request) : respondAsReviewer(request);
		return { ...reply, ...(isPaced && { chunkCount: 10, pauseMs: 200 }) };
	};
}
