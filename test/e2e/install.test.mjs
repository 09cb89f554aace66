import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { HANGING_REPLY, hasMoved, listDeliveredResults, waitForRequest } from "../support/detach-harness.mjs";
import {
	BACKGROUND_CHILD,
	createBashCall,
	createReplySequence,
	createToolCall,
	FINAL_REPLY,
	TestHarness,
	USER_PROMPT_MARKER,
	waitUntil,
} from "../support/harness.mjs";
import { runPi } from "../support/pi-process.mjs";
import { PACKAGE_DIRECTORY } from "../support/temp-home.mjs";

const runNpm = (...args) =>
	execFileSync("npm", args, { cwd: PACKAGE_DIRECTORY, encoding: "utf8", stdio: "pipe" }).trim();

const DETACHED_TASK = "Outlive Pi";
const replyWithSchemaAnswer = createReplySequence(createBashCall("ls"), createToolCall("final_answer", { n: 1 }));

function replyAsChild(request) {
	if (request.tools.includes("final_answer")) return replyWithSchemaAnswer(request);
	return request.context.includes(DETACHED_TASK) && !hasMoved(request) ? HANGING_REPLY : FINAL_REPLY;
}

/** Creates a harness that does not load this package, and whose npm uses the test process's registry. */
async function createBareHarness() {
	const harness = await TestHarness.create({
		start: false,
		child: replyAsChild,
		settings: "{ /* needs the JSONC parser */ }",
	});
	const registryEnv = Object.entries(process.env).filter(([name]) =>
		/_proxy$|_ca_|_cert_|^npm_config_(registry|cafile)/i.test(name),
	);
	Object.assign(harness.home.env, Object.fromEntries(registryEnv), {
		npm_config_userconfig: runNpm("config", "get", "userconfig"),
		npm_config_cache: runNpm("config", "get", "cache"),
		npm_config_prefer_offline: "true",
		no_proxy: "127.0.0.1",
	});
	harness.args = [];
	return harness;
}

/** Wraps the first code block of the installed docs/api.md in the command `/api-example`. */
function createApiExampleExtension(packageDirectory) {
	const [, code] = /```ts\n(.*?)```/s.exec(readFileSync(join(packageDirectory, "docs/api.md"), "utf8"));
	return `export default (pi) => pi.registerCommand("api-example", { async handler(_, ctx) {\n${code}} });`;
}

async function expectApiExamplesToRun(harness) {
	const waitForNotification = (expected) =>
		waitUntil(() => harness.pi.events.some(({ method, message }) => method === "notify" && message === expected));
	await harness.pi.prompt("/api-example");
	await waitForNotification(FINAL_REPLY.text);
	await harness.runTurn(createBashCall("git commit --allow-empty -m second"));
	const commit = harness.home.runShell("git rev-parse --short HEAD").trim();
	await waitForNotification(`commit-review-${commit} completed:\n${FINAL_REPLY.text}`);
}

async function expectDetachedChildToOutlivePi(harness) {
	await harness.delegate({ ...BACKGROUND_CHILD, task: DETACHED_TASK });
	await waitForRequest(harness, ({ context }) => context.includes(DETACHED_TASK));
	expect(await harness.runCommand("detach alpha")).toMatch(/^Detached alpha/);
	await harness.pi.stop();
	await waitForRequest(harness, hasMoved);
	await harness.start("--continue");
	await expect
		.poll(() => listDeliveredResults(harness), { timeout: 30_000 })
		.toMatchObject([{ id: "alpha", status: "completed", text: FINAL_REPLY.text }]);
}

/** Installs `source`, then runs a delegation, the API examples and a detached child from the installed files. */
async function installAndUsePackage(harness, source) {
	const { home } = harness;
	expect(await runPi(home, ["install", source]).output).toMatchObject({ exit: 0 });
	const examplePath = home.runShell("find ~ -path '*/examples/review-commits.ts' -not -path '*/served/*'").trim();
	home.write({ "~/api-example.ts": createApiExampleExtension(join(examplePath, "../..")) });
	await harness.start("-e", examplePath, "-e", home.resolvePath("~/api-example.ts"));
	const schema = { type: "object", properties: { n: { type: "number" } } };
	expect(await harness.delegate({ agent: "scout", schema })).toMatchObject({ status: "completed", data: { n: 1 } });
	await expectApiExamplesToRun(harness);
	await expectDetachedChildToOutlivePi(harness);
}

async function findFreePort() {
	const server = createServer().listen(0, "127.0.0.1");
	await once(server, "listening");
	const { port } = server.address();
	await once(server.close(), "close");
	return port;
}

test("the packed tarball installs, and runs a delegation, the API examples and a detached child", async () => {
	const harness = await createBareHarness();
	const tarball = runNpm("pack", "--silent", "--pack-destination", harness.home.root);
	harness.home.runShell(`cd ~ && tar xzf ${tarball} && cd package && npm install --omit=dev --no-audit`);
	await installAndUsePackage(harness, harness.home.resolvePath("~/package"));
});

test("a git URL installs, and runs a delegation, the API examples and a detached child", async () => {
	const harness = await createBareHarness();
	const { home } = harness;
	const sourcePaths = ["src", "agents", "docs", "examples", "package*.json"].map(
		(name) => `'${PACKAGE_DIRECTORY}'${name}`,
	);
	home.runShell(`mkdir -p ~/served/owner/pi-deputy && cd ~/served/owner/pi-deputy &&
		cp -R ${sourcePaths.join(" ")} . && git init -q && git add -A && git commit -qm all`);
	const port = await findFreePort();
	const daemonArgs = [
		"--listen=127.0.0.1",
		`--port=${port}`,
		"--export-all",
		`--base-path=${home.resolvePath("~/served")}`,
	];
	const daemon = spawn("git", ["daemon", ...daemonArgs], { env: home.env, stdio: "ignore" });
	onTestFinished(() => daemon.kill());
	const url = `git://127.0.0.1:${port}/owner/pi-deputy`;
	await waitUntil(() => home.runShell(`git ls-remote ${url} || true`));
	await installAndUsePackage(harness, `git:${url}`);
});

test("the demo repairs a failed verification, reviews the work and applies both fixes", () => {
	const output = execFileSync(process.execPath, ["scripts/demo.mjs"], { cwd: PACKAGE_DIRECTORY, encoding: "utf8" });
	expect(output.match(/passed \(attempt \d\)|Verdict: merge|Applied \w+/g)).toEqual([
		"passed (attempt 2)",
		"passed (attempt 1)",
		"Verdict: merge",
		"Applied slugify",
		"Applied price",
	]);
});

test("on an unsupported Node version the extension is disabled with a reason, and Pi still runs", async () => {
	const versionOverride = 'Object.defineProperty(process.versions, "node", { value: "24.9.0" });';
	const harness = await TestHarness.create({ start: false, files: { "~/older.cjs": versionOverride } });
	harness.home.env.NODE_OPTIONS = `--require ${harness.home.resolvePath("~/older.cjs")}`;
	const { stdout, stderr } = await harness.runPrintMode(USER_PROMPT_MARKER).output;
	expect(stderr).toContain("it needs Node 26 or later, and Pi runs on 24.9.0");
	expect(stdout).toContain("Noted.");
	expect(JSON.stringify(harness.parentRequests[0].body.tools)).not.toContain("subagent");
});
