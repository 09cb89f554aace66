// A worktree child's tools neither change the parent's tree nor run there.
import { expect, test } from "vitest";
import { createReplySequence, createToolCall, FINAL_REPLY, TestHarness } from "../support/harness.mjs";
import { HAS_BUBBLEWRAP } from "../support/prerequisites.mjs";
import { createShellHarness } from "../support/shell-harness.mjs";

async function runInWorktree(harness, commands) {
	harness.commands = commands;
	const result = await harness.delegate({ worktree: true });
	return { ...result, results: harness.childRequests.at(-1).results };
}

test("file tools are redirected to the copy, however a path names the parent's tree", async () => {
	const harness = await TestHarness.create({
		child(request) {
			const { project, root } = harness.home;
			const paths = [`${project}/a`, "~/project/b", `file://${project}/c`, `${root}/link/d`, "@types/e.d.ts"];
			const calls = paths.map((path) => ["write", { path, content: "CHILD" }]);
			return createReplySequence({ calls }, createToolCall("read", { path: `${project}/a` }), FINAL_REPLY)(request);
		},
	});
	harness.home.runShell("ln -s project ~/link");
	const { changes } = await harness.delegate({ worktree: true });
	expect(changes.files.map(({ path }) => path)).toEqual(["@types/e.d.ts", "a", "b", "c", "d"]);
	expect([harness.childRequests.at(-1).results.at(-1), harness.home.runShell("git status --porcelain")]).toEqual([
		"CHILD",
		"",
	]);
});

test("the system prompt names the copy and the ignored paths that it lacks", async () => {
	const harness = await TestHarness.create({ files: { ".gitignore": "dist/\n", "dist/app.js": "" } });
	await harness.delegate({ worktree: true });
	expect(harness.childRequests[0].system).toMatch(/private copy of .*project, at .*lacks these ignored paths: dist\//);
});

test("a command that names the parent's tree is refused with the right path", async () => {
	const harness = await createShellHarness();
	const { project } = harness.home;
	const commands = [`cd ${project} && git commit --allow-empty -m x`, "cat ~/project/notes.txt", 'ls "$HOME/project"'];
	const { results } = await runInWorktree(harness, [...commands, `echo ${project}-other src${project}`]);
	expect(results.slice(0, 3)).toEqual(Array(3).fill(expect.stringMatching(/is the parent's tree.*Use \//)));
	expect(results[3]).toBe(`${project}-other src${project}\n`);
});

test("variables and a command prefix that name the parent's tree point at the copy", async () => {
	const harness = await createShellHarness({
		start: false,
		files: { "bin/tool": "#!/bin/sh\necho parent\n" },
		piSettings: { shellCommandPrefix: "cd ~/project" },
	});
	harness.home.runShell("chmod +x bin/tool");
	const { project, env } = harness.home;
	Object.assign(env, { PATH: `${project}/bin:${env.PATH}`, VIRTUAL_ENV: `${project}/.venv` });
	await harness.start();
	const { results } = await runInWorktree(harness, [
		'sed -i s/parent/child/ bin/tool; tool; [ "$VIRTUAL_ENV" = "$PWD/.venv" ] && echo same',
	]);
	expect(results).toEqual(["child\nsame\n"]);
});

const INDIRECT_WRITE = "cd; cd pro*t && echo changed > notes.txt";

test.runIf(HAS_BUBBLEWRAP)("the sandbox makes the parent's tree read-only, and leaves the rest writable", async () => {
	const harness = await createShellHarness();
	const { results } = await runInWorktree(harness, [
		INDIRECT_WRITE,
		"touch ~/cache made && git add made && git commit -qm x && echo ok",
	]);
	expect(results).toEqual([expect.stringMatching(/Read-only file system.*your own copy/s), "ok\n"]);
	expect(harness.home.runShell("git status --porcelain; git log --format=%s")).toBe("first\n");
});

test("without a sandbox, a command's change to the parent's tree is reported", async () => {
	const harness = await createShellHarness({ bwrap: "exit 1" });
	const { notes } = await runInWorktree(harness, [INDIRECT_WRITE]);
	expect(notes).toEqual([expect.stringContaining("notes.txt")]);
});

test("a command is refused also when quotes or a symlink spell the parent's tree", async () => {
	const harness = await createShellHarness({ start: false });
	const { root, env } = harness.home;
	harness.home.runShell("ln -s project ~/link; ln -s project ~/'my link'");
	env.VIRTUAL_ENV = `${root}/link/.venv`;
	await harness.start();
	const commands = [
		'cd "$HOME"/project',
		`cd ${root}/link && ls`,
		"ls ~/my\\ link/src",
		`ls "${root}/my link"`,
		`bash -c 'cd ~/link && ls'`,
		`sh -c "cd '${root}/my link'; ls"`,
		`echo "$(ls ${root}/link)"`,
		`python3 -c "print(open('${root}/link/notes.txt').read())"`,
	];
	const { results } = await runInWorktree(harness, [...commands, '[ "$VIRTUAL_ENV" = "$PWD/.venv" ] && echo same']);
	expect(results).toEqual([...commands.map(() => expect.stringMatching(/is the parent's tree.*Use \//)), "same\n"]);
});

test("git in a worktree ignores the repository that Pi's environment names", async () => {
	const harness = await createShellHarness({ start: false });
	const { root, env } = harness.home;
	harness.home.runShell("git init -q --separate-git-dir ~/repository.git");
	Object.assign(env, { GIT_DIR: `${root}/repository.git`, GIT_INDEX_FILE: `${root}/repository.git/index` });
	await harness.start();
	const { changes } = await runInWorktree(harness, ["touch new; git add new; git commit -qm own"]);
	expect([changes.files[0].path, harness.home.runShell("git log --format=%s; git status --porcelain")]).toEqual([
		"new",
		"first\n",
	]);
});

test("a nested child whose cwd names the parent's tree works in the copy", async () => {
	const harness = await TestHarness.create({
		settings: { maxDepth: 2 },
		child({ prompts, turn }) {
			if (turn > 0) return FINAL_REPLY;
			return prompts[0].includes("Inner")
				? createToolCall("bash", { command: "touch made" })
				: createToolCall("subagent", { task: "Inner", cwd: harness.home.project });
		},
	});
	const { changes } = await harness.delegate({ worktree: true });
	expect([changes?.files[0].path, harness.home.fileExists("made")]).toEqual(["made", false]);
});
