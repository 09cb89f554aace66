// Providers accept only a part of JSON Schema in a tool's parameters, and Pi validates each call against them. So the
// declared schema is a relaxation that every valid answer passes, and the caller's own schema is checked afterwards.
import { isRecord } from "../lib/objects.ts";

export type Schema = Record<string, unknown>;

export interface DeclaredSchema extends Schema {
	properties?: Record<string, DeclaredSchema>;
	required?: string[];
	items?: DeclaredSchema;
}

export interface AnswerTool {
	readonly parameters: Schema;
	readonly answerSchema: DeclaredSchema;
	/** The answer is the parameter `value`, because providers accept only a plain object as parameters. */
	readonly isWrapped: boolean;
	/** `answerSchema` has every constraint of the caller's schema. */
	readonly isExact: boolean;
	/** Constrained sampling can express the schema. */
	readonly isStrict: boolean;
}

const COPIED_KEYWORD = /^(type|title|description|enum|const|required|(min|max)(imum|Items|Length)|multipleOf)$/;
/** Strict mode refuses some values of these. */
const NON_STRICT_KEYWORD = /^(format|default|examples)$/;
const IGNORED_KEYWORD = /^(\$id|id|\$anchor|\$comment|\$defs|definitions|\$schema)$/;
/** Inlining references can grow a schema exponentially. */
const MAX_INLINED_REFERENCES = 200;

/** A schema that accepts whatever both `first` and `second` accept. */
function mergeSchemas(first: DeclaredSchema, second: DeclaredSchema): DeclaredSchema {
	const merged = { ...first, ...second };
	if (first.properties) merged.properties = { ...first.properties, ...second.properties };
	if (first.required) merged.required = [...new Set([...first.required, ...(second.required ?? [])])];
	return merged;
}

/** Resolves a JSON pointer within `resource`, the nearest schema that has an `$id`. */
function resolvePointer(reference: string, resource: Schema): unknown {
	const [uri, pointer = ""] = reference.split("#");
	if ((uri && uri !== resource.$id) || /^[^/]/.test(pointer)) return undefined;
	const names = decodeURIComponent(pointer).split("/").slice(1);
	return names.reduce<unknown>(
		(node, name) => Object(node)[name.replaceAll("~1", "/").replaceAll("~0", "~")],
		resource,
	);
}

export function buildAnswerTool(root: Schema): AnswerTool {
	let isExact = true;
	let allowsStrictMode = true;
	let referenceCount = 0;

	const relaxSchema = (node: unknown, outerResource: Schema, ancestors: readonly unknown[]): DeclaredSchema => {
		if (!isRecord(node) || ancestors.includes(node)) {
			isExact &&= node === true;
			return {};
		}
		const resource = node.$id ? node : outerResource;
		const relax = (child: unknown) => relaxSchema(child, resource, [...ancestors, node]);
		const own: DeclaredSchema = {};
		const parts: DeclaredSchema[] = [];
		for (const [keyword, value] of Object.entries(node)) {
			allowsStrictMode &&= !NON_STRICT_KEYWORD.test(keyword);
			if (COPIED_KEYWORD.test(keyword) || NON_STRICT_KEYWORD.test(keyword)) own[keyword] = value;
			else if (keyword === "properties")
				own.properties = Object.fromEntries(
					Object.entries(value as Schema).map(([name, child]) => [name, relax(child)]),
				);
			else if (keyword === "items" && !node.prefixItems) own.items = relax(value);
			else if (keyword === "additionalProperties" && !node.patternProperties)
				own[keyword] = typeof value === "boolean" ? value : relax(value);
			else if (keyword === "anyOf" || keyword === "oneOf") own.anyOf = (value as unknown[]).map(relax);
			else if (keyword === "allOf") parts.push(...(value as unknown[]).map(relax));
			else if (keyword === "$ref" && ++referenceCount <= MAX_INLINED_REFERENCES)
				parts.push(relax(resolvePointer(String(value), resource)));
			else isExact &&= IGNORED_KEYWORD.test(keyword);
		}
		if (node.oneOf || node.allOf) isExact = false;
		const declared = [...parts, own].reduce(mergeSchemas);
		const types = [declared.type ?? []].flat();
		if (node.nullable && types.length > 0) declared.type = [...new Set([...types, "null"])];
		if (types.includes("array")) declared.items ??= {};
		// Strict mode would force a free-form object to be empty.
		if (types.includes("object") && Object.keys(declared.properties ?? {}).length === 0) allowsStrictMode = false;
		return declared;
	};

	const answerSchema = relaxSchema(root, root, []);
	const isPlainObject =
		root.type === "object" && !root.nullable && !["anyOf", "enum", "const"].some((key) => key in answerSchema);
	const parameters = isPlainObject
		? { properties: {}, ...answerSchema }
		: { type: "object", properties: { value: answerSchema }, required: ["value"] };
	return { parameters, answerSchema, isWrapped: !isPlainObject, isExact, isStrict: isExact && allowsStrictMode };
}
