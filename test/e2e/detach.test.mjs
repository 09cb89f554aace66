// What carries over when a detached child moves to the host, and back.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import {
	HANGING_REPLY,
	hasMoved,
	listDeliveredResults,
	listDetachedFiles,
	listHosts,
	reopenAfterHost,
	startDetachedChild,
	waitForNoProcess,
	waitForRequest,
} from "../support/detach-harness.mjs";
import { createExtensionFile, createMcpConfigFile } from "../support/extension-fixtures.mjs";
import {
	BACKGROUND_CHILD,
	createBashCall,
	createDeferredReply,
	createToolCall,
	FINAL_REPLY,
	formatRoleFile,
	READ_CALL,
	REPLY_PRICE,
	TestHarness,
	USER_PROMPT_MARKER,
	waitUntil,
} from "../support/harness.mjs";
import { PACKAGE_DIRECTORY } from "../support/temp-home.mjs";

/** Each key of `inputs` is a child's name and its task. */
function startBackgroundChildren(harness, inputs) {
	const createCall = ([name, input]) => ["subagent", { ...input, name, task: name, background: true }];
	return harness.runTurn({ calls: Object.entries(inputs).map(createCall) });
}

test("after kill -9, budgets, steers, fallbacks, schemas, worktrees, verify and changes carry over", async () => {
	const hangUntilMoved = (before, after) => (request) =>
		hasMoved(request) ? after(request) : (before[request.turn] ?? HANGING_REPLY);
	const responders = {
		turns: hangUntilMoved([READ_CALL, READ_CALL], () => READ_CALL),
		shared: hangUntilMoved(
			[{ ...createBashCall("echo a > shared.txt"), text: "LONG-REPORT ".repeat(50) }],
			() => FINAL_REPLY,
		),
		typed: hangUntilMoved([], () => createToolCall("final_answer", { count: 3 })),
		tree: hangUntilMoved([createBashCall("echo a > tree.txt"), FINAL_REPLY], () => FINAL_REPLY),
		fallback: (request) =>
			request.model === "gpt-main" ? { http: 400, error: "broken" } : hangUntilMoved([], () => FINAL_REPLY)(request),
		command: hangUntilMoved([createBashCall("sleep 777")], () => FINAL_REPLY),
	};
	const getName = ({ prompts }) => prompts[0].split("\n")[0];
	const harness = await TestHarness.create({
		settings: { detach: true, agents: { resilient: { fallbackModels: ["scripted/gpt-small"] } } },
		files: { "~/.pi/agent/agents/resilient.md": formatRoleFile("description: x") },
		child: (request) => responders[getName(request)](request),
	});
	const inputs = {
		turns: { maxTurns: 3 },
		shared: {},
		typed: { schema: { type: "object", properties: { count: { type: "number" } } } },
		tree: { worktree: true, verify: "test -e tree.txt && exit 7" },
		fallback: { agent: "resilient" },
		command: {},
	};
	await startBackgroundChildren(harness, inputs);
	const listRequests = (name) => harness.childRequests.filter((request) => getName(request) === name);
	const expectedCounts = { turns: 3, shared: 2, typed: 1, tree: 3, fallback: 2, command: 1 };
	await waitUntil(() => Object.entries(expectedCounts).every(([name, count]) => listRequests(name).length === count));
	await waitUntil(() => harness.home.isProcessRunning("sleep 777"));
	await harness.control("steer", "typed", "UNREAD-STEER");
	const { sessionFile } = await harness.pi.send("get_state");
	const sessionText = readFileSync(sessionFile, "utf8");
	await harness.pi.stop("SIGKILL");
	await waitForNoProcess(harness);
	expect(readFileSync(sessionFile, "utf8")).toBe(sessionText);

	const results = await reopenAfterHost(harness);
	expect(Object.fromEntries(results.map((result) => [result.id, result]))).toMatchObject({
		turns: { status: "paused", turns: 5 },
		shared: {
			text: expect.stringMatching(/^LONG-REPORT[\s\S]*THE-ANSWER$/),
			changes: { files: [{ path: "shared.txt", added: 1 }] },
		},
		typed: { status: "completed", data: { count: 3 }, notes: [] },
		tree: { status: "failed", verification: { exitCode: 7, attempts: 3 }, changes: { files: [{ path: "tree.txt" }] } },
		fallback: { status: "completed", model: "scripted/gpt-small" },
		command: { status: "completed" },
	});
	expect(results).toHaveLength(6);
	expect(listRequests("typed").at(-1).context.split("UNREAD-STEER")).toHaveLength(2);
	expect(listRequests("fallback").map(({ model }) => model)).toEqual(["gpt-main", "gpt-small", "gpt-small"]);
	expect(listRequests("command").at(-1).prompts.at(-1)).toMatch(/may have run in part.*\n.*sleep 777/);
	const [before, after] = listRequests("shared").slice(-2);
	expect([after.system, after.body.tools]).toEqual([before.system, before.body.tools]);
	expect(await harness.getBilledReplyCount()).toBe(harness.modelServer.replyCount);
	expect(listDetachedFiles(harness)).toEqual([]);
	await harness.control("apply", "tree", undefined, { force: true });
	expect(harness.home.read("tree.txt")).toBe("a\n");
});

