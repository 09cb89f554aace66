import { Ajv, type ValidateFunction } from "ajv";
import { Ajv2019 } from "ajv/dist/2019.js";
import { Ajv2020 } from "ajv/dist/2020.js";
import draft4 from "ajv-draft-04";
import { getErrorMessage } from "../lib/errors.ts";
import { SubagentError } from "../runs/errors.ts";
import { type AnswerTool, buildAnswerTool, type DeclaredSchema, type Schema } from "./answer-tool.ts";

/** A pattern such as `\w\-\w` is valid only without the `u` flag. */
function compilePattern(pattern: string, flags: string): RegExp {
	try {
		return new RegExp(pattern, flags);
	} catch {
		return new RegExp(pattern);
	}
}

const regExp = Object.assign(compilePattern, { code: "compilePattern" });
const OPTIONS = { strict: false, allErrors: true, logger: false, code: { regExp } } as const;
/** A schema is read as the first of these that accepts it, starting with the one that its `$schema` names. */
const DRAFTS = (
	[
		[/2020/, Ajv2020],
		[/2019/, Ajv2019],
		[/draft-0[67]/, Ajv],
		[/draft-04/, draft4.default],
	] as const
).map(([uriPattern, Validator]) => ({ uriPattern, Validator, checker: new Validator(OPTIONS) }));

/** Validates an answer against the run's schema. Both methods return the value or throw the validation error. */
export interface AnswerSchema {
	fromCall(input: unknown): unknown;
	fromText(text: string): unknown;
	readonly instruction: string;
	/** Absent when the answer must come as text. */
	readonly tool?: AnswerTool;
}

/** Throws when `text` is not a JSON Schema. `toolName` is undefined where no tool may be added. */
export function compileAnswerSchema(text: string, toolName: string | undefined): AnswerSchema {
	const { schema, validate } = parseSchema(text);
	const assertValid = (value: unknown) => {
		if (validate(value)) return value;
		const errors = validate.errors
			?.slice(0, 10)
			.map((error) => `answer${error.instancePath} ${formatValidationError(error)}`);
		throw new SubagentError("INVALID_ARGUMENT", `The answer does not match the schema: ${errors?.join(", ")}.`);
	};
	const tool = buildAnswerTool(schema);
	const requirement = `valid against this schema: ${JSON.stringify(schema)}`;
	const callInstruction = `Give your final answer by calling the \`${toolName}\` tool`;
	return {
		tool: toolName === undefined ? undefined : tool,
		instruction: toolName
			? `${callInstruction}${tool.isExact ? "." : `. The answer${tool.isWrapped ? ", its `value`," : ""} must be ${requirement}`}`
			: `Give your final answer as JSON alone, ${requirement}`,
		fromCall(input) {
			const value = tool.isWrapped && "value" in Object(input) ? (input as Schema).value : input;
			return validate(value) ? value : assertValid(omitOptionalNulls(value, tool.answerSchema));
		},
		fromText: (answer) => assertValid(parseAnswer(answer)),
	};
}

/** Constrained sampling makes every property required, so the model gives `null` for one that it leaves out. */
function omitOptionalNulls(
	value: unknown,
	{ properties = {}, required = [], items = {} }: DeclaredSchema = {},
): unknown {
	if (Array.isArray(value)) return value.map((item) => omitOptionalNulls(item, items));
	if (typeof value !== "object" || value === null) return value;
	const entries = Object.entries(value).filter(([name, member]) => member !== null || required.includes(name));
	return Object.fromEntries(entries.map(([name, member]) => [name, omitOptionalNulls(member, properties[name])]));
}

function formatValidationError({ message, params }: { message?: string; params: Schema }): string {
	const detail = params.additionalProperty ?? params.allowedValues;
	return detail === undefined ? `${message}` : `${message} (${JSON.stringify(detail)})`;
}

function parseSchema(text: string): { schema: Schema; validate: ValidateFunction } {
	try {
		const { $schema, $async: _, ...schema } = JSON.parse(text) as Schema;
		const drafts = [...DRAFTS.filter(({ uriPattern }) => uriPattern.test(String($schema))), ...DRAFTS];
		const { Validator } = drafts.find(({ checker }) => checker.validateSchema(schema)) ?? {};
		if (!Validator) throw new Error(drafts[0]?.checker.errorsText(undefined, { dataVar: "schema" }));
		// An instance remembers each `$id` that it has compiled, and another schema may use the same one.
		const ajv = new Validator({ ...OPTIONS, validateSchema: false }).removeKeyword("id");
		if (!Object.keys(schema).some((keyword) => ajv.getKeyword(keyword)))
			throw new Error("it has no `type` or other constraint");
		return { schema, validate: ajv.compile(schema) };
	} catch (error) {
		const example = '{"type":"object","properties":{"ok":{"type":"boolean"}}}';
		const message = `\`schema\` is not a JSON Schema: ${getErrorMessage(error)}. An example: ${example}`;
		throw new SubagentError("INVALID_ARGUMENT", message);
	}
}

function parseAnswer(text: string): unknown {
	try {
		return JSON.parse(text.trim().replace(/^```\w*\n([\s\S]*)```$/, "$1"));
	} catch {
		throw new SubagentError("INVALID_ARGUMENT", "The answer is not JSON.");
	}
}
