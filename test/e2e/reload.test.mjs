import { appendFileSync, cpSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createHarnessWithSlowExtension } from "../support/extension-fixtures.mjs";
import {
	BACKGROUND_CHILD,
	createBashCall,
	createDeferredReply,
	createToolCall,
	delay,
	FINAL_REPLY,
	RELOAD_EXTENSION,
	REPLY_PRICE,
	TestHarness,
	waitUntil,
} from "../support/harness.mjs";
import { PACKAGE_DIRECTORY } from "../support/temp-home.mjs";

/** Loads a copy of the package, and starts a shared-tree child and a worktree child that each await a second reply. */
async function startChildrenFromPackageCopy() {
	const finalReply = createDeferredReply();
	const child = ({ turn, prompts }) =>
		turn === 0 ? { ...createBashCall(`echo work >${prompts[0]}.txt`), text: "PARTIAL-ANSWER" } : finalReply();
	const harness = await TestHarness.create({ child, files: RELOAD_EXTENSION, start: false });
	const packageCopy = harness.home.resolvePath("~/package");
	for (const name of ["src", "agents", "package.json"]) {
		cpSync(join(PACKAGE_DIRECTORY, name), join(packageCopy, name), { recursive: true });
	}
	symlinkSync(join(PACKAGE_DIRECTORY, "node_modules"), join(packageCopy, "node_modules"));
	harness.args = ["-e", packageCopy];
	await harness.start();
	await harness.delegate({ task: "isolated", name: "isolated", background: true, worktree: true });
	await harness.delegate({ task: "shared", name: "shared", background: true });
	await waitUntil(() => harness.childRequests.length === 4);
	const updatePackage = () => appendFileSync(join(packageCopy, "src/runs/run.ts"), "// A later version.\n");
	return { harness, finalReply, updatePackage };
}

test("a reload without an update keeps the children running", async () => {
	const { harness, finalReply } = await startChildrenFromPackageCopy();
	await harness.pi.prompt("/reload-now");
	expect((await harness.control("status")).output.match(/status: running/g)).toHaveLength(2);
	finalReply.release();
	await waitUntil(() => harness.getJournalEntries("ended").length === 2);
	expect(await harness.countInParentContext("THE-ANSWER")).toBe(2);
});

test("a reload after an update interrupts the children, keeps their cost and delivers each result once", async () => {
	const { harness, updatePackage } = await startChildrenFromPackageCopy();
	updatePackage();
	await harness.pi.prompt("/reload-now");
	await harness.pi.prompt("/reload-now");
	expect(await harness.countInParentContext("status: interrupted")).toBe(2);
	expect(harness.parentRequests.at(-1).context.match(/pi-deputy was updated|PARTIAL-ANSWER/g)).toHaveLength(4);
	for (const id of ["isolated", "shared"]) {
		const { status, cost, changes } = await harness.control("status", id);
		expect({ status, changes }).toMatchObject({ status: "interrupted", changes: { files: [{ path: `${id}.txt` }] } });
		expect(cost).toBeCloseTo(REPLY_PRICE, 6);
	}
	expect(await harness.getBilledReplyCount()).toBe(harness.parentRequests.length + 2);
	expect(harness.pi.events.filter(({ type }) => type === "extension_error")).toEqual([]);
});

test("children that an update interrupted can be resumed, and their work can be applied", async () => {
	const { harness, finalReply, updatePackage } = await startChildrenFromPackageCopy();
	updatePackage();
	await harness.pi.prompt("/reload-now");
	for (const id of ["isolated", "shared"]) expect((await harness.control("status", id)).status).toBe("interrupted");
	finalReply.release();
	for (const id of ["isolated", "shared"]) {
		expect((await harness.delegate({ resume: id, background: false })).status).toBe("completed");
		expect(harness.childRequests.at(-1).prompts).toEqual([id, "Do the job"]);
	}
	await harness.control("apply", "isolated");
	expect(harness.home.read("isolated.txt")).toBe("work\n");
});

test("a queued child that starts after a reload still runs", async () => {
	const child = createDeferredReply();
	const harness = await TestHarness.create({ child, files: RELOAD_EXTENSION, settings: { maxConcurrent: 1 } });
	await harness.delegate(BACKGROUND_CHILD);
	await harness.delegate(BACKGROUND_CHILD);
	await harness.pi.prompt("/reload-now");
	child.release();
	await waitUntil(() => harness.getJournalEntries("ended").length === 2);
	expect(await harness.countInParentContext("THE-ANSWER")).toBe(2);
	expect(await harness.getBilledReplyCount()).toBe(harness.modelServer.replyCount);
});

test("a nested child that starts after a reload loads the project's context files", async () => {
	const deferredCall = createDeferredReply(createToolCall("subagent", { task: "Inner" }));
	const child = ({ prompts, turn }) => (prompts[0] === "Inner" || turn > 0 ? FINAL_REPLY : deferredCall());
	const harness = await TestHarness.create({
		child,
		settings: { maxDepth: 2 },
		files: { ...RELOAD_EXTENSION, "AGENTS.md": "PROJECT-RULE" },
	});
	await harness.delegate(BACKGROUND_CHILD);
	await harness.pi.prompt("/reload-now");
	deferredCall.release();
	expect((await waitUntil(() => harness.childRequests[1])).system).toContain("PROJECT-RULE");
});

test("starting a new session during an earlier extension's slow agent_settled handler raises no error", async () => {
	const harness = await createHarnessWithSlowExtension(1500);
	await harness.runTurn();
	await harness.pi.send("new_session");
	await delay(2000);
	expect(harness.pi.events.filter(({ type }) => type === "extension_error")).toEqual([]);
});
