import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { TestHarness } from "../support/harness.mjs";

test("a session saved with journal version 1 loads with all of its runs", async () => {
	const harness = await TestHarness.create({ start: false });
	const readFixture = (name) =>
		readFileSync(new URL(`../fixtures/${name}.jsonl`, import.meta.url), "utf8").replaceAll(
			"/home/user",
			harness.home.root,
		);
	harness.home.write({ "~/parent.jsonl": readFixture("journal-v1"), "~/finished.jsonl": readFixture("child-v1") });
	await harness.start("--session", harness.home.resolvePath("~/parent.jsonl"));
	const { output } = await harness.control("status");
	expect(output.match(/id: \w+|status: \w+/g)).toEqual([
		"id: finished",
		"status: completed",
		"id: taken",
		"status: completed",
		"id: crashed",
		"status: interrupted",
	]);
	expect(harness.parentRequests.at(-1).context.match(/THE-ANSWER/g)).toHaveLength(2);
	expect((await harness.delegate({ resume: "finished" })).agent).toBe("scout");
	expect(harness.childRequests[0].prompts).toEqual(["Look around", "Do the job"]);
});
