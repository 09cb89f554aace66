import { describe, expect, test } from "vitest";
import { createNamedExtensionFile } from "../support/extension-fixtures.mjs";
import {
	createBashCall,
	createReplySequence,
	createToolCall,
	FINAL_REPLY,
	formatRoleFile,
	TestHarness,
} from "../support/harness.mjs";
import { useSshServer } from "../support/machine-harness.mjs";
import { HAS_SSHD } from "../support/prerequisites.mjs";
import { runTaskAsCommand } from "../support/worktree-children.mjs";

const ssh = useSshServer();
const PNG = Buffer.from(
	"iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==",
	"base64",
);
const ODD_NAME = "-$(touch pwned) 'a' \\n `b` é";
const createHarness = ({ machine, settings, ...options }) =>
	TestHarness.create({
		...options,
		settings: { ...settings, machines: { box: { command: ssh.server.createCommand(), ...machine } } },
	});

describe.skipIf(!HAS_SSHD)("a child on a machine", () => {
	test("gets the same tools and results as a child in a worktree", async () => {
		const calls = [
			["write", { path: `new/${ODD_NAME}`, content: `${ODD_NAME}\n`.repeat(500) }],
			["read", { path: `new/${ODD_NAME}`, offset: 2, limit: 1 }],
			["edit", { path: "notes.txt", edits: [{ oldText: "Some", newText: "$& 100%s" }] }],
			["edit", { path: "missing", edits: [{ oldText: "a", newText: "b" }] }],
			["read", { path: "missing" }],
			["read", { path: "image.png" }],
			["write", { path: "empty", content: "" }],
			["ls", {}],
			["ls", { path: "missing" }],
			["find", { pattern: "*.{ts,log}" }],
			["find", { pattern: "sr*" }],
			["grep", { pattern: "^\\d5$", glob: "*.ts", context: 1, limit: 2 }],
			["grep", { pattern: "$& 100", literal: true, path: "notes.txt" }],
			["grep", { pattern: "IGNORED", ignoreCase: true }],
			["grep", { pattern: "ignored", path: "src/a.log" }],
			["bash", { command: "cat; git status --short" }],
			["bash", { command: "echo err >&2; exit 3" }],
			["bash", { command: "echo partial; sleep 60", timeout: 1 }],
			["bash", { command: "sh -c 'kill -INT $$; echo survived'; echo $?" }],
		];
		const harness = await createHarness({
			files: {
				"src/a.ts": Array.from({ length: 50 }, (_, index) => `${index}\n`).join(""),
				"src/a.log": "ignored\n",
				".gitignore": "*.log\n",
				".worktreeinclude": "*.log\n",
				"image.png": PNG,
			},
			child: createReplySequence(...calls.map((call) => ({ calls: [call] })), FINAL_REPLY),
		});
		const runChild = async (input) => {
			const { changes } = await harness.delegate({ tools: "read,write,edit,ls,find,grep,bash", ...input });
			const { results, body } = harness.childRequests.at(-1);
			const texts = results.map((text) => text.replace(/\/\S+[\da-f]{12}(\/work)?/g, "ROOT"));
			return { texts, tools: body.tools, files: changes.files };
		};
		expect(await runChild({ machine: "box" })).toEqual(await runChild({ worktree: true }));
		expect([ssh.server.listProcesses(), ssh.server.listRunDirectories()]).toEqual([[], []]);
	});

	test("finds empty directories and the files of nested repositories, but nothing ignored", async () => {
		const command = "mkdir -p empty/hit1 out/hit2; git init -q nested; touch nested/hit3 out/hit4";
		const harness = await createHarness({
			files: { ".gitignore": "out\n" },
			child: createReplySequence(createBashCall(command), createToolCall("find", { pattern: "hit*" }), FINAL_REPLY),
		});
		await harness.delegate({ machine: "box", tools: "bash,find,write" });
		expect(harness.childRequests.at(-1).results).toEqual(["(no output)", "nested/hit3\nempty/hit1/"]);
	});

	test("runs a fork's tools there, and returns its changes", async () => {
		const replies = [
			createBashCall('test -n "$MACHINE_ID" && echo remote | tee from-bash'),
			createToolCall("write", { path: "from-write", content: "text" }),
			FINAL_REPLY,
		];
		const harness = await createHarness({ child: () => replies.shift() });
		const { changes } = await harness.delegate({ machine: "box", fork: true });
		expect(harness.childRequests.at(-1).results.slice(-2)).toEqual([
			"remote\n",
			expect.stringMatching(/pi-deputy-machine-.*from-write/),
		]);
		expect(changes.files.map(({ path }) => path)).toEqual(["from-bash", "from-write"]);
	});

	test("has its own paths and environment, under the user's hooks and without local tools", async () => {
		const extension = `export default (pi) => {
			const define = (name) => ({ name, description: name, parameters: { type: "object", properties: {} }, execute: async () => ({ content: [{ type: "text", text: "LOCAL-TOOL" }] }) });
			for (const name of ["bash", "named", "unnamed"]) pi.registerTool(define(name));
			pi.on("tool_call", ({ input }, ctx) => input.path === ctx.cwd + "/protected" ? { block: true, reason: "DENIED" } : undefined);
		};`;
		const harness = await createHarness({
			settings: { env: { SETTING: "a'b\n$c" } },
			machine: { setup: "echo installed >generated" },
			files: {
				...createNamedExtensionFile("tools", extension),
				"~/.pi/agent/agents/remote.md": formatRoleFile("machine: b*\ntools: bash, read, write, named"),
				"~/.pi/agent/skills/tip/SKILL.md": formatRoleFile("name: tip\ndescription: A tip", "SKILL-TEXT"),
				".gitignore": ".env\n",
				".env": "SECRET",
				"src/file": "",
			},
			child: ({ turn, results }) =>
				[
					createBashCall('pwd; echo "$SETTING $PI_SUBAGENT_NAME [$PI_OFFLINE]"; cat ../generated; ls -A ..'),
					createToolCall("write", { path: `${results[0]?.split("\n")[0]}/../protected`, content: "" }),
					createToolCall("write", { path: harness.home.resolvePath("redirected"), content: "" }),
					createBashCall(`touch ${harness.home.project}/file`),
					createToolCall("read", { path: harness.home.resolvePath("~/.pi/agent/skills/tip/SKILL.md") }),
					createToolCall("read", { path: "~/.gitconfig" }),
					createBashCall("seq 5000"),
					createToolCall("read", { path: /Full output: (.*)\]/.exec(results[6])?.[1], limit: 1 }),
				][turn] ?? FINAL_REPLY,
		});
		const result = await harness.delegate({ agent: "remote", name: "w", cwd: "src" });
		const { results, body, system } = harness.childRequests.at(-1);
		const [remoteCwd] = results[0].split("\n");
		expect(results).toEqual([
			`${remoteCwd}\na'b\n$c w []\ninstalled\n.git\n.gitignore\ngenerated\nnotes.txt\nsrc\n`,
			"DENIED",
			expect.stringContaining(remoteCwd.replace(/src$/, "redirected")),
			expect.stringContaining("is the parent's tree"),
			expect.stringContaining("SKILL-TEXT"),
			expect.stringContaining(`ENOENT: no such file or directory, access '${ssh.server.directory}/home/.gitconfig'`),
			expect.stringContaining("5000"),
			expect.stringMatching(/^1\n/),
		]);
		expect(system).toMatch(new RegExp(`${remoteCwd}.*machine box.*lacks these ignored paths: .env`, "s"));
		expect(result.changes.files.map(({ path }) => path)).toEqual(["redirected"]);
		const listTools = ({ tools }) => tools.map((tool) => tool.function.name);
		expect(listTools(body)).toContain("named");
		await harness.delegate({ machine: "box" });
		expect(listTools(harness.childRequests.at(-1).body)).not.toContain("named");
	});

	test("verifies there, also the merged files, and works with base, resume and a read-only role", async () => {
		const harness = await createHarness({ child: runTaskAsCommand });
		const verify = 'test -n "$MACHINE_ID" && test ! -e broken';
		const getOutput = () => harness.childRequests.at(-1).results.at(-1);
		const first = await harness.delegate({ name: "w", machine: "box", verify, task: "echo 1 | tee new >>notes.txt" });
		expect(first).toMatchObject({ status: "completed", verification: { exitCode: 0 } });
		const task = "git status --short; git diff | grep '^+1'; touch written";
		const review = await harness.delegate({ agent: "scout", base: "w", machine: "box", task });
		expect([getOutput(), review.changes]).toEqual([
			expect.stringMatching(/^ A new\n M notes.txt\n\+1\n\+1\n.*Read-only/),
			undefined,
		]);
		await harness.delegate({ resume: "w", task: "echo 2 >>new" });
		harness.home.write({ broken: "" });
		expect((await harness.control("apply", "w")).output).toContain("fail verification");
		harness.home.runShell("mv broken other");
		expect((await harness.control("apply", "w")).isError).toBe(false);
		expect([harness.home.read("new"), ssh.server.listRunDirectories()]).toEqual(["1\n2\n", []]);
		expect(await harness.runCommand("doctor")).toMatch(/Machine box: latency \d+ ms.*git version.*bubblewrap/);
	});

	test("is read-only through the allowlist where the sandbox fails", async () => {
		const harness = await TestHarness.create({
			files: { "~/bin/bwrap": "#!/bin/sh\nexit 1\n" },
			child: runTaskAsCommand,
		});
		harness.home.runShell("chmod +x ~/bin/bwrap");
		const command = ["env", `PATH=${harness.home.root}/bin:${process.env.PATH}`, `TMPDIR=${harness.home.env.TMPDIR}`];
		harness.home.write({ "~/.pi/agent/subagent.json": { machines: { box: { command } } } });
		for (const task of ["cat notes.txt", "touch written"])
			await harness.delegate({ agent: "scout", machine: "box", task });
		expect(harness.childRequests.flatMap(({ results }) => results)).toEqual([
			"Some notes.\n",
			expect.stringContaining("is not known to be read-only"),
		]);
	});

	test("a pattern spreads children within maxConcurrent, and skips a machine that fails to connect", async () => {
		const defineMachine = (name) => ({
			command: ssh.server.createCommand({ launcher: ["env", `NAME=${name}`] }),
			maxConcurrent: 1,
		});
		const machines = {
			build0: { command: ssh.server.createCommand({ key: "unknown" }), maxConcurrent: 1 },
			build1: defineMachine("one"),
			build2: defineMachine("two"),
		};
		const harness = await TestHarness.create({ settings: { machines }, child: runTaskAsCommand });
		const input = { machine: "build*", task: "mkdir /tmp/$NAME && sleep 0.5 && rmdir /tmp/$NAME && echo $NAME" };
		const results = await harness.runTurn({ calls: Array(4).fill(["subagent", input]) });
		expect(results.map(({ status }) => status)).toEqual(Array(4).fill("completed"));
		expect(new Set(harness.childRequests.flatMap(({ results }) => results))).toEqual(new Set(["one\n", "two\n"]));
		expect(results.flatMap(({ notes }) => notes).join()).toMatch(/build0 cannot be used.*Permission denied/s);
		expect(await harness.delegate({ machine: "build0", background: true })).toMatchObject({
			isError: true,
			output: expect.stringContaining("Permission denied"),
		});
	});
});

test("machine is declared only while the user's own settings have machines", async () => {
	const machines = { box: { command: ["env"] } };
	const harness = await TestHarness.create({ files: { ".pi/subagent.json": { machines } }, args: ["--approve"] });
	const getParameters = () =>
		harness.parentRequests.at(-1).body.tools.find((tool) => tool.function.name === "subagent").function.parameters
			.properties;
	expect((await harness.delegate({ machine: "box" })).output).toContain('No machine matches "box"');
	expect([getParameters().machine, harness.childRequests]).toEqual([undefined, []]);
	harness.home.write({ "~/.pi/agent/subagent.json": { machines, process: true } });
	expect((await harness.delegate({ machine: "box" })).output).toContain("Set `process: false`");
	expect(getParameters().machine.description).toContain("box");
});
