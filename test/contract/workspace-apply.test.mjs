import { chmodSync, chownSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { describe, expect, test } from "vitest";
import { createTemporaryDirectory } from "../../src/lib/directories.ts";
import { BlobStore } from "../../src/workspace/files/blob-store.ts";
import { FileTransaction } from "../../src/workspace/files/transaction.ts";
import { defineMachineHarness, useSshServer } from "../support/machine-harness.mjs";
import { HAS_SSHD } from "../support/prerequisites.mjs";
import { COMMIT, NINE_LINES, readTree, STRIP_FILTER, signal, WorktreeHarness } from "../support/worktree-harness.mjs";

const NOBODY_UID = 65534;
const FILES = { list: NINE_LINES, binary: "\0a", "directory/file": "x\n", ".gitignore": "*.log\n" };

const ssh = useSshServer();
const WORKSPACES = [["a local worktree", WorktreeHarness]];
if (HAS_SSHD) WORKSPACES.push(["a machine over SSH", defineMachineHarness(() => ssh.server.createCommand())]);

describe.each(WORKSPACES)("in %s", (_, Harness) => {
	test.each([
		["the same lines", "sed -i s/1/child/ list", "sed -i s/1/user/ list", "list", /same lines/],
		["a binary file", "echo c >>binary", "echo u >>binary", "binary", /binary/],
		["a file that the user deleted", "echo c >>list", "rm list", "list", /deleted in the working tree/],
		["a file that the child deleted", "rm list", "echo u >>list", "list", /child deleted it/],
		["a new file", "echo c >new", "echo u >new", "new", /both sides created/],
		[
			"a file that the user ignores",
			"echo c >new",
			"echo new >.git/info/exclude; echo u >new",
			"new",
			/both sides created/,
		],
		[
			"an assumed-unchanged file",
			"echo c >list",
			"git update-index --assume-unchanged list; echo u >list",
			"list",
			/same lines/,
		],
		[
			"a directory with an ignored file",
			"rm -r directory; echo c >directory",
			"echo u >directory/a.log",
			"directory",
			/a\.log.*blocks/,
		],
		["a link where a directory goes", "mkdir new; echo c >new/f", "ln -s directory new", "new/f", /new.*blocks/],
		["a file that became a link", "echo c >>list", "rm list; ln -s binary list", "list", /symbolic link/],
	])("a conflict over %s names its cause and changes nothing", async (_, childCommand, userCommand, path, cause) => {
		const harness = Harness.create("", FILES);
		await harness.runChild(`${childCommand}; echo other >other`);
		harness.runShell(userCommand);
		const original = readTree(harness.project);
		expect((await harness.apply()).conflicts).toEqual([{ path, cause: expect.stringMatching(cause) }]);
		expect(readTree(harness.project)).toEqual(original);
	});

	test("modes are merged, and a file that git merely rewrote keeps its mode", async () => {
		const harness = Harness.create(`echo a | tee private user-chmod child-chmod; chmod 600 private; ${COMMIT}`);
		await harness.runChild(
			"echo c >>private; git stash -q; git stash pop -q; echo c >>user-chmod; chmod 700 child-chmod; (umask 077; echo c >new)",
		);
		harness.runShell("chmod 640 user-chmod; echo u >>child-chmod");
		await harness.apply();
		expect(readTree(harness.project)).toMatchObject({
			private: "600 a\nc\n",
			"user-chmod": "640 a\nc\n",
			"child-chmod": "700 a\nu\n",
			new: "600 c\n",
		});
	});

	test("a new directory has the child's mode", async () => {
		const harness = Harness.create();
		await harness.runChild("mkdir -m 700 keys; touch keys/a");
		await harness.apply();
		expect(harness.runShell("find keys -perm 700")).toBe("keys\n");
	});

	// On a machine the file is committed, so git keeps it.
	test.skipIf(Harness !== WorktreeHarness)(
		"a large untracked file that the child's git clean deleted is archived",
		async () => {
			const harness = Harness.create("head -c 2000000 /dev/urandom >data; cp data ~/original");
			await harness.runChild("git clean -qfdx");
			const { archive } = await harness.apply();
			expect([
				harness.fileExists("data"),
				harness.runShell(`cmp ~/original ${archive.directory}/subagent-deleted/data`),
			]).toEqual([false, ""]);
		},
	);

	test("work can be discarded after its repository was deleted", async () => {
		const harness = Harness.create();
		await harness.runChild("echo precious >new");
		harness.runShell("rm -rf .git");
		expect(harness.read(`${(await harness.discard()).archive.directory}/new`)).toBe("precious\n");
	});

	test("the user's edit follows a file that the child renamed", async () => {
		const harness = Harness.create("seq 30 >old");
		await harness.runChild("mv old new; echo child >>new");
		harness.runShell("sed -i 1s/1/user/ old");
		await harness.apply();
		expect([harness.fileExists("old"), harness.read("new")]).toEqual([
			false,
			expect.stringMatching(/^user\n.*child\n$/s),
		]);
	});

	test("paths applies some changes, and the others stay, also over a resume", async () => {
		const harness = Harness.create("", FILES);
		await harness.runChild("touch a ab directory/b directory/c; rm list", { cwd: "." });
		await expect(harness.apply({ paths: ["a", "missing"] })).rejects.toThrow(/"missing".*It changed: a, ab/);
		const { changes } = await harness.apply({ paths: ["./a, directory/", harness.resolvePath("list")] });
		expect([changes.files.map(({ path }) => path), harness.getStatus()]).toEqual([
			["ab"],
			" D list\n?? a\n?? directory/b\n?? directory/c\n",
		]);
		harness.runShell("echo user >directory/b");
		await harness.runChild("echo second >a");
		await harness.apply();
		expect([harness.read("a"), harness.read("directory/b"), harness.fileExists("ab"), harness.listRemains()]).toEqual([
			"second\n",
			"user\n",
			true,
			"",
		]);
	});

	test("a file that is saved after the merge was computed is kept, and the other writes are rolled back", async () => {
		const harness = Harness.create("", FILES);
		await harness.runChild("rm -r directory; echo c >directory; echo c >>binary; echo c >>list", {
			verifyCommand: "true",
		});
		harness.runShell("touch moved-on");
		const expected = { ...readTree(harness.project), list: "644 saved\n" };
		const verify = async () => writeFileSync(harness.resolvePath("list"), "saved\n");
		await expect(harness.apply({ verify })).rejects.toThrow(/conflict in list \(it was saved during/);
		expect(readTree(harness.project)).toEqual(expected);
	});

	test("a write that fails is rolled back", async () => {
		const harness = Harness.create("", FILES);
		await harness.runChild("rm binary; echo c >>list; mkdir new; echo c >new/f; echo c >z", { verifyCommand: "true" });
		harness.runShell("touch moved-on");
		const original = readTree(harness.project);
		const verify = async () => void harness.runShell("mkdir z; mkfifo z/pipe");
		await expect(harness.apply({ verify })).rejects.toThrow(/ENOTEMPTY/);
		expect([readTree(harness.project), harness.fileExists("new")]).toEqual([original, false]);
	});

	test("after a conflict, the next run has the parent's exact bytes and conflict markers", async () => {
		const harness = Harness.create(`${STRIP_FILTER}; seq 9 >n.ipynb; ${COMMIT}`, FILES);
		await harness.runChild("sed -i s/1/child/ list n.ipynb; echo c >>binary");
		harness.runShell("sed -i s/1/user/ list; echo OUTPUT >>n.ipynb; echo u >>binary; echo newer >newer");
		expect((await harness.apply()).conflicts).toHaveLength(2);
		expect((await harness.runChild("cat newer list")).output).toMatch(
			/^newer\n<<<<<<< .*user\n=======\nchild\n>>>>>>> /s,
		);
		const { conflicts } = await harness.apply();
		expect(conflicts.map(({ path }) => path)).toEqual([".subagent-conflicts/binary", "list"]);
		await harness.runChild("echo both >list; mv .subagent-conflicts/binary binary");
		await harness.apply();
		expect(readTree(harness.project)).toMatchObject({
			list: "644 both\n",
			binary: "644 \0ac\n",
			"n.ipynb": expect.stringMatching(/child.*OUTPUT/s),
		});
		expect(harness.listRemains()).toBe("");
	});

	test("work applies and resumes after its directory was deleted", async () => {
		const harness = Harness.create();
		const { path } = await harness.runChild("echo precious >new");
		harness.runShell(`rm -rf ${path}`);
		expect((await harness.runChild("cat new notes.txt")).output).toBe("precious\nSome notes.\n");
		harness.runShell(`rm -rf ${path}`);
		await harness.apply();
		expect(harness.getStatus()).toBe("?? new\n");
	});

	test("work applies from its branch after its state was deleted", async () => {
		const harness = Harness.create("echo draft >draft");
		await harness.runChild("echo precious >>draft");
		harness.runShell("rm -rf ~/.pi/agent/subagent-*");
		await harness.apply();
		expect([harness.read("draft"), harness.listRemains()]).toEqual(["draft\nprecious\n", ""]);
	});

	test("concurrent applies to one file are merged one after another", async () => {
		const harness = Harness.create("", FILES);
		const ids = ["1", "5", "9"];
		await Promise.all(ids.map((id) => harness.runChild(`sed -i s/${id}/x/ list`, { id })));
		await Promise.all(ids.map((id) => harness.apply({ id })));
		expect(harness.read("list")).toBe(NINE_LINES.replace(/[159]/g, "x"));
	});

	test("a second apply reports the work as applied", async () => {
		const harness = Harness.create();
		await harness.runChild("touch new");
		await harness.apply();
		expect(await harness.apply()).toEqual({ worktree: expect.objectContaining({ state: "applied" }), notes: [] });
	});

	test("a state file of a later version is refused, and its work is left alone", async () => {
		const harness = Harness.create();
		const { path } = await harness.runChild("touch new");
		harness.runShell(`sed -i 's/"version":1/"version":2/' ~/.pi/agent/subagent-changes/state/w/state.json`);
		await expect(harness.discard()).rejects.toThrow(/state\.json cannot be read: its version is 2/);
		expect(harness.fileExists(`${path}/new`)).toBe(true);
	});
});

test("work can be discarded after the linked worktree that it came from was removed", async () => {
	const harness = WorktreeHarness.create("git worktree add -q ../linked");
	await harness.runChild("echo precious >new", { cwd: "../linked" });
	harness.runShell("git worktree remove ../linked");
	const { archive } = await harness.discard();
	expect(harness.runShell(`git show ${archive.ref}:new`)).toBe("precious\n");
	expect(harness.listRemains()).toBe("");
});

test("work that another session applied stays applied after the user committed to its branch", async () => {
	const harness = WorktreeHarness.create();
	await harness.runChild("echo child >new");
	harness.runShell("git update-ref refs/heads/subagent/w $(git commit-tree -p subagent/w -m user subagent/w^{tree})");
	await harness.apply();
	harness.runShell("rm new");
	expect((await harness.apply()).worktree.state).toBe("applied");
	expect(harness.getStatus()).toBe("");
});

test("a user other than root can apply into read-only directories, which keep their modes", async () => {
	await using directory = await createTemporaryDirectory(tmpdir());
	const root = directory.path;
	const isRoot = process.geteuid() === 0;
	if (isRoot) {
		chownSync(root, NOBODY_UID, NOBODY_UID);
		process.seteuid(NOBODY_UID);
	}
	try {
		const blobs = new BlobStore(root);
		const [before, after] = ["old", "new"].map((text) => blobs.addContent(Buffer.from(text), 0o100444));
		const writes = [
			{ path: "locked/edited", before, after },
			{ path: "locked/deleted", before },
			{ path: "locked/new/added", after },
		];
		await blobs.writeSide(writes, "before", `${root}/tree`, signal);
		chmodSync(`${root}/tree/locked`, 0o555);
		await new FileTransaction(`${root}/tree`, writes, blobs).commit();
		expect(readTree(`${root}/tree`)).toEqual({ "locked/edited": "444 new", "locked/new/added": "444 new" });
		expect(statSync(`${root}/tree/locked`).mode & 0o777).toBe(0o555);
		chmodSync(`${root}/tree/locked`, 0o755);
	} finally {
		if (isRoot) process.seteuid(0);
	}
});

test("apply refuses a checkout that was removed, and does not create its directory", async () => {
	const harness = WorktreeHarness.create("git worktree add -q ../linked");
	await harness.runChild("echo precious >new", { cwd: "../linked" });
	harness.runShell("git worktree remove ../linked");
	await expect(harness.apply()).rejects.toThrow(/linked no longer exists/);
	expect(harness.fileExists("../linked")).toBe(false);
});
