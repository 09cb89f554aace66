import * as fc from "fast-check";
import { expect, test } from "vitest";
import {
	BACKGROUND_CHILD,
	createBashCall,
	createDeferredReply,
	createToolCall,
	delay,
	READ_CALL,
	RELOAD_EXTENSION,
	TestHarness,
	waitUntil,
} from "../support/harness.mjs";

const TREE_EXTENSION = {
	"~/.pi/agent/extensions/tree.ts": `export default (pi) => {
		let mark;
		pi.registerCommand("mark", { handler: async (_, ctx) => { mark = ctx.sessionManager.getLeafId(); } });
		pi.registerCommand("jump", { handler: async (_, ctx) => { const to = mark; mark = ctx.sessionManager.getLeafId(); await ctx.navigateTree(to); } });
	};`,
};

test("a result is delivered to both the active branch and the branch that started the child", async () => {
	const child = createDeferredReply();
	const harness = await TestHarness.create({ child, files: TREE_EXTENSION });
	await harness.runTurn();
	await harness.pi.prompt("/mark");
	await harness.delegate(BACKGROUND_CHILD);
	await harness.pi.prompt("/jump");
	child.release();
	await waitUntil(() => harness.getJournalEntries("ended").length);
	expect(await harness.countInParentContext("THE-ANSWER")).toBe(1);
	await harness.pi.prompt("/jump");
	expect(await harness.countInParentContext("THE-ANSWER")).toBe(1);
	expect(harness.parentRequests.at(-1).context).toContain("in the background");
});

test("a cloned session does not own the original session's children", async () => {
	const harness = await TestHarness.create({ child: createDeferredReply() });
	await harness.delegate(BACKGROUND_CHILD);
	await harness.pi.send("clone");
	expect(await harness.countInParentContext("status: interrupted")).toBe(0);
	expect((await harness.control("status")).output).toBe("This session has no children.");
});

test("for a random sequence of actions, each result is delivered once and every reply is billed", async () => {
	const deferredReplies = [];
	const harness = await TestHarness.create({
		files: RELOAD_EXTENSION,
		settings: { maxConcurrent: 64 },
		child: (request) => deferredReplies[Number(request.prompts[0])](request),
	});
	const getChildName = (n) => `job${n % deferredReplies.length}x`;
	const releaseChild = (n) => deferredReplies[n % deferredReplies.length].release();
	// The server counts an aborted reply that Pi never bills, so children are stopped only between replies.
	const waitForIdle = async () => {
		await waitUntil(() => harness.childRequests.length === deferredReplies.length);
		await delay(250);
		await harness.pi.waitForIdle();
	};
	const steps = {
		async start() {
			const n = deferredReplies.push(createDeferredReply({ text: "finished" })) - 1;
			await harness.delegate({ task: String(n), name: getChildName(n), background: true });
		},
		finish: releaseChild,
		prompt: (n) => harness.runTurn(() => releaseChild(n) ?? READ_CALL, READ_CALL),
		wait: (n) =>
			harness.runTurn(
				() => releaseChild(n) ?? createToolCall("subagent_control", { action: "wait", id: getChildName(n) }),
			),
		stop: (n) => waitForIdle().then(() => harness.control("stop", getChildName(n))),
		userStop: (n) => waitForIdle().then(() => harness.runCommand(`stop ${getChildName(n)}`)),
		reload: (n) => waitForIdle().then(() => Promise.all([harness.pi.prompt("/reload-now"), releaseChild(n)])),
		async pressEscape(n) {
			await harness.prompt(createBashCall("sleep 407"));
			await waitUntil(() => harness.home.isProcessRunning("sleep 407"));
			releaseChild(n);
			await delay(n % 40);
			await harness.pressEscape();
		},
	};
	await steps.start();
	const stepArbitrary = fc.constantFrom("start", "start", "start", ...Object.keys(steps));
	for (const [stepName, n] of await fc.sample(fc.tuple(stepArbitrary, fc.nat(1000)), { numRuns: 60 }))
		await steps[stepName](n);
	await waitForIdle();
	for (const deferredReply of deferredReplies) deferredReply.release();
	await harness.control("wait");
	await harness.runTurn();
	const { context } = harness.parentRequests.at(-1);
	for (const [n] of deferredReplies.entries()) {
		expect(
			context.match(new RegExp(`id: ${getChildName(n)} .*\\]\\n\\n(finished|It did not finish)`, "g")),
			getChildName(n),
		).toHaveLength(1);
	}
	expect(await harness.getBilledReplyCount()).toBe(harness.modelServer.replyCount);
});
