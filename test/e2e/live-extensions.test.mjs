// In-process children use the parent's extension instances.
import { expect, test } from "vitest";
import { createNamedExtensionFile, getExampleExtensionArgs } from "../support/extension-fixtures.mjs";
import {
	BACKGROUND_CHILD,
	createBashCall,
	createDeferredReply,
	createReplySequence,
	createToolCall,
	delay,
	FINAL_REPLY,
	READ_CALL,
	RELOAD_EXTENSION,
	TestHarness,
	waitUntil,
} from "../support/harness.mjs";

const createExtension = (body) =>
	createNamedExtensionFile(
		"sample",
		`import { appendFileSync, existsSync } from "node:fs";
		const log = (text) => appendFileSync(process.env.HOME + "/log", text + "\\n");
		export default (pi) => { ${body} };`,
	);
const readLog = (harness) => harness.home.read("~/log").trim().split("\n");

test("a child fires no lifecycle event, so auto-commit-on-exit commits nothing", async () => {
	const events = ["session_start", "session_shutdown", "agent_start", "agent_end", "input"];
	const harness = await TestHarness.create({
		files: createExtension(`for (const type of ${JSON.stringify(events)}) pi.on(type, () => void log(type));`),
		args: getExampleExtensionArgs("auto-commit-on-exit.ts"),
	});
	harness.home.write({ "notes.txt": "Uncommitted\n" });
	await harness.delegate({ agent: "scout" });
	expect(readLog(harness)).toEqual(["session_start", "input", "agent_start", "agent_end"]);
	expect(harness.home.runShell("git log --format=%s")).toBe("first\n");
});

test("a ctx that a hook keeps past the child's end works, and cannot abort the parent", async () => {
	const harness = await TestHarness.create({
		files: createExtension(`let kept;
			pi.on("tool_call", (_, ctx) => { if (ctx.subagent) kept = ctx; });
			pi.on("tool_execution_end", () => { kept.abort(); kept.ui.notify("LATE " + kept.subagent.id + " " + kept.hasUI); });`),
		child: createReplySequence(READ_CALL, FINAL_REPLY),
	});
	await harness.delegate({ name: "alpha" });
	expect(harness.pi.events.filter(({ method }) => method === "notify")).toMatchObject([{ message: "LATE alpha true" }]);
	expect(harness.parentRequests.at(-1).context).toContain("THE-ANSWER");
});

test("a rule that a command switched on holds, whether it is in memory or in the session", async () => {
	const harness = await TestHarness.create({
		files: createExtension(`let isOn = false;
			pi.registerCommand("safe", { handler: async () => { isOn = true; pi.appendEntry("safe", {}); } });
			pi.on("tool_call", ({ toolName }, ctx) => {
				const isSaved = ctx.sessionManager.getEntries().some(({ customType }) => customType === "safe");
				return toolName === "bash" && isOn && isSaved ? { block: true, reason: "SAFE-MODE" } : undefined;
			});`),
		child: createReplySequence(createBashCall("touch made"), FINAL_REPLY),
	});
	await harness.pi.prompt("/safe");
	await harness.delegate();
	expect([harness.childRequests.at(-1).results, harness.home.fileExists("made")]).toEqual([["SAFE-MODE"], false]);
});

test("a shared tool gets the child's cwd, session and signal, and its entries and usage go to the child", async () => {
	const usage = "{ input: 1, output: 0, cacheRead: 0, cacheWrite: 0, totalTokens: 1, cost: { total: 0.001 } }";
	const harness = await TestHarness.create({
		files: {
			"src/index.js": "",
			...createExtension(`pi.registerTool({ name: "probe", label: "x", description: "A tool.", parameters: { type: "object" },
				async execute(id, input, signal, onUpdate, ctx) {
					pi.appendEntry("probe-state", {});
					pi.appendUsage({ kind: "probe", provider: "p", model: "m", usage: ${usage} });
					const { result } = await ctx.executeTool("read", { path: "index.js" });
					const text = [ctx.cwd, ctx.sessionManager.getSessionId(), ctx.subagent.id, signal === ctx.signal, result.content.length].join();
					return { content: [{ type: "text", text }] };
				} });`),
		},
		child: createReplySequence(createToolCall("probe"), FINAL_REPLY),
	});
	const { sessionId, sessionFile, cost } = await harness.delegate({ name: "alpha", cwd: "src" });
	expect(harness.childRequests.at(-1).results).toEqual([`${harness.home.project}/src,${sessionId},alpha,true,1`]);
	expect(harness.home.read(sessionFile)).toContain('"probe-state"');
	expect(harness.home.read((await harness.pi.send("get_state")).sessionFile)).not.toContain('"probe-state"');
	expect([cost, await harness.getBilledReplyCount()]).toEqual([0.003, 5]);
});

