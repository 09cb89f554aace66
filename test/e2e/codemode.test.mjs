import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import {
	createBashCall,
	createReplySequence,
	createToolCall,
	delay,
	FINAL_REPLY,
	READ_CALL,
	TestHarness,
	waitUntil,
} from "../support/harness.mjs";

const piSettings = { defaultTools: ["+codemode"] };
const recipesMarkdown = readFileSync(new URL("../../docs/recipes.md", import.meta.url), "utf8");
const createRecipeCall = (title) =>
	createToolCall("codemode", { code: new RegExp(`## ${title}.*?\`\`\`js\n(.*?)\`\`\``, "s").exec(recipesMarkdown)[1] });
const createAnswerCall = (value) => createToolCall("final_answer", value);

test("the recipe for parallel review and merge", async () => {
	const harness = await TestHarness.create({
		piSettings,
		child: ({ prompts: [task] }) => ({
			text: task.startsWith("Merge") ? task.match(/FLAW-\w+/g).join() : `FLAW-${/(\w+)\.$/.exec(task)[1]}`,
		}),
	});
	expect((await harness.runTurn(createRecipeCall("Parallel review")))[0].output).toContain(
		"FLAW-correctness,FLAW-security,FLAW-tests",
	);
});

const PROJECT_FILES = { "package.json": { scripts: { test: "test -s cache" } } };
const writeCache = (request) => (request.turn % 2 ? FINAL_REPLY : createBashCall("echo $PI_SUBAGENT_NAME >> cache"));

test("the recipe to write, review and apply", async () => {
	const problems = ["first"];
	const harness = await TestHarness.create({
		piSettings,
		files: PROJECT_FILES,
		child: (request) =>
			request.tools.includes("final_answer")
				? createAnswerCall({ problems: problems.splice(0, 1) })
				: writeCache(request),
	});
	expect((await harness.runTurn(createRecipeCall("Write, review")))[0].output).toContain("Applied worker");
	expect(harness.home.read("cache")).toBe("worker\nworker\n");
	expect(harness.childRequests[3].prompts.at(-1)).toBe("Fix these problems:\nfirst");
});

test("the recipe for the best of three worktrees applies the smallest that passes", async () => {
	const commands = { simplest: "touch cache", fastest: "seq 9 > cache", safest: "echo safest > cache" };
	const harness = await TestHarness.create({
		piSettings,
		files: PROJECT_FILES,
		child: ({ turn, prompts }) =>
			turn ? FINAL_REPLY : createBashCall(commands[/the (\w+) design/.exec(prompts[0])[1]]),
	});
	await harness.runTurn(createRecipeCall("The best of three"));
	expect([harness.home.read("cache"), harness.home.runShell("git branch --list 'subagent/*'")]).toEqual([
		"safest\n",
		"",
	]);
});

test("the recipe to start on a cheap model and escalate", async () => {
	const harness = await TestHarness.create({
		piSettings,
		settings: JSON.parse(/```json\n(.*?)```/s.exec(recipesMarkdown)[1]),
		files: PROJECT_FILES,
		child: ({ model, results }) =>
			model.includes("sonnet") && results.length === 0 ? createBashCall("echo x > cache") : FINAL_REPLY,
	});
	expect((await harness.runTurn(createRecipeCall("Start on a cheap")))[0].output).toContain(
		"claude-sonnet-5 passed on attempt 4",
	);
	expect(harness.home.read("cache")).toBe("x\n");
});

test("an aborted script stops its children, and their usage is billed", async () => {
	const harness = await TestHarness.create({
		piSettings,
		child: createReplySequence(READ_CALL, createBashCall("sleep 411")),
	});
	await harness.prompt(
		createToolCall("codemode", { code: 'await Promise.all([1, 2].map(() => tools.subagent({ task: "Go" })))' }),
	);
	await waitUntil(() => harness.home.listProcesses().filter(({ command }) => command === "sleep 411").length === 2);
	await harness.pressEscape();
	await waitUntil(() => harness.getJournalEntries("ended").length === 2);
	expect([harness.home.isProcessRunning("sleep 411"), await harness.getBilledReplyCount()]).toEqual([false, 5]);
});

test("parent scripts that await children do not starve the children's scripts", async () => {
	const harness = await TestHarness.create({
		piSettings,
		child: ({ turn, results }) => (turn ? { text: results[0] } : createToolCall("codemode", { code: "return 6 * 7" })),
	});
	const script = ["codemode", { code: 'return (await tools.subagent({ task: "Compute", timeoutMs: 20000 })).text' }];
	for (const { output } of await harness.runTurn({ calls: [script, script, script] })) expect(output).toMatch(/42$/);
});

test("a result that a failed script had waited for is still delivered", async () => {
	const harness = await TestHarness.create({ piSettings });
	const code =
		'await tools.subagent({ task: "Go", background: true }); await tools.subagent_control({ action: "wait" }); throw new Error("oops")';
	await harness.runTurn(createToolCall("codemode", { code }));
	expect(await harness.countInParentContext("THE-ANSWER")).toBe(1);
});

test("wait returns an answer that a failed script did not return", async () => {
	const harness = await TestHarness.create({ piSettings: { defaultTools: ["+codemode"] } });
	await harness.runTurn(
		createToolCall("codemode", { code: 'await tools.subagent({ task: "Scan" }); throw new Error("typo");' }),
	);
	expect((await harness.control("wait", "scan")).output).toContain("THE-ANSWER");
});

test("wait returns a background answer that a script awaited and discarded", async () => {
	const harness = await TestHarness.create({ piSettings, child: () => delay(300, FINAL_REPLY) });
	const startCall = createToolCall("subagent", { task: "Scan", background: true });
	await harness.runTurn(
		startCall,
		createToolCall("codemode", { code: 'await tools.subagent_control({ action: "wait" }); return "done";' }),
	);
	expect((await harness.control("wait", "scan")).output).toContain(FINAL_REPLY.text);
	expect(await harness.countInParentContext(FINAL_REPLY.text)).toBe(1);
});
