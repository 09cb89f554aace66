// Generates the JSON Schema for editors from the schema that validates settings.
import { writeFileSync } from "node:fs";
import { SettingsFileSchema } from "../src/policy/settings.ts";

const header = {
	$schema: "http://json-schema.org/draft-07/schema#",
	title: "pi-deputy settings",
	allowComments: true,
	allowTrailingCommas: true,
};
export const settingsSchema = `${JSON.stringify({ ...header, ...SettingsFileSchema }, null, "\t")}\n`;

if (import.meta.main) writeFileSync(new URL("../schemas/subagent.schema.json", import.meta.url), settingsSchema);
