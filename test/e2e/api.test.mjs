import { join } from "node:path";
import { expect, test } from "vitest";
import { createApiHarness } from "../support/api-client.mjs";
import { formatApiExtension } from "../support/api-extension.mjs";
import {
	createBashCall,
	createDeferredReply,
	createReplySequence,
	createToolCall,
	FINAL_REPLY,
	formatRoleFile,
	READ_CALL,
	TestHarness,
	waitUntil,
} from "../support/harness.mjs";
import { PACKAGE_DIRECTORY } from "../support/temp-home.mjs";

const createClientFile = (body) => ({ "~/.pi/agent/extensions/client.ts": formatApiExtension(body) });

test("a run reports each status, is billed once, and is not harmed by a listener that throws", async () => {
	const { harness, callApi, listReports } = await createApiHarness({
		child: createReplySequence(createBashCall("echo child >notes.txt"), FINAL_REPLY),
		files: createClientFile(
			'pi.events.on("pi-deputy:run", (run) => { run.tokens.total = NaN; throw new Error("no"); });',
		),
	});
	expect(await callApi("getVersion")).toEqual({ result: 1 });
	expect((await callApi("start", { name: "alpha", task: "/skill:x Work", worktree: true })).result.id).toBe("alpha");
	const { result } = await callApi("wait", { id: "alpha" });
	expect(result).toMatchObject({ status: "completed", text: "THE-ANSWER", tokens: { total: 1100 } });
	expect(listReports("run").map(({ status }) => status)).toEqual(["queued", "running", "completed"]);
	expect((await callApi("list")).result).toEqual([result]);
	expect(await harness.getBilledReplyCount()).toBe(2);
	expect((await callApi("diff", { id: "alpha" })).result.patch).toContain("+child");
	await callApi("apply", { id: "alpha" });
	expect(harness.home.read("notes.txt")).toBe("child\n");
});

test("the parent's model learns of a run only with notifyParent, also after a crash and a resume", async () => {
	const child = createDeferredReply();
	const { harness, callApi } = await createApiHarness({ child });
	await callApi("start", { name: "hidden-child", task: "Work" });
	await waitUntil(() => harness.childRequests.length === 1);
	await harness.pi.stop("SIGKILL");
	await harness.start("--continue");
	expect((await callApi("list")).result).toMatchObject([{ id: "hidden-child", status: "interrupted" }]);
	await harness.runCommand("resume all");
	await harness.control("wait");
	await harness.control("stop", "all");
	await harness.control("status");
	expect((await harness.control("status", "hidden")).output).toContain("has no child");
	child.release();
	expect((await callApi("wait")).result).toMatchObject([{ status: "completed" }]);
	expect(await harness.countInParentContext("hidden-child")).toBe(0);

	await callApi("start", { task: "Work", notifyParent: true });
	await callApi("wait");
	expect(await harness.countInParentContext("THE-ANSWER")).toBe(1);
});

test("a pending wait, run events and registered roles last through a reload", async () => {
	const child = createDeferredReply();
	const { harness, callApi, listReports, waitForReport } = await createApiHarness({
		child,
		files: { "~/.pi/agent/agents/mine.md": formatRoleFile("description: From the user") },
	});
	const role = { name: "Auditor", description: "AUDITS-CODE", tools: "read", prompt: "ROLE-PROMPT" };
	expect((await callApi("registerRole", role)).result).toMatchObject({ name: "auditor", tools: ["read"] });
	expect((await callApi("registerRole", { name: "mine" })).result.scope).toBe("user");
	await callApi("start", { agent: "auditor", task: "Work" });
	await harness.pi.prompt(
		`/emit ${JSON.stringify({ requestId: "pending", method: "wait", params: { id: "auditor" } })}`,
	);
	await waitUntil(() => harness.childRequests.length === 1);
	await harness.pi.prompt("/reload-now");
	await harness.pi.prompt("/listen pending");
	await callApi("steer", { id: "auditor", message: "STEER-TEXT" });
	child.release();
	expect((await waitForReport("pending")).result.status).toBe("completed");
	expect(listReports("run").map(({ status }) => status)).toEqual(["queued", "running", "completed"]);
	expect(harness.childRequests.at(-1)).toMatchObject({
		system: expect.stringContaining("ROLE-PROMPT"),
		context: expect.stringContaining("STEER-TEXT"),
		tools: expect.not.arrayContaining(["bash"]),
	});
	expect((await callApi("listRoles")).result.map(({ name }) => name)).toEqual(
		expect.arrayContaining(["scout", "auditor"]),
	);
});

test.each(["before", "after"])(
	"an extension that loads %s this one can await replies in its session hooks",
	async (order) => {
		const source = formatApiExtension(`
		pi.on("session_start", async ({ reason }) => report(reason, await callApi("start", { name: reason, task: "Work" })));
		pi.on("session_shutdown", async () => report("shutdown", [await callApi("list"), await callApi("start", { task: "Late" })]));`);
		const { harness, callApi, waitForReport } = await createApiHarness({
			files: { "~/client.ts": source },
			start: false,
		});
		harness.args[order === "before" ? "unshift" : "push"]("-e", harness.home.resolvePath("~/client.ts"));
		await harness.start();
		expect((await waitForReport("startup")).result.id).toBe("startup");
		await harness.pi.prompt("/reload-now");
		expect((await waitForReport("reload")).result.id).toBe("reload");
		const [list, lateStart] = await waitForReport("shutdown");
		expect([list.result.length, lateStart.error?.code]).toEqual([1, order === "after" ? "CANCELLED" : undefined]);
		expect(new Set((await callApi("wait")).result.map(({ status }) => status))).toEqual(new Set(["completed"]));
		expect(await harness.pi.stop()).toBe(0);
	},
);

