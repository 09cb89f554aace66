import { describe, expect, test } from "vitest";
import {
	createMcpConfigFile,
	createNamedExtensionFile,
	formatToolRegistration,
	getExampleExtensionArgs,
} from "../support/extension-fixtures.mjs";
import {
	createBashCall,
	createReplySequence,
	createToolCall,
	delay,
	FINAL_REPLY,
	formatRoleFile,
	TestHarness,
	waitUntil,
} from "../support/harness.mjs";

const CODEMODE_SETTINGS = { defaultTools: ["+codemode"] };

describe.each([false, true])("the user's extensions in a child with process: %s", (process) => {
	const createHarness = (options = {}) =>
		TestHarness.create({ ...options, settings: { process, ...options.settings } });

	test("Pi's example permission hooks block calls, dialogs are serialized, and waiting does not count toward timeoutMs", async () => {
		const child = createReplySequence(
			createBashCall("rm -rf notes.txt"),
			createToolCall("write", { path: ".env", content: "x" }),
			FINAL_REPLY,
		);
		const harness = await createHarness({
			child,
			args: [...getExampleExtensionArgs("permission-gate.ts"), ...getExampleExtensionArgs("protected-paths.ts")],
		});
		const titles = [];
		let openDialogCount = 0;
		harness.pi.onDialog = async ({ title }) => {
			titles.push(`${++openDialogCount} ${title.split(" ")[0]}`);
			await delay(process ? 100 : 2500);
			openDialogCount--;
			return { value: "No" };
		};
		const results = await harness.runTurn({
			calls: ["a", "b"].map((name) => ["subagent", { task: "Tidy", name, timeoutMs: process ? 0 : 3000 }]),
		});
		expect(results.map(({ status }) => status)).toEqual(["completed", "completed"]);
		expect(titles.toSorted()).toEqual(["1 [a]", "1 [b]"]);
		expect(harness.childRequests.at(-1).results).toEqual(["Blocked by user", expect.stringContaining("protected")]);
		expect(harness.home.runShell("git status --porcelain")).toBe("");
	});

	test.each([
		["another cwd", { cwd: "src" }, "secret.txt"],
		["a worktree", { worktree: true }, "src/secret.txt"],
	])("a permission hook sees the project's cwd and paths for a child in %s", async (_, call, path) => {
		const hook = `export default (pi) => pi.on("tool_call", ({ toolName, input }, ctx) =>
			toolName === "write" && input.path === ctx.cwd + "/src/secret.txt" ? { block: true, reason: "DENIED " + input.path } : undefined);`;
		const harness = await createHarness({
			files: { ...createNamedExtensionFile("rule", hook), "src/index.js": "" },
			child: createReplySequence(createToolCall("write", { path, content: "x" }), FINAL_REPLY),
		});
		await harness.delegate(call);
		expect(harness.childRequests.at(-1).results).toEqual([`DENIED ${harness.home.project}/src/secret.txt`]);
	});

	test("a hook that throws blocks the call, and the answer tool skips the hooks", async () => {
		const hook = `export default (pi) => pi.on("tool_call", ({ toolName }) => { if (toolName !== "subagent") throw new Error("HOOK-ERROR"); });`;
		const harness = await createHarness({
			files: createNamedExtensionFile("throwing", hook),
			child: createReplySequence(createBashCall("touch made"), createToolCall("final_answer", { ok: true })),
		});
		const { data } = await harness.delegate({ schema: '{"type":"object","properties":{"ok":{"type":"boolean"}}}' });
		expect([data, harness.home.fileExists("made")]).toEqual([{ ok: true }, false]);
		expect(harness.childRequests.at(-1).results[0]).toContain("HOOK-ERROR");
	});

	test("hooks redact results, context and requests, and add to the prompt once, unless the role excludes them", async () => {
		const hooks = `const replace = (value, word) => JSON.parse(JSON.stringify(value).replaceAll(word, "REDACTED"));
		export default (pi) => {
			pi.on("tool_result", ({ content }) => ({ content: replace(content, "SECRET-1") }));
			pi.on("context", ({ messages }) => ({ messages: replace(messages, "SECRET-2") }));
			pi.on("before_provider_request", ({ payload }) => replace(payload, "SECRET-3"));
			pi.on("before_agent_start", ({ systemPromptOptions }) => { systemPromptOptions.appendSystemPrompt += "TEAM-RULE"; });
			${formatToolRegistration("extra", '""')};
		};`;
		const harness = await createHarness({
			start: false,
			files: { "~/hooks.ts": hooks, "~/.pi/agent/agents/bare.md": formatRoleFile("excludeExtensions: hooks") },
			child: createReplySequence(createBashCall("echo SECRET-$((1)) SECRET-$((2)) SECRET-$((3))"), FINAL_REPLY),
		});
		harness.args.unshift("-e", harness.home.resolvePath("~/hooks.ts"));
		await harness.start();
		const observe = async (agent) => {
			await harness.delegate({ agent });
			const { results, system, tools } = harness.childRequests.at(-1);
			return [results[0], system.split("TEAM-RULE").length - 1, tools.includes("extra")];
		};
		expect(await observe("general-purpose")).toEqual(["REDACTED REDACTED REDACTED\n", 1, true]);
		expect(await observe("bare")).toEqual(["SECRET-1 SECRET-2 SECRET-3\n", 0, false]);
	});

	test("the --plan flag is passed to the child", async () => {
		const harness = await createHarness({
			child: createReplySequence(createBashCall("touch made"), FINAL_REPLY),
			args: [...getExampleExtensionArgs("plan-mode"), "--plan"],
		});
		await harness.delegate({ agent: "worker" });
		expect(harness.childRequests[1].results[0]).toContain("Plan mode");
		expect(harness.childRequests[0].tools).not.toContain("write");
	});

	test.runIf(process)("an extension that fails to load rejects the run unless it is excluded", async () => {
		const loadOnceExtension = `import { mkdirSync } from "node:fs"; export default (pi) => { mkdirSync(process.env.HOME + "/only-once"); ${formatToolRegistration("fragile", '""')}; };`;
		const harness = await createHarness({ files: createNamedExtensionFile("fragile", loadOnceExtension) });
		expect(await harness.delegate()).toMatchObject({
			isError: true,
			output: expect.stringMatching(/fragile\.ts[\s\S]*EEXIST/),
		});
		expect(harness.childRequests).toEqual([]);
		harness.home.write({ "~/.pi/agent/subagent.json": { process, excludeExtensions: ["fragile"] } });
		expect((await harness.delegate()).status).toBe("completed");
		expect(harness.childRequests[0].tools).not.toContain("fragile");
	});

	test("tools registered after startup are callable, subject to the tool allowlist", async () => {
		const lateToolsExtension = `export default (pi) => {
			pi.on("session_start", () => ${formatToolRegistration("at_start", '"STARTED"')});
			pi.registerCommand("add", { handler: async () => ${formatToolRegistration("by_command", '"COMMANDED"')} });
			pi.on("tool_result", ({ toolName }) => { if (toolName === "at_start") ${formatToolRegistration("midway", '"MIDWAY"')}; });
		};`;
		const harness = await createHarness({
			files: createNamedExtensionFile("late", lateToolsExtension),
			child: createReplySequence(
				createToolCall("at_start"),
				createToolCall("by_command"),
				createToolCall("midway"),
				FINAL_REPLY,
			),
		});
		await harness.pi.prompt("/add");
		await harness.delegate();
		expect(harness.childRequests.at(-1).results).toEqual(["STARTED", "COMMANDED", "MIDWAY"]);
		await harness.delegate({ tools: ["at_start"] });
		expect(harness.childRequests.at(-1).results).toEqual([
			"STARTED",
			"Tool by_command not found",
			"Tool midway not found",
		]);
	});

	test("a registered provider and virtual model work in the child, and in the parent afterwards", async () => {
		const harness = await createHarness({ start: false });
		const source = `export default (pi) => {
			pi.registerProvider("mine", { baseUrl: "${harness.modelServer.url}/v1", apiKey: "k", api: "openai-completions",
				models: [{ id: "own", name: "own", reasoning: false, input: ["text"], cost: { input: 1, output: 10, cacheRead: 0, cacheWrite: 0 }, contextWindow: 99999, maxTokens: 999 }] });
			pi.registerVirtualModel({ provider: "mine", id: "auto", name: "auto", route: (_, ctx) => ({ model: ctx.modelRegistry.find("mine", "own"), thinkingLevel: "off" }) });
		};`;
		harness.home.write(createNamedExtensionFile("provider", source));
		await harness.start("--model", "mine/auto");
		expect(await harness.delegate()).toMatchObject({
			status: "completed",
			model: "mine/own",
			requestedModel: "mine/auto",
		});
		expect(harness.parentRequests.map(({ model }) => model)).toEqual(["own", "own"]);
	});

	test("codemode can call MCP tools, subject to the tool allowlist", async () => {
		const code = `const all = await Promise.allSettled([async () => tools.mcp__fixture__ping({}), async () => tools.mcp__fixture__echo({}), async () => tools.bash({ command: "echo SHELLED" })].map((f) => f()));
			return all.map((result) => JSON.stringify(result.value ?? "no").match(/[A-Z]{4,}ED|no/)[0]).join();`;
		const harness = await createHarness({
			files: createMcpConfigFile("codemode"),
			piSettings: CODEMODE_SETTINGS,
			child: createReplySequence(createToolCall("codemode", { code }), FINAL_REPLY),
		});
		await harness.delegate();
		expect(harness.childRequests.at(-1).results[0]).toContain("PINGED,ECHOED,SHELLED");
		expect(harness.childRequests.at(-1).tools).toEqual(["read", "bash", "edit", "write", "codemode"]);
		await harness.delegate({ tools: ["codemode", "mcp__fixture__echo"] });
		expect(harness.childRequests.at(-1).results[0]).toContain("no,ECHOED,no");
		expect(harness.home.read("~/mcp-starts")).toBe(process ? "+++" : "+");
	});

	test("a child can delegate up to maxDepth, and stopping it stops its descendants", async () => {
		const child = ({ tools }) =>
			tools.includes("subagent")
				? createToolCall("subagent", { prompt: "Deeper", name: "leaf", tools: [] })
				: createBashCall("sleep 408");
		const harness = await createHarness({ child, settings: { maxDepth: 2, maxConcurrent: 1 } });
		await harness.delegate({ name: "root", background: true });
		await waitUntil(() => harness.home.isProcessRunning("sleep 408"));
		expect((await harness.control("stop", "root")).output).toContain("descendants spent another $0.0010");
		expect((await harness.control("status", "leaf")).status).toBe("stopped");
		expect(harness.home.isProcessRunning("sleep 408")).toBe(false);
		expect(await harness.getBilledReplyCount()).toBe(harness.modelServer.replyCount);
	});
});
