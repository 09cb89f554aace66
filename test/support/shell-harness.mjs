import { chmodSync } from "node:fs";
import { createBashCall, createReplySequence, FINAL_REPLY, TestHarness } from "./harness.mjs";

/** Runs `commands` in a child with the role `agent`, and returns their tool results. */
export async function runChildCommands(harness, agent, commands) {
	harness.commands = commands;
	await harness.delegate({ agent });
	return harness.childRequests.at(-1).results;
}

export async function createShellHarness({ bwrap, start = true, ...options } = {}) {
	const harness = await TestHarness.create({
		...options,
		start: false,
		child: (request) => createReplySequence(...harness.commands.map(createBashCall), FINAL_REPLY)(request),
	});
	if (bwrap) {
		harness.home.write({ "~/bin/bwrap": `#!/bin/sh\n${bwrap}\n` });
		chmodSync(harness.home.resolvePath("~/bin/bwrap"), 0o755);
		harness.home.env.PATH = `${harness.home.resolvePath("~/bin")}:${harness.home.env.PATH}`;
	}
	if (start) await harness.start();
	return harness;
}