test("after /new, sessionMaxCost holds in the host, and another session lists and stops a child", async () => {
	const harness = await TestHarness.create({
		settings: { sessionMaxCost: 0.004, maxDepth: 2 },
		child: (request) => {
			if (request.prompts[0] === "earlier") return FINAL_REPLY;
			if (request.prompts[0] === "nesting" && request.turn === 0)
				return createToolCall("subagent", { task: "nested", name: "nested" });
			return request.prompts[0] === "spending" && hasMoved(request) ? READ_CALL : HANGING_REPLY;
		},
	});
	await harness.delegate({ task: "earlier" });
	for (const name of ["nesting", "spending"]) await harness.delegate({ name, task: name, background: true });
	await waitUntil(() => harness.childRequests.length === 4);
	expect(await harness.runCommand("detach nested")).toContain("it is a nested run");
	expect(await harness.runCommand("detach all")).toContain("Detached nesting, spending");
	const { sessionFile } = await harness.pi.send("get_state");
	await harness.pi.send("new_session");
	const getHistory = async () =>
		Object.fromEntries(JSON.parse(await harness.runCommand("history --json")).map((entry) => [entry.id, entry]));
	await waitUntil(async () => (await getHistory()).spending.status === "paused");
	expect(await getHistory()).toMatchObject({
		nesting: { status: "running", detached: true },
		nested: { status: "interrupted" },
		spending: { cost: expect.closeTo(0.003, 6) },
	});
	const { total } = JSON.parse(await harness.runCommand("report --json"));
	expect(total.cost).toBeCloseTo(
		Object.values(await getHistory()).reduce((sum, { cost }) => sum + cost, 0),
		6,
	);
	expect(await harness.runCommand("stop nesting")).toBe("Stopped nesting.");
	await waitUntil(() => listHosts(harness).length === 0);
	expect(await listDeliveredResults(harness)).toEqual([]);
	await harness.pi.send("switch_session", { sessionPath: sessionFile });
	expect(await listDeliveredResults(harness)).toMatchObject([{ status: "stopped" }, { status: "paused" }]);
});

test.each([
	["another host", ["/subagent run --detach general-purpose later"]],
	["a live Pi", [USER_PROMPT_MARKER, createToolCall("subagent", { task: "later" })]],
])("a host counts toward sessionMaxCost what %s spends after the hand-off", async (_, [prompt, ...parentReplies]) => {
	const firstReply = createDeferredReply(READ_CALL);
	const isLater = ({ prompts }) => prompts[0] === "later";
	const harness = await startDetachedChild({
		settings: { sessionMaxCost: 8 * REPLY_PRICE },
		child: (request) => {
			if (!isLater(request)) return hasMoved(request) ? firstReply() : HANGING_REPLY;
			return request.turn < 4 ? READ_CALL : FINAL_REPLY;
		},
	});
	await harness.pi.stop();
	await waitForRequest(harness, hasMoved);
	harness.parentReplies.push(...parentReplies);
	const { output } = harness.runPrintMode(prompt, "--continue");
	await waitForRequest(harness, (request) => isLater(request) && request.turn === 4);
	await waitUntil(() =>
		parentReplies.length > 0 ? harness.parentRequests.length === 4 : listHosts(harness).length === 1,
	);
	firstReply.release();
	await output;
	const results = await reopenAfterHost(harness);
	// The later child's five replies leave three, and then one to wrap up.
	expect(results.find(({ id }) => id === "alpha")).toMatchObject({ status: "paused", turns: 4 });
});

