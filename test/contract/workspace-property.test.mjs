import { chmodSync, mkdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { FileTransaction } from "../../src/workspace/files/transaction.ts";
import { lockWorktree } from "../../src/workspace/worktree/access.ts";
import { planApply } from "../../src/workspace/worktree/apply.ts";
import {
	ADD_SUBMODULE,
	COMMIT,
	readTree,
	STRIP_FILTER,
	signal,
	WorktreeHarness,
} from "../support/worktree-harness.mjs";

const ODD_NAME = '-odd "name"\n*';
const TEXT_PATHS = ["app/a.txt", "app/n.ipynb", "app/run.bat", "lib/l.txt", "sub/app/a.txt"];
const PATHS = [...TEXT_PATHS, "app", "app/A.txt", "app/a.txt/deep", ":(glob)x", ODD_NAME];
/** Long and unique for each file, so that git sees a rename only where there is one. */
const createText = (path, lineEnd = "\n") =>
	Array.from({ length: 12 }, (_, index) => `${path} ${index}${lineEnd}`).join("");
const FILES = {
	"app/a.txt": createText("a"),
	"app/n.ipynb": createText("OUTPUT"),
	"app/run.bat": createText("bat", "\r\n"),
	"lib/l.txt": createText("l"),
};
const FEATURES = {
	submodule: ADD_SUBMODULE,
	filter: `${STRIP_FILTER}; git add --renormalize .; ${COMMIT}`,
	lineEndings: `echo '* text=auto' >>.gitattributes; git add --renormalize .; ${COMMIT}`,
	autocrlf: "git config core.autocrlf true",
	modes: "chmod 600 app/a.txt; chmod 750 app/run.bat; git config core.fileMode false",
	ignoreCase: "git config core.ignorecase true",
	sparse: "git sparse-checkout set app",
};

const textEdit = fc.tuple(
	fc.constantFrom("line", "line", "chmod"),
	fc.constantFrom(...TEXT_PATHS.slice(0, 3), TEXT_PATHS[4]),
);
const anyEdit = fc.tuple(
	fc.constantFrom("write", "binary", "link", "delete", "rename"),
	fc.constantFrom(...PATHS),
	fc.constantFrom(...PATHS),
);
const createEdits = (minLength, maxLength) => fc.array(fc.oneof(textEdit, anyEdit), { minLength, maxLength });

/** The child's line edits prepend, and the user's append, so the two always merge. */
function performEdit(root, [kind, path, otherPath], author) {
	const tree = readTree(root);
	const clearPath = (name) => {
		for (const file of [...Object.keys(tree).filter((file) => name.startsWith(`${file}/`)), name])
			rmSync(join(root, file), { recursive: true, force: true });
		mkdirSync(dirname(join(root, name)), { recursive: true });
		return join(root, name);
	};
	const content = /^\d+ (.*)/s.exec(tree[path] ?? "")?.[1];
	if (kind === "write") writeFileSync(clearPath(path), `${author} wrote ${PATHS.indexOf(path)}\n`);
	else if (kind === "binary") writeFileSync(clearPath(path), `\0${author} ${PATHS.indexOf(path)}`);
	else if (kind === "link") symlinkSync(`${author}-${PATHS.indexOf(path)}`, clearPath(path));
	else if (kind === "delete") clearPath(path);
	else if (content === undefined) return;
	else if (kind === "chmod") chmodSync(join(root, path), author === "child" ? 0o711 : 0o640);
	else if (kind === "line")
		writeFileSync(join(root, path), author === "child" ? `child\n${content}` : `${content}${author}\n`, "latin1");
	else if (!otherPath.startsWith(path) && !path.startsWith(otherPath))
		renameSync(join(root, path), clearPath(otherPath));
}

/** Leaves what a crash after `writeCount` writes leaves: the intent log, those writes and a temporary file. */
async function interruptApply(harness, writeCount) {
	const locked = await lockWorktree(harness.references.get("w"), signal);
	const { worktree } = locked;
	const { writes, conflicts } = await planApply(worktree, worktree.state.changes, signal);
	if (conflicts.length === 0) {
		await worktree.update({ pendingApply: { writes, paths: worktree.state.changes.map(({ path }) => path) } });
		const ordered = [...writes.filter(({ after }) => !after), ...writes.filter(({ after }) => after)];
		await new FileTransaction(harness.project, ordered.slice(0, writeCount), worktree.blobs).commit();
		if (ordered[writeCount]?.after && !ordered[writeCount].path.includes("/"))
			harness.write({ ".pi-deputy-apply.tmp": "partial" });
	}
	locked[Symbol.dispose]();
}

/** The model of a merge: the child's leading lines and the user's trailing ones around the original content. */
function mergeContents(original, user, child) {
	if (user === original || user === child) return child;
	if (child === original) return user;
	return child?.endsWith(original) && user?.startsWith(original) ? child + user.slice(original.length) : undefined;
}

function expectMerged({ original, user, child, actual }) {
	const getContent = (file) => file?.replace(/^\d+ /, "");
	const getMode = (file) => Number.parseInt(file, 8);
	for (const path of new Set([original, user, child, actual].flatMap(Object.keys))) {
		if (child[path] === original[path]) expect(actual[path], path).toBe(user[path]);
		else if (user[path] === original[path] && actual[path] === child[path]) continue;
		else if (user[path] !== undefined && child[path] !== undefined) {
			const expected = mergeContents(...[original, user, child].map((tree) => getContent(tree[path])));
			if (expected !== undefined) expect(getContent(actual[path]), path).toBe(expected);
			else expect(actual[path], path).toMatch(/child/);
			if (getMode(user[path]) !== getMode(original[path]) && getMode(child[path]) === getMode(original[path]))
				expect(getMode(actual[path]), path).toBe(getMode(user[path]));
		} else if (actual[path] !== child[path]) {
			// A file that the child renamed takes the user's edit along.
			const renamedPath = Object.keys(original).find((from) => !child[from] && user[from] !== original[from]);
			expect(getContent(actual[path]), path).toBe(
				mergeContents(getContent(original[renamedPath]), getContent(user[renamedPath]), getContent(child[path])),
			);
		}
	}
	const countUserLines = (tree) => Object.values(tree).join("").split("user").length;
	expect(countUserLines(actual)).toBe(countUserLines(user));
}

test("after an apply, each file has the user's bytes, the child's or their merge, wherever it crashed", async () => {
	const outcomes = { applied: 0, merged: 0, recovered: 0, conflict: 0 };
	const scenario = fc.record({
		features: fc.subarray(Object.keys(FEATURES)),
		earlierEdits: createEdits(0, 2),
		childEdits: createEdits(1, 4),
		userEdits: createEdits(0, 3),
		childCommits: fc.boolean(),
		crashAfter: fc.option(fc.nat(3), { freq: 2, nil: undefined }),
	});
	const checkScenario = async ({ features, earlierEdits, childEdits, userEdits, childCommits, crashAfter }) => {
		const harness = new WorktreeHarness({ files: FILES });
		try {
			harness.runShell(features.map((feature) => FEATURES[feature]).join("\n"));
			for (const edit of earlierEdits) performEdit(harness.project, edit, "earlier");
			const original = readTree(harness.project);
			const run = await harness.open();
			await run.workspace.waitForFiles(signal);
			expect(readTree(run.path)).toEqual(original);
			for (const edit of childEdits) performEdit(run.path, edit, "child");
			if (childCommits) run.runShell("git add -A --sparse; git commit -q --allow-empty -m own");
			const child = readTree(run.path);
			const { notes, worktree } = await run.close();
			expect(notes).toEqual([]);
			for (const edit of userEdits) performEdit(harness.project, edit, "user");
			const [user, index] = [readTree(harness.project), harness.runShell("cksum .git/index")];

			if (crashAfter !== undefined && worktree.state === "unapplied") await interruptApply(harness, crashAfter);
			const result = await harness.apply();
			const actual = readTree(harness.project);
			expect(harness.runShell("cksum .git/index")).toBe(index);
			if (result.conflicts?.length > 0) {
				outcomes.conflict++;
				expect([actual, userEdits.length > 0]).toEqual([user, true]);
				return;
			}
			expectMerged({ original, user, child, actual });
			expect(harness.listRemains()).toBe("");
			outcomes[result.notes.length > 0 ? "recovered" : "applied"]++;
			if (Object.keys(actual).some((path) => actual[path] !== user[path] && actual[path] !== child[path]))
				outcomes.merged++;
		} finally {
			harness.remove();
		}
	};
	await fc.assert(fc.property(scenario, checkScenario), {
		numRuns: Number(process.env.RUN_COUNT ?? 40),
		endOnFailure: true,
	});
	expect(Math.min(...Object.values(outcomes)), JSON.stringify(outcomes)).toBeGreaterThan(0);
});
