// The project that the demo's children work on. It has two bugs, each with a failing test.
const formatTest = (name, assertions) => `import assert from "node:assert/strict";
import { test } from "node:test";
import { ${name} } from "../src/${name}.mjs";

test("${name}", () => {
	${assertions.join("\n\t")}
});
`;

export const SAMPLE_FILES = {
	"src/slugify.mjs": 'export const slugify = (title) => title.replace(" ", "-");\n',
	"src/formatPrice.mjs": 'export const formatPrice = (cents) => "$" + cents / 100;\n',
	"test/slugify.test.mjs": formatTest("slugify", [
		'assert.equal(slugify("one two three"), "one-two-three");',
		'assert.equal(slugify("Hello World"), "hello-world");',
	]),
	"test/formatPrice.test.mjs": formatTest("formatPrice", ['assert.equal(formatPrice(250), "$2.50");']),
};
