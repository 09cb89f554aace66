import { expect, test } from "vitest";
import { createDeferredReply, TestHarness, USER_PROMPT_MARKER, waitUntil } from "../support/harness.mjs";
import { createProviderConfig } from "../support/temp-home.mjs";

const IMAGE = {
	type: "image",
	mimeType: "image/png",
	data: "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==",
};
const PROMPT_FILES = {
	"~/.pi/agent/prompts/audit.md": "TEMPLATE-TEXT $1",
	"~/.pi/agent/skills/tidy/SKILL.md": "---\nname: tidy\ndescription: Tidies.\n---\nSKILL-TEXT",
};

function createVisionProvider(url) {
	const config = createProviderConfig(`${url}/v1`, undefined, ["eye"]);
	return { vision: { ...config, models: [{ ...config.models[0], input: ["text", "image"] }] } };
}

/** Sends `message`, and returns the next child request. */
async function getChildRequest(harness, message, images) {
	const requestCount = harness.childRequests.length;
	await harness.pi.send("prompt", { message, images });
	return waitUntil(() => harness.childRequests[requestCount]);
}

test("options are parsed, and only a task that the user typed is expanded", async () => {
	const harness = await TestHarness.create({ files: PROMPT_FILES, settings: { callerPicksModel: false } });
	await harness.runTurn();
	expect(await getChildRequest(harness, '/subagent run --model gpt-small scout /audit "a b"')).toMatchObject({
		model: "gpt-small",
		prompts: ["TEMPLATE-TEXT a b"],
	});
	expect((await getChildRequest(harness, "@Explore /skill:tidy now")).prompts[0]).toMatch(
		/SKILL-TEXT\n<\/skill>\n\nnow$/,
	);
	const task = `--help says  "x"\nand --model y`;
	expect((await getChildRequest(harness, `@scout --max-turns=3 ${task}`)).prompts).toEqual([task]);
	expect(harness.getJournalEntries("started").at(-1).run.plan.budget.maxTurns).toBe(3);
	expect(await harness.runCommand("run --modle x scout Look")).toContain("Unknown option --modle. Nearest: --model");
	expect(await harness.runCommand("run --max-turns many scout Look")).toContain("maxTurns");
	await harness.countInParentContext("THE-ANSWER");
	await harness.delegate({ task: "/audit billing" });
	expect(harness.childRequests.at(-1).prompts).toEqual(["/audit billing"]);
});

test("a file, an unknown or disabled role, and an extension's message leave an @ prompt to the parent", async () => {
	const files = {
		planner: "A file.",
		"~/.pi/agent/extensions/relay.ts":
			'export default (pi) => pi.registerCommand("relay", { handler: async (text) => pi.sendUserMessage(text) });',
	};
	const harness = await TestHarness.create({ files, settings: { agents: { oracle: { enabled: false } } } });
	for (const [index, start] of ["@planner", "@nobody", "@oracle", "@scout.md", "/relay @scout"].entries()) {
		await harness.pi.prompt(`${start} ${USER_PROMPT_MARKER}`);
		const { prompts } = await waitUntil(() => harness.parentRequests[index]);
		expect(prompts.at(-1)).toBe(`${start.replace("/relay ", "")} ${USER_PROMPT_MARKER}`);
		await harness.pi.waitForIdle();
	}
	expect(harness.childRequests).toEqual([]);
});

test("attached images reach the child in both drivers, and after a crash while it was queued", async () => {
	const child = createDeferredReply();
	const harness = await TestHarness.create({
		child,
		providers: createVisionProvider,
		settings: { maxConcurrent: 2, defaultModel: "vision/eye", agents: { planner: { process: true } } },
	});
	const countImages = ({ body }) => JSON.stringify(body).split("data:image/png").length - 1;
	expect(countImages(await getChildRequest(harness, "/subagent run --model vision/eye scout Look", [IMAGE]))).toBe(1);
	expect(countImages(await getChildRequest(harness, "@planner Look", [IMAGE]))).toBe(1);
	await harness.pi.send("prompt", { message: "@oracle QUEUED-TASK", images: [IMAGE] });
	await harness.pi.stop("SIGKILL");
	child.release();
	const { stdout } = await harness.runPrintMode("/subagent resume all", "--continue").output;
	expect(stdout.match(/status: completed/g)).toHaveLength(3);
	expect(harness.childRequests.slice(2).map(countImages)).toEqual([1, 1, 1]);
	expect(harness.childRequests.filter(({ context }) => context.includes("QUEUED-TASK"))).toHaveLength(1);
});
