import { execFileSync } from "node:child_process";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { findMachines } from "../../src/policy/machines.ts";
import { selectMachine } from "../../src/runs/queue.ts";
import { encodePath } from "../../src/workspace/files/paths.ts";
import { isSafePath } from "../../src/workspace/machine/receive-files.ts";
import { createReplyParser, escapeBytes } from "../../src/workspace/machine/reply-parser.ts";

test("the reply parser separates data and markers wherever the chunks end", async () => {
	const data = fc
		.array(fc.constantFrom("MARK", "MARKER x\n", "M", "\n", " exit 1\n", "\0"))
		.map((parts) => parts.join(""));
	await fc.assert(
		fc.property(fc.array(fc.tuple(data, fc.nat(255))), fc.integer({ min: 1, max: 40 }), (replies, chunkLength) => {
			let actual = "";
			const parse = createReplyParser("MARKER", {
				onData: (chunk) => {
					actual += chunk;
				},
				onMarker: (name, value) => {
					actual += `<${name} ${value}>`;
				},
			});
			const stream = Buffer.from(replies.map(([text, value]) => `${text}MARKER exit ${value}\n`).join(""));
			for (let offset = 0; offset < stream.length; offset += chunkLength)
				parse(stream.subarray(offset, offset + chunkLength));
			expect(actual).toBe(replies.map(([text, value]) => `${text}<exit ${value}>`).join(""));
		}),
	);
});

test("printf %b restores every escaped byte, also before a digit", () => {
	const bytes = Buffer.from(Array.from({ length: 256 }, (_, byte) => [byte, 0x31]).flat());
	expect(execFileSync("sh", ["-c", 'printf %b "$0"', escapeBytes(bytes)])).toEqual(bytes);
});

test("a path is safe only inside the tree and outside git directories", () => {
	const unsafe = [
		"",
		"/a",
		"..",
		"a/../b",
		"a//b",
		"./a",
		".git",
		"a/.GIT/b",
		".git. /a",
		"GIT~1/a",
		".g\u200cit/a",
		".git::$DATA",
	];
	const safe = [".gitignore", "a/..b", "a.git/b", ".github/a", "a\nb"];
	expect([...unsafe, ...safe].filter((path) => isSafePath(encodePath(path)))).toEqual(safe);
});

test("a pattern selects the least busy machine that has a free slot", () => {
	const settings = { machines: { build1: { maxConcurrent: 1 }, build2: { maxConcurrent: 3 }, gpu: {} } };
	const select = (...names) =>
		selectMachine(
			findMachines(settings, "build*"),
			names.map((machine) => ({ progress: { machine } })),
		)?.name;
	expect([
		select(),
		select("build1"),
		select("build1", "build2", "build2"),
		select("build1", ...Array(3).fill("build2")),
	]).toEqual(["build1", "build2", "build2", undefined]);
	expect(() => findMachines(settings, "biuld1")).toThrow("Machines: build1, build2, gpu.");
});