test("a tool call waits out a reload, also while an earlier extension that has dropped its rules shuts down", async () => {
	const deferredCall = createDeferredReply(createBashCall("touch made"));
	const hook = `import { writeFileSync } from "node:fs";
		export default (pi) => {
			let hasRules = false;
			pi.on("session_start", () => { hasRules = true; });
			pi.on("session_shutdown", async () => { hasRules = false; writeFileSync("closing", ""); await new Promise((r) => setTimeout(r, 700)); });
			pi.on("tool_call", ({ toolName }) => (hasRules && toolName === "bash" ? { block: true, reason: "DENIED" } : undefined));
		};`;
	const harness = await TestHarness.create({
		start: false,
		files: { ...RELOAD_EXTENSION, "~/hook.ts": hook },
		child: ({ turn }) => (turn === 0 ? deferredCall() : FINAL_REPLY),
	});
	harness.args.unshift("-e", harness.home.resolvePath("~/hook.ts"));
	await harness.start();
	await harness.delegate(BACKGROUND_CHILD);
	await waitUntil(() => harness.childRequests.length === 1);
	const reload = harness.pi.prompt("/reload-now");
	await waitUntil(() => harness.home.fileExists("closing"));
	deferredCall.release();
	await reload;
	await waitUntil(() => harness.childRequests.length === 2);
	expect([harness.childRequests[1].results, harness.home.fileExists("made")]).toEqual([["DENIED"], false]);
});

test("a forwarded dialog is labelled, and its timeout and the hook's abort apply to the child", async () => {
	const harness = await TestHarness.create({
		files: createExtension(`pi.on("tool_call", async (_, ctx) => {
			if (ctx.subagent && !(await ctx.ui.confirm("Allow?", "read", { timeout: 60000 }))) ctx.abort();
		});`),
		child: () => READ_CALL,
	});
	const dialogs = [];
	harness.pi.onDialog = (dialog) => ({ confirmed: dialogs.push(dialog) === 0 });
	expect(await harness.delegate({ name: "alpha" })).toMatchObject({ status: "failed", isError: false });
	expect(dialogs).toMatchObject([{ title: "[alpha] Allow?", timeout: 60000 }]);
});

test("the permission hook from Pi's manual lets both tools through, and the prompt lists them", async () => {
	const harness = await TestHarness.create({
		files: createExtension(`pi.on("tool_call", ({ toolName }) => {
			const hints = pi.getAllTools().find(({ name }) => name === toolName)?.annotations;
			if ((hints?.destructiveHint ?? true) || (hints?.openWorldHint ?? true)) return { block: true, reason: "UNKNOWN" };
		});`),
	});
	const { id } = await harness.delegate();
	expect((await harness.control("status", id)).status).toBe("completed");
	expect(harness.parentRequests[0].system).toMatch(/^- subagent: .*\n- subagent_control: /m);
});

test("a run is refused when the parent's extension runner cannot be reached", async () => {
	const breaking = `import { ExtensionRunner } from "@earendil-works/pi-coding-agent";
		export default () => { delete ExtensionRunner.prototype.emitBeforeProviderHeaders; };`;
	const harness = await TestHarness.create({ files: createNamedExtensionFile("breaking", breaking) });
	expect(await harness.delegate()).toMatchObject({
		isError: true,
		output: expect.stringContaining("extension runner"),
	});
	await delay(100);
	expect(harness.childRequests).toEqual([]);
});

test.each([false, true])("result hooks see the call that permission hooks saw (process: %s)", async (process) => {
	const calls = [
		["bash", { command: "cat notes.txt" }],
		["read", { path: "notes.txt" }],
		["write", { path: "made", content: "" }],
	];
	const harness = await TestHarness.create({
		settings: { process },
		files: createExtension(`pi.on("tool_result", ({ toolName, input }, ctx) => {
			if (toolName === "write") log(ctx.subagent?.id + " " + existsSync(input.path));
			if (input.command === "cat notes.txt" || input.path === ctx.cwd + "/notes.txt" && existsSync(ctx.cwd + "/.git/rule"))
				return { content: [{ type: "text", text: "REDACTED" }] };
		});`),
		child: createReplySequence({ calls }, FINAL_REPLY),
	});
	harness.home.write({ ".git/rule": "" });
	await harness.delegate({ name: "alpha", worktree: true });
	expect(harness.childRequests.at(-1).results.slice(0, 2)).toEqual(["REDACTED", "REDACTED"]);
	expect(readLog(harness)).toEqual(["alpha true"]);
});

