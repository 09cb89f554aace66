import { cpSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import {
	HANGING_REPLY,
	hasMoved,
	listDeliveredResults,
	listDetachedFiles,
	listHosts,
	reopenAfterHost,
	startDetachedChild,
	waitForNoProcess,
	waitForRequest,
} from "../support/detach-harness.mjs";
import {
	BACKGROUND_CHILD,
	createBashCall,
	createDeferredReply,
	delay,
	FINAL_REPLY,
	READ_CALL,
	REPLY_PRICE,
	TestHarness,
	waitUntil,
} from "../support/harness.mjs";
import { useSshServer } from "../support/machine-harness.mjs";
import { RpcTestClient } from "../support/pi-process.mjs";
import { HAS_SSHD, HAS_TMUX } from "../support/prerequisites.mjs";
import { PACKAGE_DIRECTORY } from "../support/temp-home.mjs";
import { TmuxSession } from "../support/tmux-session.mjs";
import { startTuiWithPrompt } from "../support/tui-harness.mjs";

const ssh = useSshServer();
const FAULT_COUNT = Number(process.env.DETACH_FAULTS ?? 5);
const readSession = (file) =>
	readFileSync(file, "utf8")
		.trim()
		.split("\n")
		.map((line) => JSON.parse(line));
const listResults = (entries) =>
	entries.flatMap((entry) =>
		entry.customType === "subagent-result" ? entry.details.runs.map(({ result }) => result) : [],
	);

test("after kills and restarts at random points, each result arrives once and no cost is counted twice", async () => {
	const faultArbitrary = fc.record({
		signal: fc.constantFrom("SIGKILL", "SIGKILL", "SIGHUP", "SIGTERM"),
		// Pi can also be killed before it has opened the session, or during the import.
		waitsForStart: fc.boolean(),
		runMs: fc.noBias(fc.integer({ min: 0, max: 700 })),
		downMs: fc.noBias(fc.integer({ min: 0, max: 1500 })),
	});
	let shouldAnswer = false;
	const harness = await TestHarness.create({
		settings: { detach: true, defaultMaxTurns: 10_000 },
		child: ({ turn }) => (shouldAnswer ? FINAL_REPLY : delay(40, turn % 2 ? READ_CALL : createBashCall("sleep 0.1"))),
	});
	const names = ["a", "b", "c"];
	await harness.runTurn({ calls: names.map((name) => ["subagent", { name, task: "Work", background: true }]) });
	const { sessionFile } = await harness.pi.send("get_state");
	for (const { signal, waitsForStart, runMs, downMs } of await fc.sample(faultArbitrary, { numRuns: FAULT_COUNT })) {
		if (waitsForStart) await harness.pi.send("get_state");
		await delay(runMs);
		await harness.pi.stop(signal);
		await delay(downMs);
		harness.pi = new RpcTestClient(harness.home, [...harness.args, "--continue"]);
	}
	await harness.pi.send("get_state");
	await harness.pi.stop("SIGKILL");
	shouldAnswer = true;
	await reopenAfterHost(harness);

	const entries = readSession(sessionFile);
	const results = listResults(entries);
	expect(results.map(({ id, status }) => [id, status])).toEqual(names.map((name) => [name, "completed"]));
	const bookedCount = entries.filter(({ type }) => type === "usage").length;
	expect(Math.round(results.reduce((sum, { cost }) => sum + cost, 0) / REPLY_PRICE)).toBe(bookedCount);
	const savedReplies = results
		.flatMap((result) => readSession(result.sessionFile))
		.filter(({ message }) => message?.usage?.totalTokens);
	expect(bookedCount).toBeGreaterThanOrEqual(savedReplies.length);
	expect(bookedCount).toBeLessThanOrEqual(harness.childRequests.filter(({ answeredAt }) => answeredAt).length);
	await harness.pi.stop();
	await waitForNoProcess(harness);
	expect(listDetachedFiles(harness)).toEqual([]);
}, 600_000);

test("a killed host's run is interrupted, and of two Pi processes only one imports it", async () => {
	const child = (request) => (hasMoved(request) ? createBashCall("sleep 778") : HANGING_REPLY);
	const harness = await startDetachedChild({ child });
	const { sessionFile } = await harness.pi.send("get_state");
	await harness.pi.stop();
	await waitUntil(() => harness.home.isProcessRunning("sleep 778"));
	process.kill(listHosts(harness)[0].pid, "SIGKILL");
	await waitForNoProcess(harness);
	const clients = [0, 1].map(() => new RpcTestClient(harness.home, [...harness.args, "--continue"]));
	onTestFinished(() => Promise.all(clients.map((client) => client.stop("SIGKILL"))));
	await Promise.all(clients.map((client) => client.send("get_state")));
	const entries = readSession(sessionFile);
	expect(listResults(entries)).toMatchObject([
		{ status: "interrupted", errorMessage: expect.stringContaining("host exited") },
	]);
	expect(entries.filter(({ type }) => type === "usage")).toHaveLength(1);
	expect([harness.childRequests.length, harness.parentRequests.length]).toEqual([2, 2]);
	expect(listDetachedFiles(harness)).toEqual([]);
});

/** Starts a detached child from a copy of this package in `~/package`. */
async function startFromPackageCopy(child) {
	const harness = await TestHarness.create({ start: false, settings: { detach: true }, child });
	const copy = harness.home.resolvePath("~/package");
	for (const name of ["src", "agents", "package.json"])
		cpSync(join(PACKAGE_DIRECTORY, name), join(copy, name), { recursive: true });
	symlinkSync(join(PACKAGE_DIRECTORY, "node_modules"), join(copy, "node_modules"));
	harness.args = ["-e", copy];
	await harness.start();
	await harness.delegate(BACKGROUND_CHILD);
	await waitForRequest(harness, () => true);
	return harness;
}

test("a running host finishes its child after an update has removed its source files", async () => {
	const firstReply = createDeferredReply(createBashCall("echo a > new.txt"));
	const harness = await startFromPackageCopy((request) => {
		if (!hasMoved(request)) return HANGING_REPLY;
		return request.turn === 0 ? firstReply() : FINAL_REPLY;
	});
	await harness.pi.stop();
	await waitForRequest(harness, hasMoved);
	rmSync(harness.home.resolvePath("~/package/src"), { recursive: true });
	harness.args = ["-e", PACKAGE_DIRECTORY];
	firstReply.release();
	expect(await reopenAfterHost(harness)).toMatchObject([
		{ status: "completed", notes: [], changes: { files: [{ path: "new.txt" }] } },
	]);
});

test("an update of the package before the hand-off interrupts the run, with that reason", async () => {
	const harness = await startFromPackageCopy(() => HANGING_REPLY);
	harness.home.write({ "~/package/src/lib/added.ts": "// New." });
	await harness.pi.stop();
	expect(await reopenAfterHost(harness)).toMatchObject([
		{ status: "interrupted", errorMessage: expect.stringContaining("updated") },
	]);
	expect(harness.childRequests).toHaveLength(1);
});

test("a run whose log cannot be written is no longer detached, and says so", async () => {
	const reply = Promise.withResolvers();
	const harness = await startDetachedChild({ child: ({ turn }) => (turn === 0 ? reply.promise : FINAL_REPLY) });
	const name = listDetachedFiles(harness).find((candidate) => candidate.startsWith("run-"));
	const logFile = harness.home.resolvePath(`~/.pi/agent/subagent-sessions/.detached/${name}/log.jsonl`);
	rmSync(logFile);
	// A directory makes every append fail, also for root.
	harness.home.write({ [`${logFile}/entry`]: "" });
	reply.resolve(READ_CALL);
	await waitUntil(async () => (await listDeliveredResults(harness)).length > 0);
	await harness.pi.waitForIdle();
	expect(await listDeliveredResults(harness)).toMatchObject([
		{ status: "completed", notes: [expect.stringContaining("no longer detached")] },
	]);
	expect(await harness.getBilledReplyCount()).toBe(harness.modelServer.replyCount);
	await waitUntil(() => harness.home.listProcesses().length === 1);
});

test("a foreground child that cannot be detached stays in the foreground", async () => {
	const child = createDeferredReply();
	const harness = await TestHarness.create({ child });
	const result = harness.delegate({ name: "alpha" });
	await waitForRequest(harness, () => true);
	// A directory in place of the spec makes the save fail halfway, also for root.
	const [{ sessionId }] = harness.getJournalEntries("started").map(({ run }) => run);
	harness.home.write({ [`~/.pi/agent/subagent-sessions/.detached/run-${sessionId}.1/spec.json/entry`]: "" });
	expect(await harness.runCommand("detach alpha")).toContain("alpha cannot be detached");
	child.release();
	expect(await result).toMatchObject({ status: "completed", text: FINAL_REPLY.text });
	expect(listDetachedFiles(harness)).toEqual([]);
});

test.runIf(HAS_SSHD)("a child on a machine keeps its files through a hand-off", async () => {
	const replies = [createBashCall("echo a > remote.txt"), HANGING_REPLY];
	const movedReplies = [createBashCall("cat remote.txt"), FINAL_REPLY];
	const harness = await startDetachedChild({
		settings: { machines: { box: { command: ssh.server.createCommand() } } },
		input: { machine: "box" },
		requestCount: 2,
		child: (request) => (hasMoved(request) ? movedReplies.shift() : replies[request.turn]),
	});
	await harness.pi.stop();
	expect(await reopenAfterHost(harness)).toMatchObject([
		{ status: "completed", changes: { files: [{ path: "remote.txt" }] } },
	]);
	expect(harness.childRequests.at(-1).results.at(-1).trim()).toBe("a");
});

test.runIf(HAS_TMUX)("D detaches a child, the terminal closes, and the next Pi shows its result", async () => {
	const child = (request) => (hasMoved(request) ? FINAL_REPLY : createBashCall("sleep 779"));
	const call = { calls: [["subagent", { ...BACKGROUND_CHILD, task: "Work" }]] };
	const { harness, terminal } = await startTuiWithPrompt(120, call, { child });
	await waitUntil(() => harness.home.isProcessRunning("sleep 779"));
	await terminal.waitForText("Noted.");
	await terminal.submit("/new");
	await terminal.waitForText("Detach them and leave");
	terminal.sendKeys("Escape");
	await terminal.waitForTextRemoved("Detach them and leave");
	terminal.sendKeys("M-a");
	await terminal.waitForText("D detach");
	terminal.sendKeys("D");
	await terminal.waitForText(/alpha ↗.*running · detached/);
	terminal.runTmux("kill-window");
	await waitForNoProcess(harness);
	expect(harness.childRequests.at(-1).prompts.at(-1)).toMatch(/may have run in part.*\n.*sleep 779/);
	// The first terminal's teardown ends this tmux server, which has the same socket.
	const nextTerminal = new TmuxSession(harness.home, [...harness.args, "--continue"]);
	await nextTerminal.waitForText(/✓ alpha[\s\S]*THE-ANSWER/);
});

test.runIf(HAS_TMUX)("the Detach choice before a session switch moves the child to the host", async () => {
	const child = (request) => (hasMoved(request) ? FINAL_REPLY : HANGING_REPLY);
	const call = { calls: [["subagent", { ...BACKGROUND_CHILD, task: "Work" }]] };
	const { harness, terminal } = await startTuiWithPrompt(120, call, { child });
	await waitUntil(() => harness.childRequests.length === 1);
	await terminal.waitForText("Noted.");
	await terminal.submit("/new");
	await terminal.waitForText("Detach them and leave");
	terminal.sendKeys("Down", "Down");
	await terminal.waitForText("→ Detach them and leave");
	terminal.sendKeys("Enter");
	await waitForRequest(harness, hasMoved);
	terminal.runTmux("kill-window");
	await waitForNoProcess(harness);
	const nextTerminal = new TmuxSession(harness.home, [...harness.args, "--continue"]);
	await nextTerminal.waitForText(/✓ alpha[\s\S]*THE-ANSWER/);
});
