import { initTheme, Theme } from "@earendil-works/pi-coding-agent";
import { CURSOR_MARKER, visibleWidth } from "@earendil-works/pi-tui";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { reduceRun } from "../../src/runs/reduce.ts";
import { createRunResult } from "../../src/runs/result.ts";
import { isActive } from "../../src/runs/run.ts";
import { renderActiveCard, renderResultCard } from "../../src/ui/card-view.ts";
import { buildSettingRows } from "../../src/ui/editing.ts";
import { Inspector } from "../../src/ui/inspector/inspector.ts";
import { buildRows } from "../../src/ui/rows.ts";
import { getMaxRowCount, renderWidget, selectVisibleRows } from "../../src/ui/widget-view.ts";
import { createConfig, createTestRun } from "../support/factories.mjs";

initTheme("dark");
const theme = Object.assign(Object.create(Theme.prototype), {
	fg: (_, text) => `\x1b[36m${text}\x1b[39m`,
	bold: (text) => `\x1b[1m${text}\x1b[22m`,
});
const keys = { open: "alt+a", background: "alt+s" };

const HOSTILE_STRINGS = [
	"日本語",
	"👩‍👩‍👧",
	"\t",
	"\r",
	"\n",
	"\b",
	"\x07",
	"\x1b[2J",
	"\x1b]0;title\x07",
	"\x1b]0;open",
	"\x9b1A",
	"\x1bc",
	"\x1b_pi:c\x07",
	"&#27;[2J",
	"[a](http://b)",
	"| a | b |\n|-|-|\n",
	"x".repeat(300),
];
const text = fc
	.array(fc.oneof(fc.string({ unit: "grapheme" }), fc.constantFrom(...HOSTILE_STRINGS)))
	.map((parts) => parts.join(""));
const width = fc.integer({ min: 20, max: 250 });

function createRunInState(id, sample, status) {
	const events = [
		{ type: "started" },
		{ type: "reply", reply: { model: `p/${sample}`, text: sample, stopReason: "stop" } },
		...["stream", "steered", "noteAdded"].map((type) => ({ type, text: sample })),
		{ type: "toolCalled", description: sample },
		...(status === "asking" ? [{ type: "dialogChanged", title: sample }] : []),
		...(["asking", "running"].includes(status)
			? []
			: [{ type: "closed", cause: { status: status, reason: sample } }, { type: "ended" }]),
	];
	return events.reduce(
		(state, event) => reduceRun(state, event, 0),
		createTestRun(id, { task: sample, agent: sample }),
	);
}

const runs = fc
	.array(fc.tuple(text, fc.constantFrom("running", "asking", "completed", "failed", "stopped")), {
		minLength: 1,
		maxLength: 9,
	})
	.map((specs) => specs.map(([sample, status], n) => createRunInState(`child-${n}`, sample, status)));

