import { expect, test } from "vitest";
import { entryContainsText } from "../../src/storage/transcripts.ts";

test.each([
	{ type: "message", message: { role: "user", content: [{ type: "text", text: 'Say "hi"\nnow' }] } },
	{ type: "custom_message", content: 'Say "hi"\nnow' },
])("entryContainsText matches the text of a $type entry, and not its JSON keys", (entry) => {
	expect(entryContainsText(entry, '"hi"\nnow ')).toBe(true);
	expect(entryContainsText(entry, "message")).toBe(false);
	expect(entryContainsText(entry, "content")).toBe(false);
});
