import { expect, test } from "vitest";
import { createShellHarness, runChildCommands } from "../support/shell-harness.mjs";

test("env values are not evaluated by the shell, and cannot override PI_SUBAGENT_NAME", async () => {
	const env = { ODD: "it's $(touch made) `x`\n", PI_SUBAGENT_NAME: "forged" };
	const harness = await createShellHarness({
		settings: { env },
		piSettings: { shellCommandPrefix: "greet() { echo HELLO; }" },
	});
	for (const agent of ["scout", "worker"]) {
		expect(await runChildCommands(harness, agent, ['greet; echo "$ODD$PI_SUBAGENT_NAME"'])).toEqual([
			`HELLO\n${env.ODD}${agent}\n`,
		]);
	}
	expect(harness.home.fileExists("made")).toBe(false);
});

test("commands run in another cwd when shellCommandPrefix is `set -e`", async () => {
	const harness = await createShellHarness({
		files: { "sub/here.txt": "" },
		piSettings: { shellCommandPrefix: "set -euo pipefail" },
	});
	harness.commands = ["ls"];
	for (const agent of ["scout", "worker"]) {
		await harness.delegate({ agent, cwd: "sub" });
		expect(harness.childRequests.at(-1).results).toEqual(["here.txt\n"]);
	}
});

test("an env variable that the shell rejects is named in the output", async () => {
	const harness = await createShellHarness({
		settings: { env: { UID: "1234" } },
		piSettings: { shellCommandPrefix: "set -e" },
	});
	expect((await runChildCommands(harness, "worker", ["true"]))[0]).toContain("UID: readonly variable");
});
