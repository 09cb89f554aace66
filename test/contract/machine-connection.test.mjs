import { spawnSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { describe, expect, test, vi } from "vitest";
import { defineMachineHarness, openConnection, runRemoteCommand, useSshServer } from "../support/machine-harness.mjs";
import { waitUntil } from "../support/pi-process.mjs";
import { HAS_SSHD } from "../support/prerequisites.mjs";
import { COMMIT, readTree, STRIP_FILTER, signal } from "../support/worktree-harness.mjs";

const ssh = useSshServer();
const SshHarness = defineMachineHarness(() => ssh.server.createCommand());

async function runTurn(harness, child, command) {
	await child.workspace.prepareToolCall("command", signal);
	await harness.runChildCommand(child, command);
	await child.workspace.saveCheckpoint();
}

test.each([
	["is not installed", ["pi-deputy-no-such-engine"], /ENOENT/],
	["asks for a password", ["sh", "-c", "printf 'Password: ' >&2; sleep 60"], /asked for input.*Password:/],
	["never answers", ["sh", "-c", "sleep 60"], /did not answer/],
	["has no git", ["sh", "-c", "PATH=/nonexistent exec /bin/sh"], /git is not installed/],
])("an engine that %s is refused with its cause", async (_, command, cause) => {
	await expect(openConnection(command, { stallMs: 3000 })).rejects.toThrow(cause);
});

test("an engine that exports its environment gets only passEnv, and its banner is no part of a reply", async () => {
	vi.stubEnv("PROVIDER_KEY", "secret");
	vi.stubEnv("CLUSTER", "passed");
	const connection = await openConnection(["sh", "-c", 'echo Welcome; exec "$0"'], { passEnv: ["CLUSTER"] });
	expect((await runRemoteCommand(connection, 'echo "[$PROVIDER_KEY] $CLUSTER"')).output).toBe("[] passed\n");
});

describe.skipIf(!HAS_SSHD)("over SSH", () => {
	test("output streams, and a background writer disturbs no later reply", async () => {
		const connection = await openConnection(ssh.server.createCommand());
		const controller = new AbortController();
		const options = { onData: () => controller.abort(), signal: controller.signal };
		expect((await runRemoteCommand(connection, "echo started; sleep 600", options)).exitCode).toBe(137);
		await runRemoteCommand(connection, "trap '' PIPE; while :; do echo noise; sleep 0.01; done 2>&- &");
		const input = randomBytes(2_500_000);
		expect((await connection.runOperation(["cat"], { input })).equals(input)).toBe(true);
		await connection.close();
		expect(ssh.server.listProcesses().filter((command) => command.includes("noise"))).toEqual([]);
	});

	test("closing a connection that is OpenSSH's control master leaves the others that share it", async () => {
		const options = ["-o", "ControlMaster=auto", "-o", `ControlPath=${ssh.server.directory}/control`];
		const command = ssh.server.createCommand().toSpliced(1, 0, ...options);
		const master = await openConnection(command);
		const sibling = await openConnection(command);
		await master.close();
		expect((await runRemoteCommand(sibling, "echo alive")).output).toBe("alive\n");
		await sibling.close();
		await waitUntil(() => !existsSync(`${ssh.server.directory}/control`));
	});

	test("a command or path with a NUL byte is rejected, and later requests are unaffected", async () => {
		const connection = await openConnection(ssh.server.createCommand());
		await expect(runRemoteCommand(connection, "ec\0ho text")).rejects.toThrow("NUL byte");
		const input = randomBytes(10_000);
		await expect(connection.runOperation(["write_file", "./a\0b"], { input })).rejects.toThrow("NUL byte");
		expect((await connection.runOperation(["cat"], { input })).equals(input)).toBe(true);
	});

	test("exact bytes, odd names, links and nested repositories go both ways", async () => {
		const setup = `${STRIP_FILTER}; echo '*.txt text eol=crlf' >>.gitattributes; echo OUTPUT >n.ipynb; mkdir -p was-directory empty; touch was-directory/file was-file; ${COMMIT}; git init -q nested; echo a >nested/file`;
		const command = `test -d empty; cat n.ipynb notes.txt nested/file >copy.txt; echo b >>nested/file; git init -q new; touch new/file "$(printf 'a\\nb\\377')"; rm -r was-directory was-file; ln -s /tmp was-directory; mkdir was-file; touch was-file/file; chmod +x notes.txt`;
		const [actual, expected] = [SshHarness.create(setup), SshHarness.create(`${setup}; ${command}`)];
		await actual.runChild(command);
		await actual.apply();
		expect(readTree(actual.project)).toEqual(readTree(expected.project));
	});

	test("a file that is replaced by a FIFO counts as deleted, and the other changes are saved", async () => {
		const { changes } = await SshHarness.create().runChild("rm notes.txt; mkfifo notes.txt new-fifo; echo text >new");
		expect(changes?.files.map(({ path }) => path)).toEqual(["new", "notes.txt"]);
	});

	test("new ignored files come back for a resume, but neither dependencies nor the cache hold them", async () => {
		const harness = SshHarness.create("", {
			".gitignore": "out\nnode_modules\n.env\n",
			".worktreeinclude": ".env",
			".env": "INCLUDED-SECRET",
		});
		const { changes } = await harness.runChild("mkdir out node_modules; cp .env out/report; touch node_modules/a");
		expect(changes.ignored).toEqual(["out/"]);
		expect((await harness.runChild("cat out/report; test ! -e node_modules")).output).toBe("INCLUDED-SECRET");
		const objectId = harness.runShell("git hash-object .env").trim();
		const listCache = `for index in ${ssh.server.remoteTemp}/*/cache/*/*.idx; do git show-index <$index; done`;
		expect(harness.runShell(listCache)).not.toContain(objectId);
	});

	test("a checkpoint has the ignored files, also those written in the setup command's output", async () => {
		const harness = SshHarness.create("", { ".gitignore": "out\nbuilt\n*.log\n" });
		const child = await harness.open();
		const setup = "mkdir built; touch built/unchanged built/edited";
		await child.workspace.runSetup(() => harness.runChildCommand(child, setup));
		await runTurn(harness, child, "mkdir out; git init -q out/clone; echo 1 | tee out/clone/a out/removed run.log");
		await runTurn(harness, child, "rm out/removed; echo 2 | tee -a built/edited out/later >>run.log");
		await runTurn(harness, child, `touch -t 200001010000 old; mv old built/moved; touch "$(printf 'a\\nb.log')"`);
		await child.workspace.connection.close();
		expect((await child.close()).notes.join()).toMatch(/last checkpoint/);
		const expected = {
			"a\nb.log": "644 ",
			"built/edited": "644 2\n",
			"built/moved": "644 ",
			"out/clone/a": "644 1\n",
			"out/later": "644 2\n",
			"run.log": "644 1\n2\n",
		};
		expect(readTree(child.path)).toEqual({ ...readTree(harness.project), ...expected });
	});

	test("an ignored path can move behind a link between checkpoints", async () => {
		const harness = SshHarness.create("", { ".gitignore": "out\n", "old/source": "text\n" });
		const child = await harness.open();
		await runTurn(harness, child, "mkdir old/out; echo built >old/out/file");
		await runTurn(harness, child, "mv old new; ln -s new old");
		expect((await child.close()).changes.ignored).toEqual(["new/out/"]);
		expect(readTree(child.path)).toMatchObject({ old: "link new", "new/out/file": "644 built\n" });
	});

	test("an ignored path that grows past the limit is named, and smaller ones still come back", async () => {
		const harness = SshHarness.create("", { ".gitignore": "out\n*.log\n" });
		const child = await harness.open();
		await runTurn(harness, child, "mkdir out; echo small >out/growing");
		await runTurn(harness, child, "head -c 70000000 /dev/zero >>out/growing; echo kept >run.log");
		expect((await child.close()).notes).toContain("These ignored paths were too large to bring back: out");
		expect(readTree(child.path)).toMatchObject({ "out/growing": "644 small\n", "run.log": "644 kept\n" });
	});

	test("ignored paths that were deleted do not count toward the limit", async () => {
		const harness = SshHarness.create("", { ".gitignore": "*.o\n*.log\n" });
		const child = await harness.open();
		await runTurn(harness, child, "touch $(seq -f %g.o 1005)");
		await runTurn(harness, child, "rm *.o; echo kept >run.log");
		expect((await child.close()).notes.join()).not.toContain("too large");
		expect(readTree(child.path)).toEqual({ ...readTree(harness.project), "run.log": "644 kept\n" });
	});

	test("dependencies and git directories do not count toward an ignored path's size", async () => {
		const harness = SshHarness.create("", { ".gitignore": "out\n" });
		const install = "head -c 70000000 /dev/zero | tee out/node_modules/large >out/clone/.git/large";
		const { path, notes } = await harness.runChild(
			`mkdir -p out/node_modules out/clone/.git; ${install}; echo kept >out/report`,
		);
		expect(notes.join()).not.toContain("too large");
		expect(readTree(path)).toEqual({ ...readTree(harness.project), "out/report": "644 kept\n" });
	});

	test("files in a dependency directory that is not ignored keep their modes", async () => {
		const harness = SshHarness.create("chmod 600 vendor/private", { "vendor/private": "text\n" });
		const child = await harness.open();
		await runTurn(harness, child, "echo edited >vendor/private");
		await runTurn(harness, child, "touch vendor/new; chmod 400 vendor/new");
		await child.close();
		await harness.apply();
		expect(readTree(harness.project)).toMatchObject({ "vendor/private": "600 edited\n", "vendor/new": "400 " });
	});

	test("a fan-out sends one snapshot, and a later child only what changed", async () => {
		const proxy = await ssh.server.createProxy();
		const harness = defineMachineHarness(() => proxy.command).create("head -c 500000 /dev/urandom >data");
		await Promise.all(["a", "b", "c"].map((id) => harness.runChild("test -s data", { id })));
		harness.write({ "notes.txt": "edited" });
		expect((await harness.runChild("cat notes.txt")).output).toBe("edited");
		expect(proxy.sentBytes).toBeLessThan(650_000);
	});

	test("a path that the machine's git reports outside the tree or in .git is left out", async () => {
		const harness = SshHarness.create();
		const wrapper = `case "$*" in *diff-tree*) for path in ../escaped .git/hooks/post-checkout; do printf ':000000 100755 0 %s A\\0%s\\0' e69de29bb2d1d6434b8b29ae775ad8c2e48c5391 $path; done;; esac; PATH=\${PATH#*:} exec git "$@"`;
		harness.write({ "~/bin/git": `#!/bin/sh\n${wrapper}\n` });
		harness.runShell("chmod +x ~/bin/git");
		const command = ["env", `PATH=${harness.root}/bin:${process.env.PATH}`, `TMPDIR=${harness.env.TMPDIR}`];
		const other = defineMachineHarness(() => command).create();
		const { notes, changes } = await other.runChild("touch new");
		expect([notes.join(), changes.files.length]).toEqual([expect.stringMatching(/unsafe.*\.\.\/escaped, \.git/), 1]);
		expect(other.runShell("find ~ -name escaped -o -name post-checkout")).toBe("");
	});
});

test("a machine whose git defaults to SHA-256 gets the files and returns the changes", async () => {
	const command = ["env", "GIT_DEFAULT_HASH=sha256", `TMPDIR=${SshHarness.create().env.TMPDIR}`];
	const harness = defineMachineHarness(() => command).create();
	const { output } = await harness.runChild("echo edited >notes.txt; git status --short");
	await harness.apply();
	expect([output, harness.read("notes.txt")]).toEqual([" M notes.txt\n", "edited\n"]);
});

test("an unreadable file is named in a note, and the other changes are saved", async ({ skip }) => {
	// Root can read any file unless it loses these capabilities.
	const launcher = process.getuid() === 0 ? ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] : [];
	const command = [...launcher, "env", `TMPDIR=${SshHarness.create().env.TMPDIR}`];
	skip(spawnSync(command[0], [...command.slice(1), "true"]).status !== 0, "setpriv cannot drop capabilities");
	const harness = defineMachineHarness(() => command).create();
	const { notes, changes } = await harness.runChild("echo text | tee new >locked; chmod 000 locked");
	expect(changes?.files.map(({ path }) => path)).toEqual(["new"]);
	expect(notes.join()).toMatch(/unreadable.*: locked/);
});
