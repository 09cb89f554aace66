import { type Static, Type } from "typebox";

const [text, number] = [Type.String(), Type.Number()];
const optionalText = Type.Optional(text);
const texts = Type.Immutable(Type.Array(text));
const files = Type.Immutable(Type.Array(Type.Object({ path: text, status: text, added: number, removed: number })));

/** The result object that scripts, `details` and cards receive. These names are public. */
export const RESULT_SCHEMA = Type.Object({
	id: text,
	agent: text,
	status: Type.Enum(["queued", "running", "completed", "needs_input", "failed", "stopped", "paused", "interrupted"], {
		type: "string",
	}),
	text,
	data: Type.Optional(Type.Unknown()),
	...{ model: text, thinking: text, sessionId: text, sessionFile: text },
	...{ requestedModel: optionalText, requestedThinking: optionalText },
	...{ outputFile: optionalText, errorMessage: optionalText },
	...{ cost: number, turns: number, toolCalls: number, durationMs: number },
	tokens: Type.Object({ input: number, output: number, cacheRead: number, cacheWrite: number, total: number }),
	changes: Type.Optional(
		Type.Object({ files, branch: optionalText, ignored: Type.Optional(texts), overlapped: Type.Optional(texts) }),
	),
	verification: Type.Optional(Type.Object({ command: text, exitCode: Type.Optional(number), attempts: number })),
	triage: Type.Optional(Type.Object({ label: text, probability: number })),
	notes: texts,
});

export type RunResult = Static<typeof RESULT_SCHEMA>;
