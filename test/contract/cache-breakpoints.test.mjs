// Builds each payload with Pi's own adapter, and stops before it is sent.
import { streamSimple } from "@earendil-works/pi-ai/compat";
import { describe, expect, test } from "vitest";
import { addPrefixBreakpoint, getCachePrefix } from "../../src/providers/cache-prefix.ts";

const SHARED_TEXT = "Rule. ".repeat(1000).trim();
const BREAKPOINT_PATTERN = /"cache_control"|"cachePoint"/g;
const createContext = (cwd, text = SHARED_TEXT) => ({
	systemPrompt: `${text}\n\n<cwd>\n${cwd}\n</cwd>`,
	tools: [{ name: "read", description: "Reads.", parameters: { type: "object", properties: {} } }],
	messages: [{ role: "user", content: "Task", timestamp: 0 }],
});
const createModel = (api, overrides) => ({
	...{ api, id: "claude-sonnet-4-5", name: "Claude Sonnet 4.5", provider: "test", baseUrl: "http://127.0.0.1:1" },
	...{ input: ["text"], contextWindow: 200_000, maxTokens: 1000 },
	cost: { input: 3, output: 15, cacheRead: 0.3, cacheWrite: 3.75 },
	...overrides,
});

async function buildPayload({ api, compat, ...options }, cwd = "/first") {
	let payload;
	const onPayload = (body) => {
		payload = body;
		throw new Error("Captured");
	};
	const streamOptions = { apiKey: "key", onPayload, ...options };
	const { errorMessage } = await streamSimple(createModel(api, { compat }), createContext(cwd), streamOptions).result();
	expect(errorMessage).toContain("Captured");
	return payload;
}

const getSystemBlocks = (payload) => payload.system ?? payload.messages[0].content;
const countBreakpoints = (value) => JSON.stringify(value).match(BREAKPOINT_PATTERN)?.length ?? 0;

describe.each([
	["Anthropic", { api: "anthropic-messages" }],
	["Anthropic with an OAuth token", { api: "anthropic-messages", apiKey: "sk-ant-oat-test" }],
	["Anthropic with long retention", { api: "anthropic-messages", cacheRetention: "long" }],
	["Bedrock", { api: "bedrock-converse-stream" }],
	["chat completions for Claude", { api: "openai-completions", compat: { cacheControlFormat: "anthropic" } }],
])("%s", (_, options) => {
	test("has a breakpoint between the shared text and <cwd>, and at most four", async () => {
		const original = await buildPayload(options);
		const payload = addPrefixBreakpoint(original);
		const blocks = getSystemBlocks(payload);
		const sharedIndex = blocks.findIndex(({ text }) => text === SHARED_TEXT);
		const ownIndex = blocks.findIndex(({ text }) => text?.includes("/first"));
		const joinText = (systemBlocks) => systemBlocks.map(({ text }) => text).join("");
		expect(countBreakpoints(blocks.slice(sharedIndex, ownIndex))).toBe(1);
		expect(countBreakpoints(blocks.slice(ownIndex))).toBe(1);
		expect(countBreakpoints(payload)).toBeLessThanOrEqual(4);
		expect(joinText(blocks)).toBe(joinText(getSystemBlocks(original)));
		expect(payload.messages.at(-1)).toEqual(original.messages.at(-1));
	});

	test("gains no breakpoint when an extension has used the rest", async () => {
		const payload = await buildPayload(options);
		while (countBreakpoints(payload) < 4) payload.messages.push({ content: [{ cache_control: {} }] });
		expect(countBreakpoints(addPrefixBreakpoint(payload))).toBe(4);
	});
});

test.each([
	{ api: "openai-responses" },
	{ api: "openai-completions" },
	{ api: "anthropic-messages", cacheRetention: "none" },
	{ api: "bedrock-converse-stream", cacheRetention: "none" },
])("the payload of %o, which has no breakpoints, is unchanged", async (options) => {
	const payload = await buildPayload(options);
	expect(addPrefixBreakpoint(payload)).toEqual(payload);
});

test("a prefix is keyed by model and shared text, and exists only where it can be cached", () => {
	const model = createModel("anthropic-messages");
	const context = createContext("/first");
	const prefix = getCachePrefix(model, context);
	expect(getCachePrefix(model, createContext("/second"))).toEqual({ key: prefix.key, ttlMs: 300_000 });
	expect(getCachePrefix(model, createContext("/first", `${SHARED_TEXT}!`))).not.toEqual(prefix);
	expect(getCachePrefix({ ...model, id: "other" }, context)).not.toEqual(prefix);
	expect(getCachePrefix(model, createContext("/first", "Short."))).toBeUndefined();
	expect(getCachePrefix(model, context, { cacheRetention: "none" })).toBeUndefined();
	expect(getCachePrefix({ ...model, cost: { cacheWrite: 0 } }, context)).toBeUndefined();
	expect(getCachePrefix(createModel("openai-responses"), context)).toBeUndefined();
});
