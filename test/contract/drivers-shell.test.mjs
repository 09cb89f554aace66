import { chmodSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { waitUntil } from "../support/harness.mjs";
import { HAS_BUBBLEWRAP } from "../support/prerequisites.mjs";
import { createShellHarness, runChildCommands } from "../support/shell-harness.mjs";

describe.each([false, true])("the user's shell settings, with process: %s", (process) => {
	const wrapperFiles = { "~/wrapper": '#!/bin/sh\nWRAPPED=yes bash "$@"\n' };
	async function createWrapperHarness(options) {
		const harness = await createShellHarness({
			...options,
			settings: { process },
			files: { ...wrapperFiles, ...options.files },
		});
		chmodSync(harness.home.resolvePath("~/wrapper"), 0o755);
		return harness;
	}

	test.runIf(HAS_BUBBLEWRAP)("project settings apply once per command, including in another cwd", async () => {
		const projectSettings = { shellPath: "~/wrapper", shellCommandPrefix: "echo PREFIX" };
		const harness = await createWrapperHarness({
			args: ["--approve"],
			files: { ".pi/settings.json": projectSettings, "sub/a": "" },
		});
		harness.commands = ["echo $WRAPPED", "ls"];
		for (const agent of ["scout", "worker"]) {
			await harness.delegate({ agent, cwd: "sub" });
			expect(harness.childRequests.at(-1).results).toEqual(["PREFIX\nyes\n", "PREFIX\na\n"]);
		}
	});

	test("empty project settings override global settings in another cwd", async () => {
		const files = { ".pi/settings.json": { shellPath: "", shellCommandPrefix: "" }, "sub/a": "" };
		const piSettings = { shellPath: "~/wrapper", shellCommandPrefix: "echo PREFIX" };
		const harness = await createWrapperHarness({ args: ["--approve"], files, piSettings });
		harness.commands = ["echo plain$WRAPPED"];
		await harness.delegate({ cwd: "sub" });
		expect(harness.childRequests.at(-1).results).toEqual(["plain\n"]);
	});

	test("background commands are killed when shellPath is a wrapper script", async () => {
		const harness = await createWrapperHarness({ piSettings: { shellPath: "~/wrapper" } });
		expect(await runChildCommands(harness, "worker", ["sleep 407 >/dev/null 2>&1 & echo $WRAPPED"])).toEqual(["yes\n"]);
		await waitUntil(() => !harness.home.isProcessRunning("sleep 407"), 5000);
	});

	test("shellPath neither replaces an extension's bash tool nor reactivates a tool that it disabled", async () => {
		const customBashExtension = `import { createBashToolDefinition } from "@earendil-works/pi-coding-agent";
		export default (pi) => {
			pi.registerTool(createBashToolDefinition(process.cwd(), { commandPrefix: "echo CUSTOM-BASH" }));
			pi.on(process.env.PI_SUBAGENT_CHILD ? "session_start" : "before_agent_start", (_, ctx) => {
				if (process.env.PI_SUBAGENT_CHILD || ctx.subagent) pi.setActiveTools(["bash"]);
			});
		};`;
		const files = { "~/.pi/agent/extensions/custom-bash.ts": customBashExtension };
		const harness = await createWrapperHarness({ files, piSettings: { shellPath: "~/wrapper" } });
		expect(await runChildCommands(harness, "worker", ["echo $WRAPPED"])).toEqual(["CUSTOM-BASH\n\n"]);
		expect(harness.childRequests.at(-1).tools).toEqual(["bash"]);
	});
});
