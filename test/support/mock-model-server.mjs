// A mock model server on loopback. It implements three chat APIs and the classifier API, so Pi needs no API key.
import { createServer } from "node:http";
import { text as readAll } from "node:stream/consumers";
import { setTimeout as delay } from "node:timers/promises";

const REPLY_TOKENS = { input: 500, output: 50 };
/** Prices in dollars per million tokens. `REPLY_PRICE` is the resulting cost of one reply. */
export const PRICES = { input: 1, output: 10, cacheRead: 0, cacheWrite: 0 };
export const REPLY_PRICE = 0.001;

const flattenContent = (content) =>
	Array.isArray(content) ? content.map((part) => part.text ?? flattenContent(part.content)).join("") : (content ?? "");

function parseRequest(path, body) {
	const messages = body.messages ?? body.input ?? [];
	const toolNames = (body.tools ?? []).map((tool) => tool.name ?? tool.function.name);
	const getMessageTexts = (...roles) =>
		messages.filter(({ role }) => roles.includes(role)).map(({ content }) => flattenContent(content));
	return {
		path,
		body,
		receivedAt: performance.now(),
		model: body.model,
		system: [flattenContent(body.system), ...getMessageTexts("system", "developer")].join("\n").trim(),
		prompts: getMessageTexts("user"),
		results: getMessageTexts("tool"),
		context: getMessageTexts("user", "tool").join("\n"),
		turn: getMessageTexts("assistant").length,
		tools: toolNames.filter((name) => name !== "ask_parent"),
		canAsk: toolNames.includes("ask_parent"),
	};
}

let idCounter = 0;
const buildToolCalls = (reply) =>
	(reply.calls ?? []).map(([name, input]) => ({ id: `call_${++idCounter}`, name, json: JSON.stringify(input) }));

function* streamChatCompletions(reply, chunks) {
	const createChunk = (delta, finishReason) => ({ choices: [{ index: 0, delta, finish_reason: finishReason }] });
	for (const content of chunks) yield createChunk({ content });
	if (reply.drop) return;
	const tool_calls = buildToolCalls(reply).map(({ id, name, json }, index) => ({
		index,
		id,
		type: "function",
		function: { name, arguments: json },
	}));
	if (tool_calls.length > 0) yield createChunk({ tool_calls });
	const usage = { prompt_tokens: reply.inputTokens ?? REPLY_TOKENS.input, completion_tokens: REPLY_TOKENS.output };
	yield { ...createChunk({}, reply.finish ?? (reply.calls ? "tool_calls" : "stop")), usage };
}

function* streamAnthropicMessages(reply) {
	yield {
		type: "message_start",
		message: { id: "m", usage: { input_tokens: REPLY_TOKENS.input, output_tokens: 0, ...reply.usage } },
	};
	const blocks = buildToolCalls(reply).map(({ id, name, json }) => [
		{ type: "tool_use", id, name, input: {} },
		{ type: "input_json_delta", partial_json: json },
	]);
	if (reply.text || !reply.calls)
		blocks.unshift([
			{ type: "text", text: "" },
			{ type: "text_delta", text: reply.text },
		]);
	for (const [index, [content_block, delta]] of blocks.entries()) {
		yield { type: "content_block_start", index, content_block };
		yield { type: "content_block_delta", index, delta };
		yield { type: "content_block_stop", index };
	}
	yield {
		type: "message_delta",
		delta: { stop_reason: reply.calls ? "tool_use" : "end_turn" },
		usage: { output_tokens: reply.usage?.output_tokens ?? REPLY_TOKENS.output },
	};
	yield { type: "message_stop" };
}

function* streamOpenAiResponses(reply) {
	const items = reply.calls
		? buildToolCalls(reply).map(({ id, name, json }) => ({
				type: "function_call",
				id: `fc_${id}`,
				call_id: id,
				name,
				arguments: json,
			}))
		: [
				{
					type: "message",
					id: `msg_${++idCounter}`,
					role: "assistant",
					content: [{ type: "output_text", text: reply.text }],
				},
			];
	for (const [output_index, item] of items.entries()) {
		yield { type: "response.output_item.added", output_index, item };
		yield { type: "response.output_item.done", output_index, item };
	}
	const usage = {
		input_tokens: REPLY_TOKENS.input,
		output_tokens: REPLY_TOKENS.output,
		total_tokens: REPLY_TOKENS.input + REPLY_TOKENS.output,
	};
	yield { type: "response.completed", response: { id: "r", status: "completed", output: items, usage } };
}

/**
 * `responder(request)` returns `{ text, calls, chunkCount, pauseMs, finish, usage }` for a streamed reply, `{ http, error, headers }`
 * for an HTTP error, `{ json }` for a JSON body, `{ silent }` for a stream that stalls, or `{ drop }` for a connection
 * that closes after the text. `delayMs` delays any of them.
 */
export async function startMockModelServer(responder) {
	const modelServer = { replyCount: 0 };
	const server = createServer(async (incoming, response) => {
		const rawBody = await readAll(incoming).catch(() => "");
		if (rawBody === "") return response.end();
		const request = {
			...parseRequest(incoming.url, JSON.parse(rawBody)),
			headers: incoming.headers,
			authorization: incoming.headers.authorization,
		};
		const reply = await responder(request);
		if (reply.delayMs) await delay(reply.delayMs);
		if (reply.http || reply.json) {
			response.writeHead(reply.http ?? 200, { "content-type": "application/json", ...reply.headers });
			return response.end(JSON.stringify(reply.json ?? { error: { message: reply.error } }));
		}
		response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
		const fullText = reply.text ?? "";
		const chunkLength = Math.ceil(fullText.length / (reply.chunkCount ?? 1));
		const chunks = Array.from({ length: chunkLength && Math.ceil(fullText.length / chunkLength) }, (_, index) =>
			fullText.substr(index * chunkLength, chunkLength),
		);
		const streamEvents = /messages/.test(request.path)
			? streamAnthropicMessages
			: /responses/.test(request.path)
				? streamOpenAiResponses
				: streamChatCompletions;
		for (const event of streamEvents({ ...reply, drop: reply.drop || reply.silent }, chunks)) {
			if (response.destroyed) return;
			response.write(`${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`);
			if (reply.pauseMs) await delay(reply.pauseMs);
		}
		if (reply.silent) return;
		if (reply.drop) return delay(50).then(() => response.destroy());
		modelServer.replyCount++;
		request.answeredAt = performance.now();
		response.end();
	});
	await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
	const close = () => server.close().closeAllConnections();
	return Object.assign(modelServer, { url: `http://127.0.0.1:${server.address().port}`, close });
}