test("permission hooks check a request and its child, and a request from a child's hook is the parent's", async () => {
	const { harness, callApi, waitForReport } = await createApiHarness({
		child: ({ prompts, turn }) => (prompts[0] === "Outer" && turn === 0 ? READ_CALL : FINAL_REPLY),
		files: createClientFile(`pi.on("tool_call", async ({ toolName, input }) => {
			if (input.agent === "worker") return { block: true, reason: "NO-WORKERS" };
			if (toolName !== "read") return;
			await callApi("start", { name: "inner", task: "Inner" });
			report("inner", await callApi("wait", { id: "inner" }));
			return { block: true, reason: "NO-READS" };
		});`),
	});
	const { error } = await callApi("start", { agent: "worker", task: "Work" });
	expect(error).toEqual({ code: "PERMISSION_DENIED", message: "NO-WORKERS" });
	await callApi("start", { name: "outer", task: "Outer" });
	await callApi("wait", { id: "outer" });
	expect((await waitForReport("inner")).result.status).toBe("completed");
	expect(harness.childRequests.at(-1).results).toEqual([expect.stringContaining("NO-READS")]);
	expect(harness.getJournalEntries("started").map(({ key }) => key)).toEqual(["outer#1", "inner#1"]);
	expect(await harness.getBilledReplyCount()).toBe(3);
});

test("the example extension reviews each commit", async () => {
	const harness = await TestHarness.create({ args: ["-e", join(PACKAGE_DIRECTORY, "examples/review-commits.ts")] });
	await harness.runTurn(createBashCall("git commit --allow-empty -m second"), createBashCall("git commit -m nothing"));
	const commit = harness.home.runShell("git rev-parse --short HEAD").trim();
	const { message } = await waitUntil(() => harness.pi.events.find(({ method }) => method === "notify"));
	expect(message).toBe(`commit-review-${commit} completed:\nTHE-ANSWER`);
	expect(harness.childRequests.map(({ prompts }) => prompts)).toEqual([
		[expect.stringContaining(`git show ${commit}`)],
	]);
});

test("a child whose hook waits for another run frees its concurrency slot", async () => {
	const { harness, listReports } = await createApiHarness({
		settings: { maxConcurrent: 1 },
		child: (request) =>
			request.prompts[0] === "Outer" ? createReplySequence(READ_CALL, FINAL_REPLY)(request) : FINAL_REPLY,
		files: createClientFile(`pi.on("tool_call", async (_, ctx) => {
			if (!ctx.subagent) return;
			const { result } = await callApi("start", { task: "Inner" });
			report("inner", (await callApi("wait", { id: result.id })).result.status);
		});`),
	});
	expect((await harness.delegate({ task: "Outer" })).output).toContain("status: completed");
	expect(listReports("inner")).toEqual(["completed"]);
});

test.each([
	[1, "LIMIT_EXCEEDED", 1],
	[2, "completed", 2],
])("with maxDepth %i, a run that a child's tool starts is %s", async (maxDepth, outcome, runCount) => {
	const { harness, listReports } = await createApiHarness({
		settings: { maxDepth },
		child: createReplySequence(createToolCall("consult"), FINAL_REPLY),
		files: createClientFile(`let callCount = 0;
		pi.registerTool({ name: "consult", description: "Starts a run", parameters: { type: "object", properties: {} }, async execute() {
			if (++callCount > 4) throw new Error("Unbounded recursion");
			const { result, error } = await callApi("start", { task: "Inner" });
			report("outcome", error?.code ?? (await callApi("wait", { id: result.id })).result.status);
			return { content: [{ type: "text", text: "Done" }] };
		} });`),
	});
	await harness.delegate();
	await waitUntil(() => listReports("outcome").length >= runCount);
	expect(listReports("outcome").at(-1)).toBe(outcome);
	expect(harness.getJournalEntries("started")).toHaveLength(runCount);
});

test("a hook that starts a run for each child's call, and does not await it, stops one level below maxDepth", async () => {
	const { callApi, waitForReport } = await createApiHarness({
		child: ({ turn }) => (turn === 0 ? READ_CALL : waitForReport("error").then(() => FINAL_REPLY)),
		files: createClientFile(`let callCount = 0;
		pi.on("tool_call", (_, ctx) => {
			if (!ctx.subagent) return;
			if (++callCount > 4) return report("error", "Unbounded recursion");
			callApi("start", { task: "Inner" }).then(({ error }) => error && report("error", error.code));
		});`),
	});
	await callApi("start", { task: "Outer" });
	expect(await waitForReport("error")).toBe("LIMIT_EXCEEDED");
	expect((await callApi("list")).result).toHaveLength(2);
});

test("discard with paths is refused from the API, a tool call and a script, and the work stays", async () => {
	const { harness, callApi } = await createApiHarness({
		piSettings: { defaultTools: ["+codemode"] },
		child: createReplySequence(createBashCall("touch a b"), FINAL_REPLY),
	});
	await harness.delegate({ name: "alpha", worktree: true });
	const request = { action: "discard", id: "alpha", paths: ["a"] };
	const code = `return await tools.subagent_control(${JSON.stringify(request)});`;
	const results = await harness.runTurn(
		createToolCall("subagent_control", request),
		createToolCall("codemode", { code }),
	);
	const { error } = await callApi("discard", request);
	expect([...results.map(({ output }) => output), error.message]).toEqual(
		Array(3).fill(expect.stringContaining("discard takes no `paths`")),
	);
	expect((await callApi("diff", { id: "alpha" })).result.files).toHaveLength(2);
});
