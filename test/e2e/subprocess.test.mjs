import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { createMcpConfigFile, formatToolRegistration } from "../support/extension-fixtures.mjs";
import {
	createBashCall,
	createDeferredReply,
	createReplySequence,
	createToolCall,
	FINAL_REPLY,
	formatRoleFile,
	TestHarness,
	USER_PROMPT_MARKER,
	waitUntil,
} from "../support/harness.mjs";
import { createProviderConfig, PACKAGE_DIRECTORY, PI_PACKAGE_DIRECTORY } from "../support/temp-home.mjs";

const MCP_SERVERS = Object.values(createMcpConfigFile())[0].mcpServers;

/** Runs a script that embeds Pi through its SDK, with one inline extension. */
async function runSdkHost(harness, inlineFactory) {
	harness.home.write({
		"~/host.mjs": `import { appendFileSync } from "node:fs";
			appendFileSync(process.env.HOME + "/host-starts", "x");
			const sdk = await import(${JSON.stringify(join(PI_PACKAGE_DIRECTORY, "dist/index.js"))});
			const resourceLoader = new sdk.DefaultResourceLoader({ cwd: process.cwd(), agentDir: sdk.getAgentDir(),
				additionalExtensionPaths: [${JSON.stringify(PACKAGE_DIRECTORY)}], extensionFactories: [${inlineFactory}] });
			await resourceLoader.reload();
			const customTools = [{ name: "host_tool", label: "x", description: "A tool.", parameters: { type: "object" },
				execute: async () => ({ content: [{ type: "text", text: "FROM-HOST" }] }) }];
			const { session } = await sdk.createAgentSession({ resourceLoader, customTools });
			await session.bindExtensions({});
			await session.prompt("${USER_PROMPT_MARKER}");
			process.exit();`,
	});
	harness.parentReplies.push(createToolCall("subagent", { task: "Go" }));
	await promisify(execFile)(process.execPath, [harness.home.resolvePath("~/host.mjs")], {
		cwd: harness.home.project,
		env: harness.home.env,
	});
}

const INLINE_HOOK =
	'(pi) => pi.on("tool_call", ({ toolName }) => (toolName === "bash" ? { block: true, reason: "DENIED" } : undefined))';
const hostChild = createReplySequence(createToolCall("host_tool"), createBashCall("echo RAN"), FINAL_REPLY);

test("an SDK host's inline hook and custom tool apply to an in-process child", async () => {
	const harness = await TestHarness.create({ start: false, child: hostChild });
	await runSdkHost(harness, INLINE_HOOK);
	expect(harness.childRequests.at(-1).results).toEqual(["FROM-HOST", "DENIED"]);
});

test("under an SDK host, a subprocess is Pi and not the host's script", async () => {
	const harness = await TestHarness.create({ start: false, child: hostChild, settings: { process: true } });
	await runSdkHost(harness, "() => {}");
	expect([harness.childRequests.at(-1).results, harness.home.read("~/host-starts")]).toEqual([
		["FROM-HOST", "RAN\n"],
		"x",
	]);
});

test("a subprocess is refused when it would bypass an SDK host's inline hook", async () => {
	const harness = await TestHarness.create({ start: false, child: hostChild, settings: { process: true } });
	await runSdkHost(harness, INLINE_HOOK);
	expect([harness.childRequests, harness.parentRequests.at(-1).results]).toEqual([
		[],
		[expect.stringContaining("bypass")],
	]);
});

test("the key of --api-key reaches a subprocess, but not through its command line or environment", async () => {
	const deferredReply = createDeferredReply();
	const harness = await TestHarness.create({
		settings: { process: true },
		providers: (url) => ({ keyed: { ...createProviderConfig(`${url}/v1`), apiKey: undefined } }),
		args: ["--model", "keyed/gpt-main", "--api-key", "SECRET-KEY"],
		child: ({ turn }) => (turn === 0 ? createBashCall("env; cat /proc/$PPID/cmdline") : deferredReply()),
	});
	await harness.delegate({ background: true });
	await waitUntil(() => harness.childRequests.length === 2);
	expect(harness.childRequests[1].results[0]).toContain("PI_SUBAGENT_CHILD=1");
	expect(harness.childRequests[1].results[0]).not.toContain("SECRET-KEY");
	expect(harness.childRequests[1].authorization).toBe("Bearer SECRET-KEY");
});

test.each([
	["no tool list", "", ["EXTRA", "PINGED", "ECHOED"]],
	["a tool list", "tools: read, extra, mcp__fixture__ping", ["EXTRA", "PINGED", "Tool mcp__fixture__echo not found"]],
	["a denylist", "disallowedTools: mcp__fixture__ping", ["EXTRA", "Tool mcp__fixture__ping not found", "ECHOED"]],
])(
	"extraExtensions and mcpServers apply to that role alone, with %s, also after a resume",
	async (_, toolKeys, expected) => {
		const frontmatter = `extraExtensions: ./extra.ts\nmcpServers: ${JSON.stringify([MCP_SERVERS])}\n${toolKeys}`;
		const calls = ["extra", "mcp__fixture__ping", "mcp__fixture__echo"].map((name) => [name, {}]);
		const harness = await TestHarness.create({
			files: {
				"~/.pi/agent/agents/equipped.md": formatRoleFile(frontmatter),
				"~/.pi/agent/agents/extra.ts": `export default (pi) => ${formatToolRegistration("extra", '"EXTRA"')};`,
			},
			child: ({ turn }) => (turn % 2 === 0 ? { calls } : FINAL_REPLY),
		});
		const { id, notes } = await harness.delegate({ agent: "equipped" });
		await harness.delegate({ resume: id });
		expect([harness.childRequests.at(-1).results, notes]).toEqual([[...expected, ...expected], []]);
		await harness.delegate();
		expect([...harness.childRequests.at(-1).tools, ...harness.parentRequests.at(-1).tools].join()).not.toMatch(
			/extra|mcp__/,
		);
	},
);