function expectSafe(lines, columns) {
	for (const line of lines) {
		expect(visibleWidth(line)).toBeLessThanOrEqual(columns);
		const [first, ...afterEscapes] = (line.startsWith(" search ›") ? line.replace(CURSOR_MARKER, "") : line).split(
			"\x1b",
		);
		expect(
			first + afterEscapes.map((part) => part.replace(/^\[[\d;]*m|^/, (colour) => (colour ? "" : "\0"))).join(""),
		).not.toMatch(/\p{Cc}/u);
	}
}

test("the widget and cards fit the width and emit only colour escape sequences", async () => {
	await fc.assert(
		fc.property(runs, width, fc.boolean(), (allRuns, columns, expanded) => {
			const context = { theme, width: columns, now: 0, keys, expanded, expandKey: "ctrl+o" };
			const widget = renderWidget(
				selectVisibleRows(buildRows(allRuns), new Set(allRuns.map(({ key }) => key))),
				"alt+a",
				context,
			);
			expect(widget.length).toBeLessThanOrEqual(5);
			expectSafe(
				[
					...widget,
					...renderActiveCard(allRuns[0], context),
					...renderResultCard(createRunResult(allRuns[0], 0), allRuns[0].plan.task, undefined, context),
				],
				columns,
			);
		}),
	);
});

test("the inspector fits the terminal for any transcript and always shows the esc hint", async () => {
	await fc.assert(
		fc.property(
			runs,
			text,
			width,
			fc.array(fc.constantFrom("\x1b[A", "\x1b[5~", "\x0f", "\t", "x", "?")),
			(allRuns, sample, columns, presses) => {
				const call = { type: "toolCall", id: "1", name: "bash", arguments: { command: sample } };
				const content = [{ type: "text", text: sample }];
				const messages = [
					{ role: "user", content },
					{ role: "assistant", content: [...content, call] },
					{ role: "toolResult", toolCallId: "1", content },
				];
				const readTranscript = (_, offset) => ({
					entries: offset ? [] : messages.map((message) => ({ type: "message", message })),
					end: 1,
				});
				const service = {
					listRuns: () => allRuns,
					listActiveRuns: () => allRuns.filter(isActive),
					hasPendingDialog: () => false,
					readTranscript,
					config: { getConfig: createConfig, listRoles: async () => [] },
					stopRun() {},
				};
				const tui = { terminal: { rows: 24, columns }, requestRender() {} };
				const inspector = new Inspector({ service, tui, theme }, { getKeys: () => keys });
				for (const key of ["", ...presses]) {
					inspector.handleInput(key);
					const lines = inspector.render(columns);
					expectSafe(lines, columns);
					expect([lines.length, lines.at(-1)]).toEqual([24, expect.stringContaining("esc")]);
				}
			},
		),
		{ numRuns: 50 },
	);
});

test("a narrow row drops its model, then its role, then its time", () => {
	const rows = buildRows([
		{ ...createRunInState("auth-flow", "haiku", "running"), plan: createTestRun("x", { agent: "scout" }).plan },
	]);
	const findVisibleColumns = (columns) =>
		["haiku.*haiku", "scout", "0:00", "auth-flow.*\\$0.00"].map((part) =>
			new RegExp(part).test(renderWidget(rows, "k", { theme, width: columns, now: 0 })[1]),
		);
	expect([80, 60, 53, 40].map((columns) => findVisibleColumns(columns).indexOf(true))).toEqual([0, 1, 2, 3]);
});

test("the widget gives each child a row while the terminal has spare height", () => {
	const rows = buildRows(Array.from({ length: 8 }, (_, index) => createRunInState(`child-${index}`, "x", "running")));
	const countLines = (height) => renderWidget(rows, "k", { theme, width: 80, now: 0 }, getMaxRowCount(height)).length;
	expect([24, 40].map(countLines)).toEqual([1, 9]);
});

test("the History tab and its transcript screen fit the terminal for any stored text", async () => {
	await fc.assert(
		fc.asyncProperty(text, width, async (sample, columns) => {
			const fields = ["project", "id", "role", "task", "model", "transcript"].map((name) => [name, sample]);
			const entry = { ...Object.fromEntries(fields), date: "2026-01-01T00:00:00Z", status: "failed", cost: 1 };
			const service = {
				listRuns: () => [],
				listHistory: async () => [entry],
				hasPendingDialog: () => false,
				readTranscript: () => ({ entries: [], end: 0 }),
				config: { getConfig: createConfig },
			};
			const tui = { terminal: { rows: 24, columns }, requestRender() {} };
			const inspector = new Inspector({ service, tui, theme }, { getKeys: () => keys, historyFilter: {} });
			await inspector.render(columns);
			expect(inspector.render(columns).join()).toContain("$1.00");
			expectSafe(inspector.render(columns), columns);
			inspector.handleInput("\r");
			expect(inspector.render(columns).join()).toContain("Task:");
			expectSafe(inspector.render(columns), columns);
		}),
		{ numRuns: 50 },
	);
});

test("the widget says which children wait for the provider, and why", () => {
	const event = { type: "providerWaitChanged", wait: { provider: "acme", reason: "rateLimit" } };
	const rows = buildRows(["a", "b"].map((id) => reduceRun(createRunInState(id, "x", "running"), event, 0)));
	const render = (maxRows) => renderWidget(rows, "k", { theme, width: 120, now: 0 }, maxRows);
	expect(render(2)[1]).toContain("waiting for acme: rate limit");
	expect(render(1)[0]).toContain("2 rate-limited");
});

test("the Settings tab shows and saves sessionMaxCost", async () => {
	const { settings } = createConfig({}, { sessionMaxCost: 5 });
	const row = buildSettingRows(settings).find(({ label }) => label === "Limit per session");
	const savedSettings = [];
	await row.edit({
		scope: "global",
		service: { config: { saveSetting: (...args) => savedSettings.push(args) } },
		prompts: { pick: (_, options) => options.find(({ label }) => label.startsWith("custom")), input: () => "$2.5" },
	});
	expect([row.description, savedSettings]).toEqual(["$5", [["global", ["sessionMaxCost"], 2.5]]]);
});

test("the widget names a child's machine, or its pattern while it has none", () => {
	const queued = createTestRun("w", { machine: "build*" });
	const placed = reduceRun(queued, { type: "machineSelected", name: "build2" }, 0);
	const render = (run) => renderWidget(buildRows([run]), keys.open, { theme, now: 0, width: 80 }).join("\n");
	expect([render(queued), render(placed)]).toEqual([
		expect.stringContaining("@build*"),
		expect.stringContaining("@build2"),
	]);
});
