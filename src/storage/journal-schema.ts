// The stored form of the journal, version 1. Every string in this file is part of that format and must not change.
import type { Changes, FileChange, Worktree } from "../runs/changes.ts";
import type { Budget, MachineLimit, ModelChoice, Plan, RolePrompt, ToolAccess } from "../runs/plan.ts";
import type { CacheRefreshes, Progress, RunDescriptor, TerminationCause, TokenCounts } from "../runs/run.ts";
import type { Verification } from "../runs/verification.ts";

/** Maps each in-memory field to its stored name. Renaming a field of `T` fails the type check until it is mapped. */
type Schema<T> = { readonly [Field in keyof T]-?: FieldSchema };
/** A stored name, with the schema of the value if that is an object or an array of objects. */
type FieldSchema = string | readonly [storedName: string, schema: Readonly<Record<string, FieldSchema>>];

/** Fields whose in-memory name equals their stored name. */
function mapSameNames<const Name extends string>(...names: Name[]): Record<Name, string> {
	return Object.fromEntries(names.map((name): string[] => [name, name]));
}

const MODEL: Schema<ModelChoice> = mapSameNames("provider", "id", "thinking");
const BUDGET: Schema<Budget> = mapSameNames("maxTurns", "timeoutMs", "maxCost", "stallMs");
const ROLE_PROMPT: Schema<RolePrompt> = mapSameNames("text", "mode", "contextFiles", "skills");
const MACHINE_LIMIT: Schema<MachineLimit> = mapSameNames("name", "maxConcurrent");
const TOKENS: Schema<TokenCounts> = mapSameNames("input", "output", "cacheRead", "cacheWrite", "total");
const FILE: Schema<FileChange> = mapSameNames("path", "status", "added", "removed");
const CHANGES: Schema<Changes> = { ...mapSameNames("branch", "ignored", "overlapped"), files: ["files", FILE] };
const VERIFICATION: Schema<Verification> = mapSameNames("command", "exitCode", "attempts");
const TRIAGE: Schema<NonNullable<Progress["triage"]>> = mapSameNames("label", "probability");
const CACHE_REFRESHES: Schema<CacheRefreshes> = mapSameNames("count", "cost");
const CAUSE: Schema<TerminationCause> = {
	...mapSameNames("status", "reason", "byUser", "handOff"),
	isStartupFailure: "refused",
};
const WORKTREE: Schema<Worktree> = {
	...mapSameNames("repository", "commonDir", "path", "cwd", "branch", "base", "tip", "conflict", "state"),
	...mapSameNames("updateTask"),
};
const ACCESS: Schema<ToolAccess> = {
	...mapSameNames("tools", "shell", "network", "allowedPatterns", "canAsk"),
	deferredTools: "indirect",
	deniedTools: "allBut",
};
const PLAN: Schema<Plan> = {
	...mapSameNames("agent", "name", "color", "task", "cwd", "depth", "requestedModel", "requestedThinking"),
	...mapSameNames("background", "worktree", "process", "fork", "schema", "notes", "base"),
	model: ["model", MODEL],
	preferredModel: ["firstChoice", MODEL],
	fallbacks: ["fallbacks", MODEL],
	verify: "verify",
	machine: "machine",
	machineLimits: ["machineLimits", MACHINE_LIMIT],
	detach: "detach",
	escalationModels: ["escalationModels", MODEL],
	access: ["access", ACCESS],
	rolePrompt: ["persona", ROLE_PROMPT],
	budget: ["budget", BUDGET],
};
const DESCRIPTOR: Schema<RunDescriptor> = {
	...mapSameNames("key", "id", "parent", "origin", "sessionId", "sessionFile"),
	toolCallId: "call",
	isSilent: "silent",
	workspaceRoot: "tree",
	plan: ["plan", PLAN],
};
const PROGRESS: Schema<Progress> = {
	...mapSameNames("background", "model", "thinking", "turns", "toolCalls", "cost", "descendantsCost"),
	...mapSameNames("startedAt", "endedAt", "contextPercent", "recentTools", "notes", "outputFile", "rateLimitWaitMs"),
	cacheRefreshes: ["cacheRefreshes", CACHE_REFRESHES],
	machine: "machine",
	lastAssistantText: "said",
	pendingSteers: "inbox",
	structuredOutput: "data",
	isReviewDismissed: "kept",
	isDetached: "detached",
	fallback: ["fallback", MODEL],
	tokens: ["tokens", TOKENS],
	changes: ["changes", CHANGES],
	worktree: ["worktree", WORKTREE],
	triage: ["triage", TRIAGE],
	verification: ["verification", VERIFICATION],
};
const EVENT: Record<string, FieldSchema> = {
	...mapSameNames("event", "call"),
	run: ["run", DESCRIPTOR],
	progress: ["progress", PROGRESS],
	cause: ["cause", CAUSE],
};

/** A journal event, in the in-memory types. docs/journal.md describes the stored form. */
export type JournalEvent =
	| { event: "started"; run: RunDescriptor; progress: Partial<Progress> }
	| { event: "updated"; progress: Partial<Progress> }
	| { event: "ended"; cause: TerminationCause; progress: Progress }
	| { event: "handed"; call: string };

/** Copies the fields that `schema` names, from in-memory to stored names or the reverse. Other fields are dropped. */
function translate(source: object, schema: Record<string, FieldSchema>, direction: "encode" | "decode"): object {
	if (Array.isArray(source)) return source.map((item) => translate(item, schema, direction));
	const target: Record<string, unknown> = {};
	for (const [field, fieldSchema] of Object.entries(schema)) {
		const [storedName, valueSchema] = typeof fieldSchema === "string" ? [fieldSchema] : fieldSchema;
		const [from, to] = direction === "encode" ? [field, storedName] : [storedName, field];
		const value = Reflect.get(source, from);
		if (value !== undefined) target[to] = valueSchema ? translate(value, valueSchema, direction) : value;
	}
	return target;
}

/** The stored paths that each event must have. Readers skip a record that lacks one, or has another event. */
const REQUIRED_PATHS = new Map(
	Object.entries({
		started: ["run.key", "run.id", "run.sessionId", "run.sessionFile", "run.plan.model", "run.plan.access"],
		updated: ["progress"],
		ended: ["cause.status", "progress.tokens"],
		handed: ["call"],
	}).map(([event, paths]) => [event, paths.map((path) => path.split("."))]),
);

export function hasRequiredFields(record: { readonly event: string }): boolean {
	const hasPath = (path: string[]) => path.reduce<unknown>((value, name) => Object(value)[name], record) != null;
	return REQUIRED_PATHS.get(record.event)?.every(hasPath) ?? false;
}

export function encodeJournalEvent(event: JournalEvent): object {
	return translate(event, EVENT, "encode");
}

export function decodeJournalEvent(record: object): JournalEvent {
	return translate(record, EVENT, "decode") as JournalEvent;
}
