import { expect, test } from "vitest";
import {
	BACKGROUND_CHILD,
	createBashCall,
	createDeferredReply,
	createSubagentCalls,
	delay,
	FINAL_REPLY,
	TestHarness,
	waitUntil,
} from "../support/harness.mjs";
import { createProviderConfig } from "../support/temp-home.mjs";

/** Pi refreshes an entry 10 s before it expires: here after 1 s. A miss of 500 tokens costs $0.50. */
const CACHED_MODEL = { promptCache: { short: 11 }, cost: { input: 1, output: 10, cacheRead: 1, cacheWrite: 1000 } };
const isRefresh = ({ body }) => body.max_tokens === 1;

function createHarness(options) {
	const providers = (url) => {
		const provider = createProviderConfig(url, "anthropic-messages");
		const models = provider.models.map((model) => ({ ...model, ...CACHED_MODEL, reasoning: false }));
		return { scripted: { ...provider, models } };
	};
	return TestHarness.create({ providers, files: { "AGENTS.md": "Rule. ".repeat(1000) }, ...options });
}

test("worktree siblings share their first system block, and wait for the first response", async () => {
	const firstReply = createDeferredReply({ ...FINAL_REPLY, usage: { cache_read_input_tokens: 1500 } });
	const harness = await createHarness({ child: firstReply, piSettings: { cacheWarming: "off" } });
	const turn = harness.runTurn(createSubagentCalls(3, { worktree: true }));
	await waitUntil(() => harness.childRequests.length > 0);
	await delay(500);
	expect(harness.childRequests).toHaveLength(1);
	firstReply.release();
	await turn;
	const systems = harness.childRequests.map(({ body }) => body.system);
	expect(systems.map(([shared]) => shared)).toEqual(Array(3).fill(systems[0][0]));
	expect(systems[0][0]).toMatchObject({ text: expect.stringContaining("Rule."), cache_control: {} });
	expect(new Set(systems.map(([, own]) => own.text)).size).toBe(3);
	expect(await harness.runCommand("report")).toMatch(/total .* 75%/);
});

test.each([false, true])("a slow tool call refreshes the child's cache, billed once (process: %s)", async (process) => {
	const child = (request) => (request.turn === 0 && !isRefresh(request) ? createBashCall("sleep 1.5") : FINAL_REPLY);
	const harness = await createHarness({ child, settings: { process } });
	const result = await harness.delegate();
	const refreshCount = harness.childRequests.filter(isRefresh).length;
	expect(result.notes).toEqual([expect.stringContaining(`Cache refreshes: ${refreshCount},`)]);
	expect(result.tokens.input).toBe(500 * (2 + refreshCount));
	const { total } = JSON.parse(await harness.runCommand("report --json"));
	expect(total).toMatchObject({ cacheRefreshes: { count: refreshCount }, cost: result.cost });
	await delay(1200);
	expect(harness.childRequests).toHaveLength(2 + refreshCount);
	expect(await harness.getBilledReplyCount()).toBe(harness.modelServer.replyCount);
});

test("a project cannot override the user's cacheWarming: off", async () => {
	const child = ({ turn }) => (turn === 0 ? createBashCall("sleep 1.3") : FINAL_REPLY);
	const files = { ".pi/settings.json": { cacheWarming: "idle" } };
	const harness = await createHarness({ child, files, args: ["--approve"], piSettings: { cacheWarming: "off" } });
	await harness.delegate();
	expect([...harness.childRequests, ...harness.parentRequests].filter(isRefresh)).toEqual([]);
});

test("an idle parent's cache is refreshed only while a background child runs", async () => {
	// A miss costs $0.10, so at Pi's idle probability of 15% a refresh does not pay.
	const providers = (url) => {
		const cost = { ...CACHED_MODEL.cost, cacheWrite: 200 };
		return {
			scripted: {
				...createProviderConfig(url, "anthropic-messages"),
				models: [{ ...CACHED_MODEL, id: "gpt-main", cost }],
			},
		};
	};
	const child = createDeferredReply();
	const harness = await createHarness({ child, providers });
	await harness.delegate(BACKGROUND_CHILD);
	await waitUntil(async () => /[1-9] \(\S+\) by waiting parents/.test(await harness.runCommand("report")));
	child.release();
	await waitUntil(() => harness.parentRequests.at(-1).context.includes(FINAL_REPLY.text));
	await delay(1300);
	expect(isRefresh(harness.parentRequests.at(-1))).toBe(false);
});

test("a fork sends its parent's affinity headers and system prompt, also from a worktree", async () => {
	const compat = { sendSessionAffinityHeaders: true };
	const providers = (url) => ({ scripted: { ...createProviderConfig(`${url}/v1`), compat } });
	const harness = await TestHarness.create({ providers });
	await harness.delegate({ fork: true, worktree: true });
	await harness.delegate();
	const requests = [harness.parentRequests[0], ...harness.childRequests];
	const [parentId, forkId, plainId] = requests.map(({ headers }) => headers["x-session-affinity"]);
	expect([forkId === parentId, plainId === parentId]).toEqual([true, false]);
	expect(requests[1].system).toBe(requests[0].system);
});
