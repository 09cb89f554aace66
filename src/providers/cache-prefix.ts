// The part of a request that siblings share: the tools, and the system prompt up to Pi's <cwd> section.
import { hash } from "node:crypto";
import {
	type Api,
	type Context,
	getInitialSystemMessage,
	getPromptCacheTtlMs,
	getSystemMessageText,
	type Model,
	normalizeContext,
	type SimpleStreamOptions,
} from "@earendil-works/pi-ai";
import type { CachePrefix } from "./prefix-gate.ts";

const CWD_SECTION_START = "\n\n<cwd>\n";
/** In seconds, by retention. */
const DEFAULT_LIFETIMES = { short: 300, long: 3600 };
/** About 1,024 tokens. Providers cache no shorter prefix. */
const MIN_PREFIX_LENGTH = 4096;
/** The limit of both Anthropic and Bedrock. */
const MAX_BREAKPOINTS = 4;

/** A content block, tool or message of any API. Anthropic marks a block, and Bedrock follows it with a `cachePoint`. */
interface Block {
	readonly text?: string;
	readonly role?: string;
	readonly content?: unknown;
	readonly cache_control?: unknown;
	readonly cachePoint?: unknown;
}

/** Undefined if the model has no prompt cache, or the prefix is too short for it. */
export function getCachePrefix(
	model: Model<Api>,
	context: Context,
	options: SimpleStreamOptions | undefined,
): CachePrefix | undefined {
	// Pi knows no lifetime for Bedrock and most gateways. OpenAI's Responses API routes each session to its own cache.
	const hasSharedCache = model.cost.cacheWrite > 0 && !model.api.includes("responses");
	const promptCache = model.promptCache ?? (hasSharedCache ? DEFAULT_LIFETIMES : undefined);
	const ttlMs = getPromptCacheTtlMs({ ...model, promptCache }, options);
	const system = ttlMs && getInitialSystemMessage(normalizeContext(context).messages);
	if (!system) return undefined;
	const prefix = JSON.stringify(system.toolsAdded ?? []) + splitSystemText(getSystemMessageText(system))[0];
	return prefix.length < MIN_PREFIX_LENGTH ? undefined : { key: `${model.id} ${hash("sha1", prefix)}`, ttlMs };
}

/** Ends a cache entry before <cwd>. A payload whose system prompt has no breakpoint is returned as it is. */
export function addPrefixBreakpoint(payload: unknown): unknown {
	const { system, messages } = Object(payload) as { system?: unknown; messages?: Block[] };
	const [first] = Array.isArray(messages) ? messages : [];
	if (Array.isArray(system)) return { ...Object(payload), system: splitSystemBlocks(system, payload) };
	if (!Array.isArray(first?.content) || (first.role !== "system" && first.role !== "developer")) return payload;
	const content = splitSystemBlocks(first.content, payload);
	return { ...Object(payload), messages: messages?.with(0, { ...first, content }) };
}

function splitSystemText(text: string): [shared: string, own: string] {
	const index = text.lastIndexOf(CWD_SECTION_START);
	return index > 0 ? [text.slice(0, index), text.slice(index)] : [text, ""];
}

function splitSystemBlocks(blocks: readonly Block[], payload: unknown): readonly Block[] {
	const index = blocks.findLastIndex(({ text }) => text?.includes(CWD_SECTION_START));
	const [block, next] = [blocks[index], blocks[index + 1]];
	if (!block?.text || !(block.cache_control || next?.cachePoint)) return blocks;
	const [sharedText, ownText] = splitSystemText(block.text);
	if (!ownText) return blocks;
	const removeBreakpoint = ({ cache_control: _, ...rest }: Block): Block => rest;
	// With an OAuth token, Pi spends the fourth breakpoint on one sentence before the system prompt.
	const isFull = countBreakpoints(payload) >= MAX_BREAKPOINTS;
	const spareIndex = isFull ? blocks.slice(0, index).findIndex((other) => other.cache_control) : -1;
	const head = blocks.slice(0, index).map((other, i) => (i === spareIndex ? removeBreakpoint(other) : other));
	const cachePoints = next?.cachePoint ? [next] : [];
	const own = { ...block, text: ownText };
	// The old breakpoint stays if there is room, because siblings in one directory share the whole system prompt.
	const tail = isFull && spareIndex < 0 ? [removeBreakpoint(own)] : [own, ...cachePoints];
	return [
		...head,
		{ ...block, text: sharedText },
		...cachePoints,
		...tail,
		...blocks.slice(index + 1 + cachePoints.length),
	];
}

function countBreakpoints(value: unknown): number {
	if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) return 0;
	const { cache_control, cachePoint } = value as Block;
	const ownCount = cache_control || cachePoint ? 1 : 0;
	return Object.values(value).reduce((count: number, child) => count + countBreakpoints(child), ownCount);
}
