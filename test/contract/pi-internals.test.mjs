import { readFileSync } from "node:fs";
import {
	createAgentSession,
	DefaultResourceLoader,
	ExtensionRunner,
	ModelRegistry,
	ModelRuntime,
	SessionManager,
	SettingsManager,
} from "@earendil-works/pi-coding-agent";
import { expect, onTestFinished, test } from "vitest";
import { expandPrompt, findSessionContext } from "../../src/pi/agent-session.ts";
import {
	createModelRuntimeProxy,
	interceptStreams,
	saveSession,
	setRuntimeApiKeys,
	startExtensions,
} from "../../src/pi/internals.ts";
import { LiveExtensions } from "../../src/pi/live-extensions.ts";
import { createProviderConfig, TempHome } from "../support/temp-home.mjs";

test("a registry still holds its runtime, and a child's stream interception does not reach it", async () => {
	const home = new TempHome({ providers: { scripted: createProviderConfig("http://127.0.0.1:9") } });
	onTestFinished(() => home.remove());
	const runtime = await ModelRuntime.create({
		authPath: home.resolvePath("~/auth.json"),
		modelsPath: home.resolvePath("~/.pi/agent/models.json"),
	});
	const shared = createModelRuntimeProxy(new ModelRegistry(runtime));
	expect(shared.getModel("scripted", "gpt-main")?.id).toBe("gpt-main");
	await setRuntimeApiKeys(new ModelRegistry(runtime), { scripted: "runtime-key" });
	expect(await new ModelRegistry(runtime).getApiKeyForProvider("scripted")).toBe("runtime-key");
	interceptStreams(new ModelRegistry(shared), AbortSignal.abort(), () => {});
	expect(runtime.streamSimple).toBe(ModelRuntime.prototype.streamSimple);
});

test("a session with no message can still be saved, and goes on saving", () => {
	const home = new TempHome({});
	onTestFinished(() => home.remove());
	const sessionManager = SessionManager.create(home.root, home.resolvePath("~/sessions"));
	sessionManager.appendCustomEntry("before");
	saveSession({ sessionManager });
	sessionManager.appendCustomEntry("after");
	const saved = SessionManager.open(sessionManager.getSessionFile()).getEntries();
	expect(saved.map(({ customType }) => customType)).toEqual(["before", "after"]);

	const shared = home.resolvePath("~/shared.jsonl");
	const late = SessionManager.open(shared);
	home.write({ "~/shared.jsonl": "Another Pi's" });
	saveSession({ sessionManager: late });
	expect(readFileSync(shared, "utf8")).toBe("Another Pi's");
});

test("Pi's loader still runs factories on their own", async () => {
	const failing = { name: "failing", factory: () => Promise.reject(new Error("no")) };
	const { extensions, errors } = await startExtensions([() => {}, failing], ".", SettingsManager.inMemory());
	expect([extensions.length, errors]).toEqual([1, [{ path: "<inline:failing>", error: "no" }]]);
});

test("a session's runner is reachable, and a view of it calls only the selected extensions", async () => {
	const calls = [];
	let sessionPi;
	const createFactory = (name) => (pi) => {
		sessionPi = pi;
		pi.on("tool_call", (_, ctx) => void calls.push(`${name} ${ctx.cwd}`));
	};
	const { extensions, runtime } = await startExtensions(["a", "b"].map(createFactory), ".", SettingsManager.inMemory());
	const runner = new ExtensionRunner(extensions, runtime, "/parent", SessionManager.inMemory(), undefined);
	runtime.getCommands = () => runner.getRegisteredCommands();
	const live = new LiveExtensions(sessionPi);
	await live.createView(live.list().slice(1), () => ({ cwd: "/view" })).emitToolCall({ type: "tool_call" });
	expect(calls).toEqual(["b /view"]);
	await runner.emit({ type: "session_shutdown" });
	expect(live.isShuttingDown).toBe(true);

	runtime.getCommands = () => [];
	expect(() => new LiveExtensions(sessionPi)).toThrow("moved its extension runner");
});

test("a session is reachable once it is bound, and expands a template without running input hooks", async () => {
	const home = new TempHome({ files: { "~/.pi/agent/prompts/audit.md": "Audit $1 for $2" } });
	onTestFinished(() => home.remove());
	let sessionPi;
	let contextAtLoad = "unset";
	const factory = (pi) => {
		sessionPi = pi;
		contextAtLoad = findSessionContext(pi);
		pi.on("input", () => ({ action: "handled" }));
	};
	const options = { cwd: home.project, agentDir: home.agentDir, settingsManager: SettingsManager.inMemory() };
	const resourceLoader = new DefaultResourceLoader({ ...options, noSkills: true, extensionFactories: [factory] });
	await resourceLoader.reload();
	const { session } = await createAgentSession({
		...options,
		resourceLoader,
		sessionManager: SessionManager.inMemory(),
	});
	onTestFinished(() => session.dispose());
	expect([contextAtLoad, findSessionContext(sessionPi)]).toEqual([undefined, undefined]);
	await session.bindExtensions({});
	expect(findSessionContext(sessionPi).cwd).toBe(home.project);
	expect(await expandPrompt(sessionPi, '/audit "the billing" leaks')).toBe("Audit the billing for leaks");
});
