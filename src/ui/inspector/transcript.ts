import type { AssistantMessage, ToolCall, ToolResultMessage } from "@earendil-works/pi-ai";
import {
	AssistantMessageComponent,
	createBashToolDefinition,
	createEditToolDefinition,
	createFindToolDefinition,
	createGrepToolDefinition,
	createLsToolDefinition,
	createReadToolDefinition,
	createWriteToolDefinition,
	getMarkdownTheme,
	type SessionEntry,
	ToolExecutionComponent,
	type ToolRenderers,
	UserMessageComponent,
} from "@earendil-works/pi-coding-agent";
import { type Component, Markdown } from "@earendil-works/pi-tui";
import { extractText, stripControlCharacters } from "../../lib/strings.ts";
import type { ScreenContext } from "./screen.ts";

const MAX_SHOWN_CHARACTERS = 20_000;
const MAX_PARTIAL_CHARACTERS = 4000;

const TOOL_RENDERERS = new Map<string, (cwd: string) => ToolRenderers>([
	["bash", createBashToolDefinition],
	["edit", createEditToolDefinition],
	["find", createFindToolDefinition],
	["grep", createGrepToolDefinition],
	["ls", createLsToolDefinition],
	["read", createReadToolDefinition],
	["write", createWriteToolDefinition],
] as [string, (cwd: string) => ToolRenderers][]);

type Content = { user: string } | { assistant: AssistantMessage } | { call: ToolCall; result?: ToolResultMessage };
type Item = Content & { cache?: { key: string; lines: readonly string[] } };

/** Deep-copies `value`, with every string truncated and stripped of control characters. */
function sanitizeStrings<T>(value: T): T {
	const sanitizeText = (text: string) =>
		stripControlCharacters(text.length > MAX_SHOWN_CHARACTERS ? `${text.slice(0, MAX_SHOWN_CHARACTERS)}\n…` : text);
	return JSON.parse(JSON.stringify(value, (_, inner) => (typeof inner === "string" ? sanitizeText(inner) : inner)));
}

/** A child's transcript, rendered by Pi's components. Only the visible items are rendered. */
export class TranscriptView {
	readonly file: string;
	readonly #context: ScreenContext;
	readonly #cwd: string;
	readonly #items: Item[] = [];
	readonly #calls = new Map<string, Item & { call: ToolCall }>();
	#readOffset = 0;
	/** The first visible line. When undefined, the view follows the end of the transcript. */
	#top: { item: number; line: number } | undefined;
	#pendingPageCount = 0;

	constructor(context: ScreenContext, file: string, cwd: string) {
		this.#cwd = cwd;
		this.#context = context;
		this.file = file;
	}

	scrollPages(delta: number): void {
		this.#pendingPageCount += delta;
	}

	scrollToEnd(): void {
		this.#top = undefined;
	}

	render(streamingText: string, width: number, height: number, expanded: boolean): string[] {
		const { entries, end } = this.#context.service.readTranscript(this.file, this.#readOffset);
		this.#readOffset = end;
		for (const entry of entries) this.#addEntry(entry);
		const partialText = stripControlCharacters(streamingText.slice(-MAX_PARTIAL_CHARACTERS));
		const partialLines = partialText ? ["", ...new Markdown(partialText, 1, 0, getMarkdownTheme()).render(width)] : [];
		const lastIndex = this.#items.length;
		const getItemLines = (index: number) =>
			index === lastIndex ? partialLines : this.#renderItem(this.#items[index], width, expanded);
		const movePosition = (from: { item: number; line: number }, delta: number) => {
			let { item } = from;
			let line = from.line + delta;
			while (line < 0 && item > 0) line += getItemLines(--item).length;
			while (item < lastIndex && line >= getItemLines(item).length) line -= getItemLines(item++).length;
			return { item, line: Math.max(line, 0) };
		};
		const bottom = movePosition({ item: lastIndex, line: partialLines.length }, -height);
		const top = movePosition(this.#top ?? bottom, this.#pendingPageCount * Math.max(height - 1, 1));
		const isAtEnd = top.item > bottom.item || (top.item === bottom.item && top.line >= bottom.line);
		this.#top = isAtEnd ? undefined : top;
		this.#pendingPageCount = 0;
		const start = this.#top ?? bottom;
		const lines = getItemLines(start.item).slice(start.line);
		for (let item = start.item + 1; item <= lastIndex && lines.length < height; item++)
			lines.push(...getItemLines(item).slice(0, height));
		return lines.slice(0, height);
	}

	#addEntry(entry: SessionEntry): void {
		if (entry.type === "custom_message" && entry.display) this.#items.push({ user: extractText(entry) });
		if (entry.type !== "message") return;
		const { message } = entry;
		if (message.role === "user") this.#items.push({ user: extractText(message) });
		else if (message.role === "toolResult") {
			Object.assign(this.#calls.get(message.toolCallId) ?? {}, { result: message, cache: undefined });
		} else if (message.role === "assistant") {
			this.#items.push({ assistant: message });
			for (const call of message.content.filter((part) => part.type === "toolCall")) {
				const item = { call };
				this.#calls.set(call.id, item);
				this.#items.push(item);
			}
		}
	}

	#renderItem(item: Item | undefined, width: number, expanded: boolean): readonly string[] {
		if (!item) return [];
		const key = `${width} ${expanded}`;
		if (item.cache?.key !== key) {
			const lines = this.#createComponent(sanitizeStrings({ ...item, cache: undefined }), expanded).render(width);
			item.cache = { key, lines: "user" in item ? ["", ...lines] : lines };
		}
		return item.cache.lines;
	}

	#createComponent(content: Content, expanded: boolean): Component {
		if ("user" in content) return new UserMessageComponent(content.user);
		if ("assistant" in content) return new AssistantMessageComponent(content.assistant, !expanded);
		const { call, result } = content;
		const cwd = this.#cwd;
		const { name, id, arguments: args } = call;
		const renderers = TOOL_RENDERERS.get(name)?.(cwd);
		const tool = new ToolExecutionComponent(name, id, args, { showImages: false }, renderers, this.#context.tui, cwd);
		if (result) tool.updateResult(result);
		tool.setExpanded(expanded);
		return tool;
	}
}
