import { expect, test } from "vitest";
import { formatRoleFile, RELOAD_EXTENSION, TestHarness, USER_PROMPT_MARKER } from "../support/harness.mjs";
import { createProviderConfig } from "../support/temp-home.mjs";

const PROJECT_ROLE = { ".pi/agents/local.md": formatRoleFile("description: FROM-THE-PROJECT") };

test.each([true, false])("the trust dialog is shown once, and the decision %s is persisted", async (confirmed) => {
	const harness = await TestHarness.create({ files: PROJECT_ROLE, start: false });
	let dialogCount = 0;
	for (const _ of [1, 2]) {
		await harness.start({ onDialog: () => ({ confirmed: dialogCount++ === 0 && confirmed }) });
		const { output } = await harness.delegate({ agent: "local" });
		expect(output).toMatch(confirmed ? /completed/ : /Unknown agent.*not trusted/);
		await harness.pi.stop();
	}
	expect(dialogCount).toBe(1);
	expect(JSON.stringify(harness.parentRequests.at(-1).body).includes("FROM-THE-PROJECT")).toBe(confirmed);
});

test("a .pi/settings.json created after startup does not make the project trusted", async () => {
	const harness = await TestHarness.create({ files: RELOAD_EXTENSION });
	harness.pi.onDialog = () => ({ confirmed: false });
	harness.home.write({ ...PROJECT_ROLE, ".pi/settings.json": "{}" });
	await harness.pi.prompt("/reload-now");
	expect((await harness.delegate({ agent: "local" })).isError).toBe(true);
});

test("another provider requires one confirmation, and is rejected without a UI", async () => {
	const harness = await TestHarness.create({
		providers: (url) => ({ other: createProviderConfig(`${url}/v1`, undefined, ["gemini"]) }),
	});
	const answers = [false, true];
	harness.pi.onDialog = () => ({ confirmed: answers.shift() });
	const outcomes = [];
	for (const _ of [1, 2, 3]) outcomes.push((await harness.delegate({ model: "other/gemini" })).status);
	expect(outcomes).toEqual([undefined, "completed", "completed"]);
	harness.parentReplies.push({ calls: [["subagent", { task: "t", model: "other/gemini" }]] });
	await harness.runPrintMode(USER_PROMPT_MARKER).output;
	expect([harness.childRequests.length, harness.parentRequests.at(-1).results[0]]).toEqual([
		2,
		expect.stringContaining("has not agreed"),
	]);
});

test("trust in a subdirectory does not cover the repository, so the dialog asks about its root", async () => {
	const files = { ...PROJECT_ROLE, "api/.pi/agents/inner.md": "Body" };
	const harness = await TestHarness.create({ files, start: false });
	const root = harness.home.project;
	harness.home.project = `${root}/api`;
	harness.home.write({ "~/.pi/agent/trust.json": { [harness.home.project]: true } });
	expect(JSON.stringify(await harness.runPrintMode("/subagent list").output)).toMatch(
		/inner.*left out: \.\.\/\.pi\/agents/,
	);
	await harness.start({ onDialog: () => ({ confirmed: true }) });
	expect((await harness.delegate({ agent: "local" })).status).toBe("completed");
	expect(JSON.parse(harness.home.read("~/.pi/agent/trust.json"))[root]).toBe(true);
});
