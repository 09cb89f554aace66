import { getBuiltinModels, getBuiltinProviders } from "@earendil-works/pi-ai/providers/all";
import { expect, test } from "vitest";
import { inferVendor, resolveModelSpec } from "../../src/policy/model-specs.ts";

const CATALOG = getBuiltinProviders().flatMap((provider) => getBuiltinModels(provider));
const BEDROCK_MODELS = getBuiltinModels("amazon-bedrock");
const REGION = /^(us|us-gov|eu|apac|au|ca|in|jp|global)\./;
const getRegion = ({ id }) => REGION.exec(id)?.[1];
const listVendors = (models) => [...new Set(models.map(({ id }) => inferVendor(id)))];

test.each(["opus", "sonnet", "nova", "amazon-bedrock/haiku"])(
	"%s stays in the region of every Bedrock parent",
	(word) => {
		for (const model of BEDROCK_MODELS) {
			const { matches } = resolveModelSpec(word, { model, available: BEDROCK_MODELS });
			const expected = BEDROCK_MODELS.filter(
				(other) => getRegion(other) === getRegion(model) && other.id.includes(word.split("/").at(-1)),
			);
			expect(new Set(matches), model.id).toEqual(new Set(expected));
		}
	},
);

test("an exact id or a pattern can name another region", () => {
	const parent = { model: BEDROCK_MODELS.find(({ id }) => id.startsWith("eu.")), available: BEDROCK_MODELS };
	const usModel = BEDROCK_MODELS.find(({ id }) => id.startsWith("us.anthropic.claude-opus"));
	expect(resolveModelSpec(usModel.id, parent).matches).toEqual([usModel]);
	const { matches } = resolveModelSpec("*opus*", parent);
	expect(matches).toContain(usModel);
	expect(getRegion(matches[0])).toBe("eu");
});

test.each([
	"anthropic",
	"openai",
	"openai-codex",
	"google",
	"google-vertex",
	"kimi-coding",
	"moonshotai",
	"meta",
	"xai",
	"xiaomi",
	"zai",
])("every model of the provider %s has one vendor", (provider) =>
	expect(listVendors(getBuiltinModels(provider))).toHaveLength(1),
);

test("models that the catalog lists under one owner have one vendor", () => {
	const getOwner = ({ provider, id }) =>
		provider === "amazon-bedrock" ? id.replace(REGION, "").split(".")[0] : id.toLowerCase().split("/").at(-2);
	// These segments name a host or a router.
	const hosts = ["undefined", "models", "routers", "openrouter"];
	for (const [owner, models] of Object.entries(Object.groupBy(CATALOG, getOwner))) {
		if (!hosts.includes(owner)) expect(listVendors(models), owner).toHaveLength(1);
	}
});

test("the owners on Bedrock are different vendors", () => {
	const owners = new Set(BEDROCK_MODELS.map(({ id }) => id.replace(REGION, "").replace(/(ai)?\..*/, "")));
	expect(listVendors(BEDROCK_MODELS)).toHaveLength(owners.size);
});
