import { expect, test } from "vitest";
import {
	createBashCall,
	createReplySequence,
	FINAL_REPLY,
	formatRoleFile,
	RELOAD_EXTENSION,
	TestHarness,
} from "../support/harness.mjs";

const PROJECT_ROLE = { ".pi/agents/local.md": formatRoleFile("description: FROM-THE-PROJECT") };

test("`on` and `off` override the enabled setting and persist across a reload", async () => {
	const harness = await TestHarness.create({
		settings: { enabled: false, callerPicksModel: false },
		files: RELOAD_EXTENSION,
	});
	const isToolDeclared = async () => {
		await harness.runTurn();
		return harness.parentRequests.at(-1).tools.includes("subagent");
	};
	expect(await isToolDeclared()).toBe(false);
	await harness.runCommand("on");
	await harness.pi.prompt("/reload-now");
	expect(await isToolDeclared()).toBe(true);
	expect(JSON.stringify(harness.parentRequests.at(-1).body.tools)).not.toContain('"thinking"');
	await harness.runCommand("off");
	expect(await isToolDeclared()).toBe(false);
});

test("the text subcommands work in print mode", async () => {
	const files = {
		...PROJECT_ROLE,
		"~/.pi/agent/agents/typo.md": formatRoleFile("tool: read"),
		"~/.pi/agent/router.json": { mid: "scripted/claude-haiku-5" },
	};
	const harness = await TestHarness.create({
		files,
		settings: { agents: { reviewer: { maxTurns: 9 } }, colour: 1 },
		start: false,
	});
	const runPrintCommand = async (args) => (await harness.runPrintMode(`/subagent ${args}`).output).stdout;
	expect(await runPrintCommand("list")).toMatch(
		/scout +same as parent:low +read-only[\s\S]*✗ typo +line 2[\s\S]*not trusted/,
	);
	expect(await runPrintCommand("show reviewer")).toMatch(
		/claude-haiku-5 +from .*reviewer.md[\s\S]*maxTurns +9 +from agents.reviewer in settings/,
	);
	expect(await runPrintCommand("doctor")).toMatch(/✗ typo: .*typo.md:2[\s\S]*! .*unknown key "colour"/);
	expect(await runPrintCommand("run scout Look at this")).toMatch(/status: completed.*THE-ANSWER/s);
	expect((await harness.runPrintMode("/subagent lsit").output).stderr).toContain("Nearest: list");
});

test("in RPC mode the inspector's actions use standard dialogs", async () => {
	const harness = await TestHarness.create({ settings: "// mine\n{}", child: () => ({ silent: true }) });
	const selectOptions = (...selections) => {
		harness.pi.onDialog = ({ options }) => {
			const selection = selections.shift();
			return { value: options?.find((option) => option.startsWith(selection)) ?? selection };
		};
		return harness.runCommand("");
	};
	await selectOptions("Roles", "scout", "model", "global", "scripted/gpt-small");
	expect(harness.home.read("~/.pi/agent/subagent.json")).toMatch(/\/\/ mine[\s\S]*gpt-small/);
	await harness.runCommand("run scout Look");
	await selectOptions("scout", "Steer", "Hurry");
	await selectOptions("scout", "Stop");
	expect(await harness.countInParentContext("never read: Hurry")).toBe(1);
	expect(harness.parentRequests.at(-1).context).toContain("scripted/gpt-small");
	expect(harness.pi.events.filter(({ method }) => method === "setWidget")).toEqual([]);
});

test("`show` gives the verification and the extensions of a role, with their sources", async () => {
	const harness = await TestHarness.create({
		settings: { escalationModels: ["sonnet"], excludeExtensions: ["todo"], agents: { own: { verify: "npm test" } } },
		files: {
			"~/.pi/agent/agents/own.md": "---\nexcludeExtensions: plan\nmcpServers:\n  zoo: { command: zoo }\n---\nWork",
		},
	});
	const output = await harness.runCommand("show own");
	expect(output).toMatch(/^verify +npm test +from agents.own in settings$/m);
	expect(output).toMatch(/^escalationModels +scripted.claude-sonnet-5 +from settings$/m);
	expect(output).toMatch(/^excludeExtensions +todo, plan +from settings and .*own.md$/m);
	expect(output).toMatch(/^mcpServers +zoo +from .*own.md$/m);
	expect(output).toMatch(/^machine +none +from default$/m);
});

test("`doctor` gives the disk use of transcripts, worktrees and saved changes", async () => {
	const writeLargeFile = createBashCall("head -c 3000000 /dev/urandom > large.bin");
	const harness = await TestHarness.create({ child: createReplySequence(writeLargeFile, FINAL_REPLY) });
	expect(await harness.runCommand("doctor")).toContain(
		"Disk use: transcripts 0 MB, worktrees 0 MB, saved changes 0 MB.",
	);
	await harness.delegate({ worktree: true });
	expect(await harness.runCommand("doctor")).toMatch(
		/transcripts 0(\.\d)? MB, worktrees [3-9][\d.]* MB, saved changes [3-9]/,
	);
});
