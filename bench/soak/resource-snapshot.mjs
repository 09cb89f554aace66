import { readdirSync } from "node:fs";
import { setTimeout as delay } from "node:timers/promises";
import { MB } from "../support/statistics.mjs";

/** Long enough for idle connections to the model to close, and for Pi's 15 s timer of a session switch to fire. */
const IDLE_DELAY_MS = 16_000;

/** Measures Pi's resource usage while it is idle. No count may grow with the number of runs. */
export async function captureResourceSnapshot(harness, sshServer) {
	const { home, pi } = harness;
	await delay(IDLE_DELAY_MS);
	const { heapBytes, sessionBytes, timers, listeners, handles } = JSON.parse(await harness.runCommand("/probe"));
	const countOutputLines = (command) => home.runShell(command).split("\n").filter(Boolean).length;
	const countEntries = (directory) => countOutputLines(`ls -A ~/.pi/agent/${directory} 2>/dev/null || true`);
	return {
		heapMb: heapBytes / MB,
		sessionMb: sessionBytes / MB,
		processCounts: { "Listeners on the process and its streams": listeners, "File handles": handles },
		leftoverCounts: {
			Timers: timers,
			"Other processes": home.listProcesses().filter(({ pid }) => pid !== pi.process.pid).length,
			Worktrees: countEntries("subagent-worktrees"),
			"Lock files": countEntries("subagent-changes/locks"),
			"Files and locks of detached runs": countEntries("subagent-sessions/.detached"),
			Branches: countOutputLines("git branch --list 'subagent/*'"),
			"Temporary directories": readdirSync(home.env.TMPDIR).filter((name) => name.startsWith("pi-deputy")).length,
			...(sshServer && {
				"Processes on the machine": sshServer.listProcesses().length,
				"Run directories on the machine": sshServer.listRunDirectories().length,
			}),
		},
	};
}
