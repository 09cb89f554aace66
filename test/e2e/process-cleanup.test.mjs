import { describe, expect, test } from "vitest";
import { createBashCall, createReplySequence, FINAL_REPLY, TestHarness, waitUntil } from "../support/harness.mjs";
import { HAS_BUBBLEWRAP, HAS_TMUX } from "../support/prerequisites.mjs";
import { createShellHarness, runChildCommands } from "../support/shell-harness.mjs";

describe.runIf(process.platform === "linux")("commands that leave their process group", () => {
	const formatBackgroundCommand = (command) => `${command} >/dev/null 2>&1 &`;

	test("are killed when their run ends, without affecting a sibling's commands", async () => {
		const child = ({ prompts }) => createBashCall(`timeout 500 env -i HOME="$HOME" sleep ${prompts[0]}; true`);
		const harness = await TestHarness.create({ child });
		for (const task of ["411", "412"]) await harness.delegate({ task, name: `n${task}`, background: true });
		await waitUntil(() => harness.home.isProcessRunning("sleep 411") && harness.home.isProcessRunning("sleep 412"));
		await harness.control("stop", "n411");
		await waitUntil(() => !harness.home.isProcessRunning("sleep 411"), 5000);
		expect(harness.home.isProcessRunning("sleep 412")).toBe(true);
		await harness.pi.stop("SIGKILL");
		await waitUntil(() => harness.home.listProcesses().length === 0, 5000);
	});

	test.each([undefined, "SIGKILL"])(
		"are killed when Pi exits (%s) if they are daemons, unless they opt out",
		async (signal) => {
			const harness = await createShellHarness();
			const daemons = [
				`(trap "" TERM; exec setsid env -i HOME="$HOME" sleep 413)`,
				"(ulimit -Sm hard; exec setsid sleep 414)",
			];
			await runChildCommands(harness, "worker", [...daemons.map(formatBackgroundCommand), "sleep 0.2"]);
			expect([
				harness.home.isProcessRunning("sleep 413"),
				harness.home.runShell("ls $TMPDIR").includes("pi-deputy"),
			]).toEqual([true, false]);
			await harness.pi.stop(signal);
			await waitUntil(() => harness.home.listProcesses().length === 1, 5000);
			expect(harness.home.isProcessRunning("sleep 414")).toBe(true);
		},
	);

	test.runIf(HAS_TMUX)("are not killed if they are a tmux server, which may host the user's sessions", async () => {
		const harness = await createShellHarness();
		const tmux = "tmux -S ~/tmux.socket new-session -d sleep";
		await runChildCommands(harness, "worker", [`${tmux} 416`]);
		harness.home.runShell(`${tmux} 417`);
		await harness.pi.stop();
		await waitUntil(() => !harness.home.listProcesses().some(({ command }) => command.includes("pi-deputy-reaper")));
		expect(harness.home.isProcessRunning("sleep 417")).toBe(true);
	});

	test("are killed before the run's changes are collected", async () => {
		const harness = await createShellHarness();
		harness.commands = [
			formatBackgroundCommand("timeout 20 sh -c 'while :; do n=$((n+1)); : >made$n; sleep 0.002; done'"),
			"sleep 0.1",
		];
		const { changes } = await harness.delegate();
		expect(changes.files).toHaveLength(Number(harness.home.runShell("ls made* | wc -l")));
	});

	test.runIf(HAS_BUBBLEWRAP)("are killed with Pi when the user's shell has its own PID namespace", async () => {
		const files = {
			"~/namespace-shell": '#!/bin/sh\nexec bwrap --dev-bind / / --unshare-pid --proc /proc bash "$@"\n',
		};
		const harness = await TestHarness.create({
			files,
			child: () => createBashCall("sleep 415"),
			piSettings: { shellPath: "~/namespace-shell" },
		});
		harness.home.runShell("chmod +x ~/namespace-shell");
		await harness.delegate({ background: true });
		await waitUntil(() => harness.home.isProcessRunning("sleep 415"));
		await harness.pi.stop("SIGKILL");
		await waitUntil(() => harness.home.listProcesses().length === 0, 5000);
	});
});

test.runIf(HAS_BUBBLEWRAP)(
	"a shell that is PID 1 in its namespace causes no unrelated process to be killed",
	async () => {
		const files = { "~/namespace-shell": '#!/bin/sh\nexec bwrap --dev-bind / / --unshare-pid --as-pid-1 bash "$@"\n' };
		const child = createReplySequence(createBashCall("echo PID=$$"), FINAL_REPLY);
		const harness = await TestHarness.create({
			files,
			child,
			piSettings: { shellPath: "~/namespace-shell" },
			start: false,
		});
		harness.home.runShell("chmod +x ~/namespace-shell");
		// kill(-1) signals every process, so Pi runs in its own PID namespace to contain a regression.
		harness.home.launcher = ["bwrap", "--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "--die-with-parent"];
		await harness.start();
		expect((await harness.delegate()).status).toBe("completed");
		expect(harness.childRequests.at(-1).context).toContain("PID=1");
		await waitUntil(() => !harness.home.runShell("ls $TMPDIR").includes("pi-deputy"));
		expect(await harness.countInParentContext("THE-ANSWER")).toBe(1);
	},
);

test("commands keep their environment and are killed with the run after the temporary directory is emptied", async () => {
	const laterCall = createBashCall('sleep 416 >/dev/null 2>&1 & echo "child=$PI_SUBAGENT"');
	const harness = await TestHarness.create({
		child: createReplySequence(createBashCall('rm -rf "$TMPDIR"/pi-deputy-*'), laterCall, FINAL_REPLY),
	});
	await harness.delegate();
	expect(harness.childRequests.at(-1).results.at(-1)).toContain("child=1");
	await waitUntil(() => !harness.home.isProcessRunning("sleep 416"), 5000);
});
