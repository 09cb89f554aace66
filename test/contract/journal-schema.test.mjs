// Both fixtures are parent sessions that the first release wrote. The second holds every optional field.
import { readFileSync } from "node:fs";
import { parseSessionEntries } from "@earendil-works/pi-coding-agent";
import { expect, test } from "vitest";
import { getJournalRecord, readJournal } from "../../src/storage/journal.ts";
import { decodeJournalEvent, encodeJournalEvent } from "../../src/storage/journal-schema.ts";

const readFixture = (name) =>
	parseSessionEntries(readFileSync(new URL(`../fixtures/${name}.jsonl`, import.meta.url), "utf8"));

test.each(["journal-v1", "journal-v1-optional-fields"])("every record of %s is encoded as it was stored", (name) => {
	const records = readFixture(name).flatMap((entry) => getJournalRecord(entry) ?? []);
	expect(records.length).toBeGreaterThan(5);
	for (const { v: _version, owner: _owner, key: _key, ...storedEvent } of records) {
		expect(encodeJournalEvent(decodeJournalEvent(storedEvent))).toStrictEqual(storedEvent);
	}
});

test("every optional field of version 1 is read into its in-memory field", () => {
	const entries = readFixture("journal-v1-optional-fields");
	const runs = Object.fromEntries(readJournal(entries, entries[0].id).map((run) => [run.key, run]));
	expect(runs).toMatchObject({
		"fallback#1": {
			toolCallId: "call_1",
			workspaceRoot: "/home/user/project",
			plan: {
				fallbacks: [{ id: "gpt-small" }],
				access: { deferredTools: [], deniedTools: expect.arrayContaining(["grep"]) },
			},
			progress: {
				lastAssistantText: "THE-ANSWER",
				fallback: { id: "gpt-small" },
				triage: { label: "partial", probability: 0.8 },
			},
		},
		"fallback#2": { plan: { model: { id: "gpt-small" }, preferredModel: { id: "gpt-main" } } },
		"counter#1": {
			plan: {
				color: "blue",
				requestedModel: "haiku",
				requestedThinking: "max",
				budget: { maxCost: 2 },
				rolePrompt: { text: "Do it.", skills: false },
				schema: expect.stringContaining("count"),
			},
			progress: { structuredOutput: { count: 3 } },
		},
		"nested#1": { parent: "outer#1", progress: { outputFile: expect.stringMatching(/nested\.1\.md$/) } },
		"shared-a#1": { progress: { changes: { overlapped: ["shared-b"] } } },
		"stopped#1": {
			phase: { cause: { status: "stopped", byUser: true } },
			progress: { pendingSteers: ["Unread steer"] },
		},
		"refused#1": { phase: { cause: { status: "failed", isStartupFailure: true } } },
		"applied#1": { progress: { worktree: { state: "applied" } } },
		"conflict#2": {
			progress: {
				isReviewDismissed: true,
				changes: { files: [{ path: "notes.txt", status: "M", added: 1, removed: 1 }], ignored: ["out.log"] },
				worktree: {
					repository: "/home/user/project",
					commonDir: "/home/user/project/.git",
					path: expect.stringContaining("subagent-worktrees"),
					cwd: expect.stringContaining("subagent-worktrees"),
					branch: expect.stringMatching(/^subagent\/conflict-/),
					base: expect.stringMatching(/^[\da-f]{40}$/),
					tip: expect.stringMatching(/^[\da-f]{40}$/),
					conflict: expect.stringMatching(/^[\da-f]{40}$/),
					state: "unapplied",
				},
			},
		},
	});
});
