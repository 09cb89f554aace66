// A container that has nothing but BusyBox and git, so it also proves that remote.sh needs neither bash nor GNU tools.
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { waitUntil } from "../support/harness.mjs";
import { defineMachineHarness, openConnection, runRemoteCommand } from "../support/machine-harness.mjs";
import { readTree } from "../support/worktree-harness.mjs";

const BUILD_SCRIPT = `mkdir -p bin tmp etc; cp "$(command -v busybox)" "$(command -v git)" bin
for name in $(busybox --list); do [ -e bin/$name ] || ln -s busybox bin/$name; done
cp --parents -L $(ldd bin/git bin/busybox 2>/dev/null | grep -o '/[^ ]*\\.so[^ ]*') .`;

test("a child works in a Podman container, which ends with the connection", async ({ skip }) => {
	skip(spawnSync("sh", ["-c", "command -v podman && command -v runc && command -v busybox"]).status !== 0, "no Podman");
	const directory = mkdtempSync(join(tmpdir(), "deputy-podman-"));
	onTestFinished(() => rmSync(directory, { recursive: true, force: true, maxRetries: 10 }));
	execFileSync("sh", ["-ec", `mkdir rootfs; cd rootfs; ${BUILD_SCRIPT}`], { cwd: directory });
	const options = [
		...["--root", join(directory, "root"), "--runroot", join(directory, "run"), "--tmpdir", join(directory, "tmp")],
		...["--runtime", "runc", "--storage-driver", "vfs", "--cgroup-manager", "cgroupfs", "--events-backend", "none"],
	];
	const runArguments = [
		...options,
		"run",
		"--rm",
		"-i",
		"--network=none",
		"--ulimit=nofile=1024:1024",
		"--ulimit=nproc=4096:4096",
		"--rootfs",
		join(directory, "rootfs"),
	];
	skip(spawnSync("podman", [...runArguments, "true"]).status !== 0, "Podman cannot start a container here");
	const command = ["podman", ...runArguments];

	const harness = defineMachineHarness(() => command).create("head -c 2000000 /dev/urandom >data");
	await harness.runChild("test ! -e /usr/bin/env && cp data copy && chmod 600 copy");
	await harness.apply();
	const { data, copy } = readTree(harness.project);
	expect(copy === data.replace(/^\d+/, "600")).toBe(true);

	const connection = await openConnection(command);
	await runRemoteCommand(connection, "setsid sleep 600 >/dev/null 2>&1 &");
	expect((await connection.killProcesses()).join()).toContain("sleep 600");
	await connection.close();
	await waitUntil(() => String(execFileSync("podman", [...options, "ps", "--all", "--quiet"])) === "");
});