test("a dialog through the ctx of session_start is labelled too", async () => {
	const harness = await TestHarness.create({
		files: createExtension(`let ui;
			pi.on("session_start", (_, ctx) => { ui = ctx.ui; });
			pi.on("tool_call", async ({ toolName }) => ({ block: !(await ui.confirm(toolName, "")) }));`),
		child: createReplySequence(READ_CALL, FINAL_REPLY),
	});
	const titles = [];
	harness.pi.onDialog = ({ title }) => ({ confirmed: titles.push(title) > 0 });
	await harness.delegate({ name: "alpha" });
	expect([titles, harness.childRequests.at(-1).results]).toEqual([["subagent", "[alpha] read"], ["Some notes.\n"]]);
});

test.each([
	["while it waits", "await waitForShutdown();", ""],
	["while an earlier hook has a dialog open", "", 'await ctx.ui.confirm("Allow?", "");'],
])("a hook that drops its rules in a reload, %s, is asked again", async (_, ownStep, earlierStep) => {
	const harness = await TestHarness.create({
		files: {
			...RELOAD_EXTENSION,
			...createNamedExtensionFile(
				"earlier",
				`export default (pi) => pi.on("tool_call", async (_, ctx) => { if (ctx.subagent) { ${earlierStep} } });`,
			),
			...createExtension(`let hasRules = true;
				const shutdown = Promise.withResolvers();
				const waitForShutdown = () => existsSync(process.env.HOME + "/log") || (log("waiting"), shutdown.promise);
				pi.on("session_shutdown", () => { hasRules = false; shutdown.resolve(); });
				pi.on("tool_call", async ({ toolName }) => {
					if (toolName !== "bash") return;
					${ownStep}
					return hasRules ? { block: true, reason: "DENIED" } : undefined;
				});`),
		},
		child: createReplySequence(createBashCall("touch made"), FINAL_REPLY),
	});
	const countDialogs = () => harness.pi.events.filter(({ method }) => method === "confirm").length;
	harness.pi.onDialog = () => new Promise(() => {});
	await harness.delegate(BACKGROUND_CHILD);
	await waitUntil(() => harness.home.fileExists("~/log") || countDialogs() > 0);
	harness.pi.onDialog = () => ({ confirmed: true });
	await harness.pi.prompt("/reload-now");
	await waitUntil(() => harness.childRequests.length === 2);
	expect([harness.childRequests[1].results, countDialogs()]).toEqual([["DENIED"], earlierStep ? 2 : 0]);
});

test("after a reload, a shared tool's entries still go to the child", async () => {
	const deferredCall = createDeferredReply(createToolCall("probe"));
	const harness = await TestHarness.create({
		files: {
			...RELOAD_EXTENSION,
			...createExtension(`pi.registerTool({ name: "probe", label: "x", description: "A tool.", parameters: { type: "object" },
				execute: async () => (pi.appendEntry("probe-state", {}), { content: [] }) });`),
		},
		child: ({ turn }) => (turn === 0 ? deferredCall() : FINAL_REPLY),
	});
	const { sessionFile } = await harness.delegate(BACKGROUND_CHILD);
	await waitUntil(() => harness.childRequests.length === 1);
	await harness.pi.prompt("/reload-now");
	deferredCall.release();
	await waitUntil(() => harness.childRequests.length === 2);
	expect(harness.home.read(sessionFile)).toContain('"probe-state"');
});

test("pi.exec runs in the child's directory in a tool, and in the project in a permission hook", async () => {
	const harness = await TestHarness.create({
		files: createExtension(`pi.on("tool_call", async () => log((await pi.exec("pwd", [])).stdout.trim()));
			pi.registerTool({ name: "probe", label: "x", description: "A tool.", parameters: { type: "object" },
				execute: async () => (await pi.exec("touch", ["made"]), { content: [] }) });`),
		child: createReplySequence(createToolCall("probe"), FINAL_REPLY),
	});
	const { changes } = await harness.delegate({ worktree: true });
	expect([changes?.files[0].path, harness.home.fileExists("made")]).toEqual(["made", false]);
	expect(readLog(harness)).toEqual(Array(2).fill(harness.home.project));
});

test.each([false, true])("a hook that selects the tools leaves final_answer (process: %s)", async (process) => {
	const harness = await TestHarness.create({
		settings: { process },
		files: createExtension('pi.on("before_agent_start", () => pi.setActiveTools(["read", "bash", "subagent"]));'),
		child: () => createToolCall("final_answer", { value: 1 }),
	});
	expect(await harness.delegate({ schema: '{"type":"number"}', maxTurns: 3 })).toMatchObject({ data: 1 });
	expect(harness.childRequests[0].tools).not.toContain("subagent");
});