test("identical unread steers all arrive, from Pi and through a host", async () => {
	const movedReply = createDeferredReply(READ_CALL);
	const harness = await startDetachedChild({
		child: (request) => (hasMoved(request) ? (request.turn === 0 ? movedReply() : FINAL_REPLY) : HANGING_REPLY),
	});
	const steerTwice = async () => {
		for (const _ of [1, 2]) await harness.control("steer", "alpha", "ONE-MORE");
	};
	const countSteers = () => harness.childRequests.at(-1).context.split("ONE-MORE").length - 1;
	await steerTwice();
	await harness.pi.stop();
	await waitForRequest(harness, hasMoved);
	expect(countSteers()).toBe(2);
	await harness.start("--continue");
	await steerTwice();
	movedReply.release();
	await waitUntil(async () => (await listDeliveredResults(harness)).length > 0);
	expect(countSteers()).toBe(4);
});

test("the host has the extensions' state, flags, keys and MCP servers, and a dialog suspends the run", async () => {
	const extension = `
		const { appendFileSync } = require("node:fs");
		let rule;
		pi.registerFlag("label", { type: "string" });
		pi.registerCommand("guard", { handler: (text) => { rule = text; pi.appendEntry("rule", text); } });
		pi.on("session_start", (_, ctx) => {
			rule = ctx.sessionManager.getEntries().find((entry) => entry.customType === "rule")?.data;
			if (ctx.hasUI) return;
			pi.sendUserMessage("A turn that no user asked for");
			const detached = process.platform === "linux";
			require("node:child_process").spawn("sleep", ["776"], { detached, stdio: "ignore" });
		});
		pi.on("session_shutdown", (_, ctx) => appendFileSync(process.env.HOME + "/exits", ctx.mode + "\\n"));
		pi.on("tool_call", async ({ input }, ctx) => {
			if (input.command?.includes(rule) && !(await ctx.ui.confirm(pi.getFlag("label"), input.command)))
				return { block: true, reason: "REFUSED" };
		});`;
	const harness = await startDetachedChild({
		files: { ...createExtensionFile(extension), ...createMcpConfigFile("direct") },
		args: ["--label=LABEL", "--model", "scripted/gpt-main", "--api-key", "SECRET-KEY"],
		input: { tools: ["bash", "write", "mcp__fixture__*"] },
		child: (request) => {
			if (!hasMoved(request)) return HANGING_REPLY;
			return request.context.includes("WAS-RUN") ? FINAL_REPLY : createBashCall("touch marker; echo WAS-$(echo RUN)");
		},
	});
	await harness.pi.prompt("/guard marker");
	expect(JSON.stringify(harness.home.listProcesses())).not.toContain("SECRET-KEY");
	expect(harness.home.runShell("grep -rl SECRET-KEY ~/.pi || :")).toBe("");
	await harness.pi.stop();
	await waitForNoProcess(harness);
	const [first, moved, ...rest] = harness.childRequests;
	expect([moved.authorization, moved.body.tools, rest]).toEqual(["Bearer SECRET-KEY", first.body.tools, []]);
	expect(moved.tools.join()).toContain("mcp__fixture");
	expect([harness.home.read("~/exits"), harness.home.fileExists("marker")]).toEqual(["rpc\n", false]);
	expect(harness.parentRequests).toHaveLength(2);

	const titles = [];
	await harness.start({ onDialog: ({ title }) => titles.push(title) && { confirmed: true } }, "--continue");
	await waitUntil(async () => (await listDeliveredResults(harness)).length > 0);
	expect(await listDeliveredResults(harness)).toMatchObject([{ status: "completed", notes: [] }]);
	expect(titles).toEqual(["[alpha] LABEL"]);
	expect(harness.childRequests.at(-1).context).not.toContain("REFUSED");
});

test("a dialog through the ctx of session_start also suspends the run", async () => {
	const extension = `
		let kept, ui;
		pi.on("session_start", (_, ctx) => { kept = ctx; ui = ctx.ui; });
		pi.on("tool_call", async ({ toolName }) => {
			if (toolName === "bash" && !(kept.hasUI && (await ui.confirm("Run?", "")))) return { block: true, reason: "REFUSED" };
		});`;
	const harness = await startDetachedChild({
		files: createExtensionFile(extension),
		child: (request) => {
			if (!hasMoved(request)) return HANGING_REPLY;
			return /WAS-RUN|REFUSED/.test(request.context) ? FINAL_REPLY : createBashCall("echo WAS-$(echo RUN)");
		},
	});
	await harness.pi.stop();
	await waitForNoProcess(harness);
	expect(harness.childRequests.at(-1).context).not.toContain("REFUSED");
	await harness.start({ onDialog: () => ({ confirmed: true }) }, "--continue");
	await waitForRequest(harness, ({ context }) => context.includes("WAS-RUN"));
});

