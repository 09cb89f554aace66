import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { createToolCall, FINAL_REPLY, READ_CALL, TestHarness, USER_PROMPT_MARKER } from "../support/harness.mjs";
import { createProviderConfig } from "../support/temp-home.mjs";

const FILES = {
	"AGENTS.md": "PROJECT-RULE",
	"~/.pi/agent/extensions/extra.ts": `export default (pi) => {
		pi.registerTool({ name: "extra", label: "x", description: "Extra.", promptSnippet: "extra", parameters: { type: "object", properties: {} }, execute() {} });
		pi.on("before_agent_start", (event) => { event.systemPromptOptions.appendSystemPrompt += "ADDED " + Math.random(); });
	};`,
};

/** Omits Anthropic's `cache_control` markers, which move with each turn and are not part of the cached prefix. */
const serializeCachedContent = (value) =>
	JSON.stringify(value, (key, inner) => (key === "cache_control" ? undefined : inner));

function expectSamePrefix(harness) {
	const [parent, child] = [harness.parentRequests.at(-2).body, harness.childRequests[0].body];
	const getHistory = (body) => (body.messages ?? body.input).slice(0, (parent.messages ?? parent.input).length);
	for (const selectPart of [({ tools }) => tools, ({ system }) => system, (body) => body.prompt_cache_key, getHistory])
		expect(serializeCachedContent(selectPart(child))).toBe(serializeCachedContent(selectPart(parent)));
}

test.each([
	["openai-completions", {}],
	["anthropic-messages", {}],
	["openai-responses", {}],
	["openai-completions", { shellCommandPrefix: ":" }],
])(
	"over %s with %o, a fork's request has the parent's prefix, and the tool schemas are flat",
	async (api, shellSettings) => {
		const providers = (url) => ({
			scripted: createProviderConfig(api.startsWith("anthropic") ? url : `${url}/v1`, api),
		});
		const harness = await TestHarness.create({
			providers,
			files: FILES,
			piSettings: { defaultTools: ["+codemode"], ...shellSettings },
		});
		await harness.runTurn(READ_CALL);
		expect(await harness.delegate({ fork: true, agent: "scout", thinking: "inherit" })).toMatchObject({
			status: "completed",
			cost: 0.001,
		});
		expectSamePrefix(harness);
		expect(harness.childRequests[0].prompts.at(-1)).toMatch(/You are a scout[\s\S]*Do the job$/);
		expect(await harness.getBilledReplyCount()).toBe(harness.modelServer.replyCount);
		const subagentTools = harness.parentRequests[0].body.tools
			.map((tool) => tool.function ?? tool)
			.filter(({ name }) => name.startsWith("subagent"));
		expect(subagentTools).toHaveLength(2);
		for (const { parameters, input_schema } of subagentTools) {
			for (const property of Object.values((parameters ?? input_schema).properties))
				expect(property.items?.type ?? property.type).toMatch(/^(string|number|boolean)$/);
			expect(serializeCachedContent(parameters ?? input_schema)).not.toMatch(/anyOf|oneOf|\$ref/);
		}
	},
);

test.each([false, true])(
	"a fork works after compaction with --no-session, and denied tools return errors (process: %s)",
	async (process) => {
		const child = ({ results }) =>
			[
				createToolCall("write", { path: "made", content: "" }),
				createToolCall("subagent", { task: "More" }),
				{ text: '{"ok":true}' },
			][results.filter((text) => text.includes("may not")).length];
		const harness = await TestHarness.create({
			child,
			files: FILES,
			settings: { process },
			args: ["--no-session"],
			piSettings: { compaction: { keepRecentTokens: 1 } },
		});
		await harness.runTurn(READ_CALL);
		await harness.runTurn();
		harness.parentReplies.push(
			{ text: `SUMMARY of ${USER_PROMPT_MARKER}` },
			{ text: `SUMMARY of ${USER_PROMPT_MARKER}` },
		);
		await harness.pi.send("compact");
		harness.parentReplies.length = 0;
		const result = await harness.delegate({ fork: true, agent: "scout", schema: { type: "object", required: ["ok"] } });
		expectSamePrefix(harness);
		expect(harness.childRequests[0].context).toContain("SUMMARY");
		expect([result.data, harness.childRequests.length, harness.home.fileExists("made")]).toEqual([
			{ ok: true },
			3,
			false,
		]);
	},
);

test("a fork of a child has that child's system prompt and tools", async () => {
	const forkOnce = ({ context, turn }) =>
		turn > 0 || context.includes("You are now a subagent")
			? FINAL_REPLY
			: createToolCall("subagent", { task: "Split", fork: true });
	const harness = await TestHarness.create({
		settings: { maxDepth: 2 },
		files: { "AGENTS.md": "PROJECT-RULE" },
		child: forkOnce,
	});
	await harness.delegate({ systemPrompt: "PERSONA" });
	const [child, fork] = harness.childRequests;
	expect([fork.system, serializeCachedContent(fork.body.tools)]).toEqual([
		child.system,
		serializeCachedContent(child.body.tools),
	]);
});

test("a fork's transcript omits compacted messages, and its request has the parent's prefix", async () => {
	const harness = await TestHarness.create({ files: FILES, piSettings: { compaction: { keepRecentTokens: 1 } } });
	await harness.runTurn(createToolCall("bash", { command: "echo COMPACTED-OUTPUT" }));
	await harness.runTurn(READ_CALL);
	await harness.pi.send("compact");
	const { status, sessionFile } = await harness.delegate({ fork: true });
	expect(status).toBe("completed");
	expectSamePrefix(harness);
	expect(readFileSync(sessionFile, "utf8")).not.toContain("COMPACTED-OUTPUT");
});
