// Bills Anthropic Messages requests by that API's prompt cache rules. docs/benchmarks.md states them.
import { hash } from "node:crypto";
import { setTimeout as delay } from "node:timers/promises";
import { createProviderConfig, MODEL_IDS } from "../../test/support/temp-home.mjs";

/** Dollars per million tokens. */
const PRICES = { input: 3, output: 15, cacheRead: 0.3, cacheWrite: 3.75 };
const CACHE_TTL_SECONDS = 30;
const RESPONSE_DELAY_MS = 300;
const MIN_ENTRY_TOKENS = 1024;
const LOOKBACK_BLOCKS = 20;

const estimateTokens = (text) => Math.ceil(text.length / 4);
const listBlocks = (content = []) => (Array.isArray(content) ? content : [{ type: "text", text: content }]);

export class BillingSimulator {
	#dollars = 0;
	#lastUsedAt = new Map();

	get cents() {
		return this.#dollars * 100;
	}

	createProviderConfig(url) {
		const model = {
			id: MODEL_IDS[0],
			cost: PRICES,
			contextWindow: 1_000_000,
			promptCache: { short: CACHE_TTL_SECONDS },
		};
		return { ...createProviderConfig(url, "anthropic-messages"), models: [model] };
	}

	/** A cache refresh repeats a request, so it must not advance the script. */
	respond(request, responder) {
		return this.#billRequest(request.body, request.body.max_tokens === 1 ? { text: "." } : responder.respond(request));
	}

	/** Bills `body` and `reply`, and resolves to the reply with its usage when the response begins. */
	async #billRequest(body, reply) {
		const { promptTokens, readTokens, entries } = this.#lookUpPrompt(body);
		const writeTokens = (entries.at(-1)?.tokenCount ?? 0) - readTokens;
		const input = promptTokens - readTokens - writeTokens;
		const output = Math.min(body.max_tokens, estimateTokens(JSON.stringify(reply)));
		const cacheDollars = readTokens * PRICES.cacheRead + writeTokens * PRICES.cacheWrite;
		this.#dollars += (input * PRICES.input + output * PRICES.output + cacheDollars) / 1e6;
		await delay(RESPONSE_DELAY_MS);
		for (const { key } of entries) this.#lastUsedAt.set(key, Date.now());
		const cacheUsage = { cache_read_input_tokens: readTokens, cache_creation_input_tokens: writeTokens };
		return { ...reply, usage: { input_tokens: input, output_tokens: output, ...cacheUsage } };
	}

	#lookUpPrompt({ model, tools, system, messages }) {
		const blocks = [tools, system, ...messages.map(({ content }) => content)].flatMap((part) => listBlocks(part));
		const entries = [];
		let [key, promptTokens, readTokens] = [model, 0, 0];
		let lastHit;
		for (const [index, { cache_control, ...content }] of blocks.entries()) {
			const text = JSON.stringify(content);
			key = hash("sha1", key + text);
			promptTokens += estimateTokens(text);
			if (Date.now() - this.#lastUsedAt.get(key) < CACHE_TTL_SECONDS * 1000) lastHit = { index, key, promptTokens };
			if (!cache_control || promptTokens < MIN_ENTRY_TOKENS) continue;
			entries.push({ key, tokenCount: promptTokens });
			if (!lastHit || index - lastHit.index >= LOOKBACK_BLOCKS) continue;
			readTokens = lastHit.promptTokens;
			this.#lastUsedAt.set(lastHit.key, Date.now());
		}
		return { promptTokens, readTokens, entries };
	}
}