test("under Bun, a later Pi shows a running child's cost, and reattaches it without cutting off its command", async () => {
	const replies = [createBashCall("touch started; until [ -e go ]; do sleep 0.05; done; echo FINISHED"), FINAL_REPLY];
	const harness = await TestHarness.create({ start: false, child: ({ turn }) => replies[turn] });
	harness.home.runtime = join(PACKAGE_DIRECTORY, "node_modules/.bin/bun");
	const { stdout } = await harness.runPrintMode("/subagent run --detach --name alpha general-purpose Work").output;
	expect(stdout).toContain("alpha started in the background, detached.");
	await waitUntil(() => harness.home.fileExists("started"));
	await harness.start("--continue");
	const { output } = await harness.control("status", "alpha");
	expect(output).toMatch(/status: running \| cost: \$0.0010 \| turns: 1[\s\S]*detached/);
	await harness.control("steer", "alpha", "NEW-COURSE");
	harness.home.write({ go: "" });
	const { results, context } = await waitForRequest(harness, ({ turn }) => turn === 1);
	expect([results[0].trim(), context.split("NEW-COURSE").length]).toEqual(["FINISHED", 2]);
	await waitUntil(async () => (await listDeliveredResults(harness)).length > 0);
	await harness.pi.waitForIdle();
	expect(await listDeliveredResults(harness)).toMatchObject([
		{ changes: { files: [{ path: "go" }, { path: "started" }] } },
	]);
	expect(await harness.getBilledReplyCount()).toBe(harness.modelServer.replyCount);
	await waitUntil(() => harness.home.listProcesses().length === 1);
});

test("the model cannot detach a child, and a session that is not saved refuses it", async () => {
	const harness = await TestHarness.create({ args: ["--no-session"], child: () => HANGING_REPLY });
	await harness.delegate({ ...BACKGROUND_CHILD, detach: true });
	expect((await harness.control("detach", "alpha")).isError).toBe(true);
	expect(await harness.runCommand("detach alpha")).toContain("this session is not saved");
	expect(await harness.runCommand("run --detach scout Look")).toContain("this session is not saved");
	harness.home.write({ "~/.pi/agent/subagent.json": { detach: true } });
	expect((await harness.delegate({ background: true })).output).toContain("this session is not saved");
	expect(listDetachedFiles(harness)).toEqual([]);
});

test("queued worktree, subprocess and fork children start in the host, and pi -p waits for them", async () => {
	const firstReply = createDeferredReply();
	const harness = await TestHarness.create({
		settings: { detach: true, maxConcurrent: 1, worktreeSetup: "true" },
		files: { "~/.pi/agent/agents/isolated.md": formatRoleFile("process: true") },
		child: (request) => {
			if (request.prompts[0] === "first") return hasMoved(request) ? firstReply() : HANGING_REPLY;
			return request.prompts[0] === "tree" && request.turn === 0 ? createBashCall("touch new.txt") : FINAL_REPLY;
		},
	});
	const inputs = { first: {}, tree: { worktree: true }, isolated: { agent: "isolated" }, fork: { fork: true } };
	await startBackgroundChildren(harness, inputs);
	await waitForRequest(harness, () => true);
	await harness.pi.stop();
	await waitForRequest(harness, hasMoved);
	const { output } = harness.runPrintMode(USER_PROMPT_MARKER, "--continue");
	await waitUntil(() => harness.parentRequests.length === 3);
	firstReply.release();
	await output;
	expect(harness.parentRequests.at(-1).context.split("THE-ANSWER")).toHaveLength(5);
	const results = await reopenAfterHost(harness);
	expect(results.map(({ status }) => status)).toEqual(Array(4).fill("completed"));
	expect(results.find(({ id }) => id === "tree").changes.files).toMatchObject([{ path: "new.txt" }]);
	expect(await harness.getBilledReplyCount()).toBe(harness.modelServer.replyCount);
});
