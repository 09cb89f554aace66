import { describe, expect, test } from "vitest";
import { createBashCall, createReplySequence, FINAL_REPLY, TestHarness, waitUntil } from "../support/harness.mjs";
import { useSshServer } from "../support/machine-harness.mjs";
import { HAS_SSHD } from "../support/prerequisites.mjs";

const ssh = useSshServer();
const WRITE_CALL = createBashCall("echo saved >first");
const HANGING_CALL = createBashCall("echo late >second; setsid env -u PATH sleep 601 & sleep 600");

async function startHangingChild(command, settings) {
	const child = createReplySequence(WRITE_CALL, HANGING_CALL, FINAL_REPLY);
	const harness = await TestHarness.create({ settings: { ...settings, machines: { box: { command } } }, child });
	await harness.delegate({ name: "w", machine: "box", background: true });
	await waitUntil(() => ["sleep 600", "sleep 601"].every((text) => ssh.server.listProcesses().includes(text)));
	return harness;
}

const waitForCleanup = () =>
	waitUntil(() => ssh.server.listProcesses().length + ssh.server.listRunDirectories().length === 0);

describe.skipIf(!HAS_SSHD)("a machine", () => {
	test.each([
		["drops", (proxy) => proxy.drop(), undefined],
		["goes silent", (proxy) => Object.assign(proxy, { isSilent: true }), 5000],
	])(
		"whose connection %s fails the run, keeps the last checkpoint and ends its commands",
		async (_, breakConnection, stallMs) => {
			const proxy = await ssh.server.createProxy();
			const harness = await startHangingChild(proxy.command, { stallMs });
			breakConnection(proxy);
			const { output } = await harness.control("wait", "w");
			expect(output).toMatch(/status: failed.*connection to the machine box was lost.*last checkpoint/s);
			await waitForCleanup();
			await harness.control("apply", "w");
			expect([harness.home.runShell("git status --short"), harness.childRequests.length]).toEqual(["?? first\n", 2]);
		},
	);

	test("ends its commands on a stop, and returns what they wrote", async () => {
		const harness = await startHangingChild(ssh.server.createCommand());
		expect((await harness.control("stop", "w")).output).toMatch(
			/status: stopped.*were killed.*sleep 601.*first.*second/s,
		);
		await waitForCleanup();
	});

	test("ends its commands when Pi is killed, and the next Pi has the last checkpoint", async () => {
		const harness = await startHangingChild(ssh.server.createCommand());
		harness.pi.process.kill("SIGKILL");
		await waitForCleanup();
		await harness.start("-c");
		await harness.control("apply", "w");
		expect(harness.home.read("first")).toBe("saved\n");
	});

	test.each([
		["a small tree", 0],
		["a large tree, whose checkpoint overlaps the answer", 1100],
	])("whose disk fills fails the run, and keeps the last checkpoint of %s", async (_, fileCount) => {
		const command = ["bwrap", "--dev-bind", "/", "/", "--size", "2000000", "--tmpfs", "/tmp", "--chdir", "/"];
		const child = createReplySequence(WRITE_CALL, createBashCall("cat /dev/urandom >large"), FINAL_REPLY);
		const files = Object.fromEntries(Array.from({ length: fileCount }, (_, index) => [`data/${index}`, ""]));
		const harness = await TestHarness.create({ settings: { machines: { box: { command } } }, child, files });
		expect(await harness.delegate({ machine: "box" })).toMatchObject({
			status: "failed",
			errorMessage: expect.stringMatching(/No space left|Out of diskspace/),
			changes: { files: [{ path: "first" }] },
		});
	});
});
