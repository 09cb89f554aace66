// Detached children and the operating system: a full disk, a reboot, and secrets that other programs could read.
import { spawn } from "node:child_process";
import { globSync, mkdirSync, readFileSync, realpathSync, renameSync, rmSync, statSync, utimesSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { readStartTime } from "../../src/lib/processes.ts";
import {
	HANGING_REPLY,
	hasMoved,
	listDeliveredResults,
	listDetachedFiles,
	reopenAfterHost,
	startDetachedChild,
	waitForNoProcess,
	waitForRequest,
} from "../support/detach-harness.mjs";
import { createExtensionFile } from "../support/extension-fixtures.mjs";
import {
	BACKGROUND_CHILD,
	createBashCall,
	createDeferredReply,
	FINAL_REPLY,
	formatRoleFile,
	READ_CALL,
	TestHarness,
	waitUntil,
} from "../support/harness.mjs";
import { HAS_BUBBLEWRAP } from "../support/prerequisites.mjs";

const BUBBLEWRAP = ["bwrap", "--dev-bind", "/", "/", "--die-with-parent"];
const LONG_REPLY = { ...READ_CALL, text: "HALF-WAY ".repeat(1000) };
const listPiProcesses = ({ home }) => home.listProcesses().filter(({ command }) => command === "pi");

/** Starts a detached child. Its files and, by default, the parent session are on a small disk, which lasts as long as this Pi. */
async function startOnSmallDisk(child, sessionDirectory = "~/.pi/agent/subagent-sessions/parents") {
	const harness = await TestHarness.create({ start: false, settings: { detach: true }, child });
	const disk = harness.home.resolvePath("~/.pi/agent/subagent-sessions");
	mkdirSync(disk);
	harness.home.launcher = [...BUBBLEWRAP, "--size", "4000000", "--tmpfs", disk];
	await harness.start("--session-dir", harness.home.resolvePath(sessionDirectory));
	await harness.delegate(BACKGROUND_CHILD);
	await waitForRequest(harness, () => true);
	const [{ pid }] = listPiProcesses(harness);
	const mountedDisk = `/proc/${pid}/root${disk}`;
	const { sessionFile } = await harness.pi.send("get_state");
	return Object.assign(harness, {
		fillDisk: (freeBytes = 0) =>
			harness.home.runShell(`cd ${mountedDisk}; cat /dev/zero >>filler; truncate -s -${freeBytes} filler`),
		freeDisk: () => rmSync(`${mountedDisk}/filler`),
		reopenSession: () => harness.pi.send("switch_session", { sessionPath: sessionFile }),
	});
}

/** Reads the session from its file, so that only saved entries count. */
async function expectOneResultAndFullCost(harness, expected) {
	await harness.runTurn();
	await harness.pi.send("new_session");
	await harness.reopenSession();
	expect(await listDeliveredResults(harness)).toMatchObject([expected]);
	expect(await harness.getBilledReplyCount()).toBe(harness.modelServer.replyCount);
	await waitUntil(() => listPiProcesses(harness).length === 1);
}

test.runIf(HAS_BUBBLEWRAP)(
	"a disk that fills up under the host loses neither the last reply nor its cost",
	async () => {
		const reply = createDeferredReply(LONG_REPLY);
		const harness = await startOnSmallDisk((request) => (hasMoved(request) ? reply() : HANGING_REPLY));
		await harness.pi.send("new_session");
		await waitForRequest(harness, hasMoved);
		harness.fillDisk();
		reply.release();
		await waitUntil(() => listPiProcesses(harness).length === 1);
		harness.fillDisk();
		await harness.reopenSession();
		harness.freeDisk();
		await expectOneResultAndFullCost(harness, {
			status: "interrupted",
			errorMessage: expect.stringContaining("ENOSPC"),
			text: expect.stringContaining("HALF-WAY"),
		});
	},
);

test.runIf(HAS_BUBBLEWRAP).each([
	["is full", 0, { notes: [expect.stringContaining("ENOSPC")] }],
	["cannot hold the session's copy", 100_000, { errorMessage: expect.stringContaining("No space left on device") }],
])("a disk that %s at the hand-off interrupts the run with that reason", async (_, freeBytes, expected) => {
	const harness = await startOnSmallDisk(() => HANGING_REPLY);
	await harness.runTurn({ text: "x".repeat(300_000) });
	harness.fillDisk(freeBytes);
	await harness.pi.send("new_session");
	await waitUntil(() => harness.home.listProcesses().every(({ command }) => !command.includes("pi-deputy-standby")));
	await waitUntil(() => listPiProcesses(harness).length === 1);
	harness.freeDisk();
	await harness.reopenSession();
	await expectOneResultAndFullCost(harness, {
		status: "interrupted",
		...expected,
	});
	expect(harness.childRequests).toHaveLength(1);
});

test.runIf(HAS_BUBBLEWRAP)("a steer and a stop that a full disk holds up reach the host later", async () => {
	const harness = await startOnSmallDisk(() => HANGING_REPLY, "~/parents");
	await harness.pi.send("new_session");
	await waitForRequest(harness, hasMoved);
	await harness.reopenSession();
	harness.fillDisk();
	await harness.control("steer", "alpha", "NEW-COURSE");
	const stopOutput = harness.runCommand("stop alpha");
	await waitUntil(async () => (await harness.control("steer", "alpha", "LATE")).output.includes("is ending"));
	harness.freeDisk();
	await waitUntil(() => listPiProcesses(harness).length === 1);
	expect(await stopOutput).toContain("Stopped alpha");
	await expectOneResultAndFullCost(harness, { status: "stopped" });
	const { messages } = await harness.pi.send("get_messages");
	expect(JSON.stringify(messages.find(({ customType }) => customType === "subagent-result").content)).toContain(
		"NEW-COURSE",
	);
});

test.runIf(HAS_BUBBLEWRAP)("a disk that fills up under Pi ends the run with one result and its cost", async () => {
	const reply = createDeferredReply(LONG_REPLY);
	const harness = await startOnSmallDisk(({ turn }) => (turn === 0 ? reply() : FINAL_REPLY));
	harness.fillDisk();
	reply.release();
	await waitUntil(() => harness.pi.events.some(({ message }) => String(message).includes("no longer detached")));
	harness.freeDisk();
	await harness.control("wait", "alpha");
	await harness.pi.send("new_session");
	await harness.reopenSession();
	await harness.runTurn();
	expect(harness.parentRequests.at(-1).context.split("HALF-WAY ".repeat(1000).trim())).toHaveLength(2);
	expect(await harness.getBilledReplyCount()).toBe(harness.modelServer.replyCount);
});

test("after a reboot that reuses process ids, the run is interrupted with its work and cost, and resumes", async () => {
	const replies = [createBashCall("echo a > tree.txt"), HANGING_REPLY];
	const harness = await startDetachedChild({
		input: { worktree: true },
		child: (request) => (hasMoved(request) ? (replies.shift() ?? FINAL_REPLY) : HANGING_REPLY),
	});
	const { home } = harness;
	await harness.pi.stop();
	await waitUntil(() => replies.length === 0);
	// All are stopped first, so that no watchdog reacts to the death of another.
	const pids = home.listProcesses().map(({ pid }) => pid);
	for (const signal of ["SIGSTOP", "SIGKILL"]) for (const pid of pids) process.kill(pid, signal);
	await waitForNoProcess(harness);
	home.runShell('find "$TMPDIR" -mindepth 1 -maxdepth 1 ! -type l -exec rm -rf {} +');
	// Each lock predates the boot, and an unrelated process now has its holder's id and start time.
	const unrelated = spawn("sleep", ["600"]);
	onTestFinished(() => unrelated.kill());
	const holder = new RegExp(`\\.(${pids.join("|")})\\.\\w+`);
	const locks = home
		.runShell("find ~ -type f -size 0")
		.split("\n")
		.filter((path) => holder.test(path));
	expect(locks.length).toBeGreaterThanOrEqual(2);
	for (const path of locks) {
		utimesSync(path, 1, 1);
		renameSync(path, path.replace(holder, `.${unrelated.pid}.${readStartTime(unrelated.pid)}`));
	}

	expect(await reopenAfterHost(harness)).toMatchObject([
		{ status: "interrupted", changes: { files: [{ path: "tree.txt" }] } },
	]);
	expect(await harness.getBilledReplyCount()).toBe(harness.modelServer.replyCount);
	expect([harness.childRequests.length, listDetachedFiles(harness), unrelated.signalCode]).toEqual([3, [], null]);
	expect(await harness.delegate({ resume: "alpha", background: false })).toMatchObject({ status: "completed" });
	await harness.control("apply", "alpha");
	expect(home.read("tree.txt")).toBe("a\n");
});

test.runIf(HAS_BUBBLEWRAP)(
	"keys and flags reach the host and its subprocess through no file or command line",
	async () => {
		const extension = `
		pi.registerFlag("token", { type: "string" });
		// Some extensions need their flag while they load, which is before Pi sets it.
		const hasArgument = process.argv.some((argument) => argument.endsWith("SECRET-FLAG"));
		pi.on("session_start", (_, ctx) => {
			const line = [ctx.mode, hasArgument, pi.getFlag("token") === "SECRET-FLAG"].join() + "\\n";
			require("node:fs").appendFileSync(process.env.HOME + "/starts", line);
		});`;
		const harness = await TestHarness.create({
			start: false,
			settings: { detach: true },
			files: { ...createExtensionFile(extension), "~/.pi/agent/agents/isolated.md": formatRoleFile("process: true") },
			args: ["--token=SECRET-FLAG", "--model", "scripted/gpt-main", "--api-key", "SECRET-KEY"],
			child: () => HANGING_REPLY,
		});
		const { home } = harness;
		// In this mode bash backs a here-document with a temporary file, as the /bin/sh of macOS does.
		home.launcher = [...BUBBLEWRAP, "--setenv", "BASH_COMPAT", "50", "--bind", "/bin/bash", realpathSync("/bin/sh")];
		await harness.start();
		const userPids = home.listProcesses().map(({ pid }) => pid);
		const listOurProcesses = () => home.listProcesses().filter(({ pid }) => !userPids.includes(pid));
		const commands = new Set();
		// Pi hides its arguments once it has started, so they are sampled throughout.
		const waitWhileSampling = (predicate) =>
			waitUntil(() => {
				for (const { command } of listOurProcesses()) commands.add(command);
				return harness.childRequests.some(predicate);
			});
		await Promise.all([harness.delegate({ ...BACKGROUND_CHILD, agent: "isolated" }), waitWhileSampling(() => true)]);
		await Promise.all([harness.pi.send("new_session"), waitWhileSampling(hasMoved)]);

		const descriptors = listOurProcesses().flatMap(({ pid }) => globSync(`/proc/${pid}/fd/*`));
		const openFiles = descriptors.filter((path) => statSync(path, { throwIfNoEntry: false })?.isFile());
		expect.soft(openFiles.filter((path) => readFileSync(path, "utf8").includes("SECRET-KEY"))).toEqual([]);
		expect.soft([...commands].filter((command) => command.includes("SECRET"))).toEqual([]);
		expect.soft(home.runShell("grep -rl SECRET ~/.pi/agent/subagent-sessions || :")).toBe("");
		expect(harness.childRequests.at(-1).authorization).toBe("Bearer SECRET-KEY");
		expect(new Set(home.read("~/starts").trim().split("\n"))).toEqual(new Set(["rpc,true,true", "print,true,true"]));
	},
);
