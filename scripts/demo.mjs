import { spawn } from "node:child_process";
import { once } from "node:events";
import { PI_COMMAND } from "../test/support/temp-home.mjs";
import { DEMO_ARGS, withDemoEnvironment } from "./demo/environment.mjs";
import { PROMPT } from "./demo/mock-replies.mjs";

const isTerminal = Boolean(process.stdin.isTTY && process.stdout.isTTY);
const [node, script] = PI_COMMAND;

console.log("The real Pi with pi-deputy and a scripted model. No key is used, and the prices are made up.\n");
process.exitCode = await withDemoEnvironment({ isPaced: isTerminal }, async (home) => {
	const { TERM, COLORTERM } = process.env;
	const pi = spawn(node, [script, ...DEMO_ARGS, ...(isTerminal ? [] : ["-p"]), PROMPT], {
		cwd: home.project,
		env: { ...home.env, TERM, COLORTERM },
		stdio: [isTerminal ? "inherit" : "ignore", "inherit", "inherit"],
	});
	// Forward signals and wait for Pi to exit, so that the temporary home is still removed.
	for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => pi.kill(signal));
	const [code] = await once(pi, "exit");
	return code ?? 1;
});
