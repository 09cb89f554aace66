import { globToRegExp } from "../lib/strings.ts";
import { formatModelName, THINKING_LEVELS, type Thinking } from "../runs/plan.ts";
import type { ChatModel, ParentInfo } from "./request.ts";

export interface ModelSpec {
	readonly name: string;
	readonly thinking?: Thinking;
	/** The available models that match `name`, best first. */
	readonly matches: readonly ChatModel[];
}

/** The vendors whose model ids start with more than one word. For any other, that first word stands for the vendor. */
const VENDORS = Object.entries({
	anthropic: /claude|\b(sonnet|opus|haiku)/,
	deepseek: /deepseek/,
	openai: /gpt|codex|^o\d|^chat-latest/,
	google: /gemini|gemma|^deep-research/,
	nvidia: /nemotron/,
	meta: /llama|^muse/,
	mistral: /[sx]tral/,
	xai: /grok/,
	alibaba: /qwen|qwq/,
	moonshot: /kimi|moonshot|^k\d/,
	zhipu: /glm/,
	amazon: /^(amazon|nova|titan|ergo)\b/,
	cohere: /^(command|c4ai)\b/,
	microsoft: /^(mai|phi)(?![a-z])/,
	inclusion: /^[lr]ing/,
	sakana: /^(sakana|fugu|namazu)\b/,
});
/** The start of a Bedrock id, as in `eu.anthropic.claude-opus-5`, also at the end of an ARN. */
const BEDROCK_PREFIX = /(?:^|\/)(?:(?<region>[a-z-]+)\.)?[a-z]+\.(?=[a-z])/;

export function inferVendor(id: string): string {
	const name = id
		.slice(id.lastIndexOf("/") + 1)
		.toLowerCase()
		.replace(BEDROCK_PREFIX, "");
	const findVendor = (text: string) => VENDORS.find(([, pattern]) => pattern.test(text))?.[0];
	// The whole id also has the owner, as in `mistralai/nemochonk`.
	return findVendor(name) ?? findVendor(id.toLowerCase()) ?? /[a-z]+/.exec(name)?.[0] ?? name;
}

function getRegion(id: string): string | undefined {
	return BEDROCK_PREFIX.exec(id)?.groups?.region ?? /^arn:aws:bedrock:(us|eu)-/.exec(id)?.[1];
}

/** Whether `model` runs in another of Bedrock's regions than `inherited`. An id with no region is a region of its own. */
function leavesRegion(model: ChatModel, inherited: ChatModel | undefined): boolean {
	if (model.provider !== inherited?.provider) return false;
	const region = getRegion(inherited.id);
	return getRegion(model.id) !== region && (region !== undefined || model.api === "bedrock-converse-stream");
}

export function parseThinkingLevel(word: string): Thinking | undefined {
	return THINKING_LEVELS.find((level) => level === word.toLowerCase());
}

export function resolveModelSpec(text: string, parent: ParentInfo): ModelSpec {
	// A model id may contain colons, so match the whole text before parsing a `:thinking` suffix.
	const fullMatches = findModels(text, parent);
	const colon = text.lastIndexOf(":");
	const thinking = fullMatches.length === 0 && colon > 0 ? parseThinkingLevel(text.slice(colon + 1)) : undefined;
	if (!thinking) return { name: text, matches: fullMatches };
	const name = text.slice(0, colon);
	return { name, thinking, matches: findModels(name, parent) };
}

function findModels(text: string, { model: inherited, available }: ParentInfo): ChatModel[] {
	const name = text.toLowerCase();
	if (name === "inherit") return inherited ? [inherited] : [];
	const listByProvider = (provider: string | undefined) =>
		available.filter((model) => model.provider.toLowerCase() === provider);
	const slash = name.indexOf("/");
	const match = (id: string, provider: string | undefined) => matchIds(id, listByProvider(provider), inherited);
	const qualifiedMatches = slash > 0 ? match(name.slice(slash + 1), name.slice(0, slash)) : [];
	return qualifiedMatches.length > 0 ? qualifiedMatches : match(name, inherited?.provider.toLowerCase());
}

/** Only an exact id or a `*` pattern matches outside the region of `inherited`, and a pattern prefers that region. */
function matchIds(name: string, models: ChatModel[], inherited: ChatModel | undefined): ChatModel[] {
	const exact = models.filter((model) => model.id.toLowerCase() === name);
	if (exact.length > 0) return exact;
	const glob = name.includes("*") ? globToRegExp(name) : undefined;
	const slug = slugifyModelName(name);
	const isSameName = (id: string) => [id, stripDate(id)].some((variant) => slugifyModelName(variant) === slug);
	const isMatch = (id: string) => glob?.test(id) ?? (isSameName(id) || isOfFamily(id, slug));
	const matches = models.filter((model) => isMatch(model.id.toLowerCase())).sort(compareNewestFirst);
	const { local = [], foreign = [] } = Object.groupBy(matches, (model) =>
		leavesRegion(model, inherited) ? "foreign" : "local",
	);
	return glob ? [...local, ...foreign] : local;
}

/** Maps a display name such as `claude sonnet 4.5 (copilot)`, or `sonnet[1m]`, to the spelling of an id. */
function slugifyModelName(name: string): string {
	return name.replace(/\s*[([].*[)\]]$/, "").replace(/[\s.]+/g, "-");
}

function isOfFamily(id: string, word: string): boolean {
	return id.split(/[^a-z]+/).includes(word) && word !== "";
}

function stripDate(id: string): string {
	return id.replace(/[-@]\d{4}-?\d\d-?\d\d/, "");
}

/** Returns `major.minor`, ignoring dates, parameter counts (`70b`) and revisions (`-v2`). */
function parseVersion(id: string): string {
	const name = stripDate(id).replace(/\d+b\b|-v\d.*/g, "");
	return (name.match(/\d+/g) ?? []).slice(0, 2).join(".");
}

function compareNewestFirst(a: ChatModel, b: ChatModel): number {
	const byVersion = parseVersion(b.id).localeCompare(parseVersion(a.id), "en", { numeric: true });
	return byVersion || a.id.length - b.id.length || b.id.localeCompare(a.id);
}

export function isSameModel(a: ChatModel, b: ChatModel): boolean {
	return formatModelName(a) === formatModelName(b);
}
