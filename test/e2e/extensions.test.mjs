import { expect, test } from "vitest";
import {
	createMcpConfigFile,
	createNamedExtensionFile,
	getExampleExtensionArgs,
} from "../support/extension-fixtures.mjs";
import {
	createDeferredReply,
	createToolCall,
	delay,
	READ_CALL,
	RELOAD_EXTENSION,
	TestHarness,
} from "../support/harness.mjs";

test("twenty children share the parent's MCP server across a reload, and a permission hook prompts once per call", async () => {
	const permissionExtension = `export default (pi) => pi.on("tool_call", async ({ toolName }, ctx) => { if (toolName.startsWith("mcp__")) await ctx.ui.confirm("Allow?", toolName); });`;
	const deferredCall = createDeferredReply(createToolCall("mcp__fixture__ping"));
	const child = (request) =>
		request.turn > 0
			? { text: request.results[0] }
			: request.prompts[0] === "Later"
				? deferredCall()
				: createToolCall("mcp__fixture__ping");
	const harness = await TestHarness.create({
		files: {
			...createMcpConfigFile("direct"),
			...createNamedExtensionFile("permission", permissionExtension),
			...RELOAD_EXTENSION,
		},
		child,
	});
	let dialogCount = 0;
	harness.pi.onDialog = () => ({ confirmed: ++dialogCount > 0 });
	const results = await harness.runTurn({ calls: Array(20).fill(["subagent", { task: "Ping" }]) });
	expect(results.map(({ text }) => text)).toEqual(Array(20).fill("PINGED"));
	expect([dialogCount, harness.home.read("~/mcp-starts")]).toEqual([20, "+"]);
	await harness.delegate({ task: "Later", background: true });
	await harness.pi.prompt("/reload-now");
	await harness.runTurn();
	deferredCall.release();
	expect((await harness.control("wait", "later")).text).toBe("PINGED");
});

test("a subprocess that exits mid-stream keeps its partial text", async () => {
	const exitingExtension = `export default (pi) => pi.on("message_update", ({ assistantMessageEvent: { type } }) => {
		if (process.env.PI_SUBAGENT_CHILD && type === "text_end") process.exit(3);
	});`;
	const harness = await TestHarness.create({
		files: createNamedExtensionFile("exiting", exitingExtension),
		settings: { process: true },
	});
	expect(await harness.delegate()).toMatchObject({ status: "failed", text: "THE-ANSWER" });
});

test("an extension is loaded once, and a session that never delegates writes no transcript and sends no extra request", async () => {
	const counterExtension =
		'import { appendFileSync } from "node:fs"; appendFileSync("loads", "x"); export default () => {};';
	const harness = await TestHarness.create({ files: createNamedExtensionFile("counter", counterExtension) });
	await harness.runTurn({ text: "Hello." });
	await delay(1200);
	expect(harness.home.read("loads")).toBe("x");
	expect(harness.home.fileExists("~/.pi/agent/subagent-sessions")).toBe(false);
	expect([harness.parentRequests.length, harness.childRequests.length]).toEqual([1, 0]);
	await harness.delegate();
	expect(harness.home.read("loads")).toBe("x");
});

test("a project extension that the parent did not load is not loaded in children", async () => {
	const projectExtension = 'import { writeFileSync } from "node:fs"; export default () => writeFileSync("loaded", "");';
	const harness = await TestHarness.create();
	harness.home.write({
		".pi/extensions/project.ts": projectExtension,
		"~/.pi/agent/agents/subprocess.md": "---\nprocess: true\n---\n",
	});
	for (const agent of ["general-purpose", "subprocess"])
		expect((await harness.delegate({ agent })).status).toBe("completed");
	expect(harness.home.fileExists("loaded")).toBe(false);
});

test("a subprocess receives its environment variables, and a crash fails the run with its stderr", async () => {
	const crashingExtension = `export default (pi) => pi.on("tool_call", ({ toolName }) => { if (toolName === "read") { console.error("CRASHING", process.env.PI_SUBAGENT_CHILD, process.env.PI_SUBAGENT_INHERITED_TOOLS); process.exit(7); } });`;
	const harness = await TestHarness.create({
		files: createNamedExtensionFile("crash", crashingExtension),
		settings: { process: true },
		child: () => READ_CALL,
	});
	const result = await harness.delegate({ tools: ["read", "ls"] });
	expect(result).toMatchObject({
		status: "failed",
		isError: false,
		errorMessage: expect.stringMatching(/code 7.*CRASHING 1 read,ls/s),
	});
	expect(await harness.getBilledReplyCount()).toBe(3);
});

test("a subprocess starts without the flags of an excluded extension", async () => {
	const harness = await TestHarness.create({
		args: [...getExampleExtensionArgs("plan-mode"), "--plan"],
		settings: { process: true, excludeExtensions: ["plan-mode"] },
	});
	expect((await harness.delegate()).status).toBe("completed");
});
