// The only part of this package that the detached host loads as an extension. It loads before the user's.

import { join } from "node:path";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { handleApiRequest } from "../api/requests.ts";
import { HostDirectory } from "../detach/host-directory.ts";
import { HOST_DIRECTORY_VARIABLE, HOST_TAG_VARIABLE, readHostSecrets } from "../detach/standby.ts";
import { withTimeout } from "../lib/async.ts";
import { applyExtensionFlags } from "../pi/command-line.ts";
import { settleCredentialWrites } from "../pi/internals.ts";
import { getExtensionRunner, lendChildUi, replaceShutdown } from "../pi/live-extensions.ts";
import { SubagentError } from "../runs/errors.ts";
import { runDetachedHost } from "../service/detached-host.ts";
import { startWatchdog } from "../shell/watchdog.ts";
import { computeCodeVersion } from "./reload-state.ts";

const EXIT_TIMEOUT_MS = 5000;
const STARTUP_TIMEOUT_MS = 300_000;

/** The user's extensions get no `session_shutdown` and no `exit` event, so this also ends the processes they started. */
function killHost(directory: HostDirectory, rlimitTag: number | undefined): void {
	if (rlimitTag) startWatchdog(join(directory.path, "watchdog"), rlimitTag);
	process.kill(-process.pid, "SIGKILL");
}

export default function registerHost(pi: ExtensionAPI): void {
	const path = process.env[HOST_DIRECTORY_VARIABLE];
	if (!path) throw new Error(`${HOST_DIRECTORY_VARIABLE} is not set. Only pi-deputy starts the detached host.`);
	const directory = new HostDirectory(path);
	const rlimitTag = Number(process.env[HOST_TAG_VARIABLE]) || undefined;
	for (const name of [HOST_DIRECTORY_VARIABLE, HOST_TAG_VARIABLE]) delete process.env[name];
	const secrets = readHostSecrets();
	applyExtensionFlags(pi, secrets.flags);
	const codeVersion = computeCodeVersion();
	const startupErrors = new Map<string, string>();
	const exitController = new AbortController();
	const startupTimer = setTimeout(() => {
		console.error(`The extensions did not start within ${STARTUP_TIMEOUT_MS / 1000} s.`);
		killHost(directory, rlimitTag);
	}, STARTUP_TIMEOUT_MS);
	let shutDownBuiltins = async () => {};
	let work: Promise<void> = Promise.resolve();

	const exit = async ({ modelRegistry }: ExtensionContext) => {
		exitController.abort();
		try {
			await work;
			directory.remove();
		} catch (error) {
			console.error(error);
		}
		await withTimeout(EXIT_TIMEOUT_MS, Promise.all([shutDownBuiltins(), settleCredentialWrites(modelRegistry)])).catch(
			() => {},
		);
		killHost(directory, rlimitTag);
	};

	pi.on("session_start", (_, ctx) => {
		shutDownBuiltins = replaceShutdown(pi, () => exit(ctx));
		lendChildUi(pi);
		getExtensionRunner(pi).onError(({ event, extensionPath, error }) => {
			if (event === "session_start") startupErrors.set(extensionPath, error);
		});
	});
	// Pi emits this after every `session_start` handler, and `pi -p` without a prompt exits when it returns.
	pi.on("resources_discover", async (_, ctx) => {
		clearTimeout(startupTimer);
		const { signal } = exitController;
		const entryPath = import.meta.filename;
		work = runDetachedHost({ pi, ctx, directory, codeVersion, signal, secrets, startupErrors, entryPath });
		await work.catch(() => {});
		await exit(ctx);
	});

	// No extension may make the host's copy of the parent session send a request.
	pi.on("turn_start", (_, ctx) => ctx.abort());
	pi.on("session_before_compact", () => ({ cancel: true }));
	pi.on("cache_warming_decision", () => ({ action: "stop" }));
	// An extension may await a reply in `session_start`.
	const getService = () => Promise.reject(new SubagentError("INVALID_STATE", "The detached host has no API."));
	pi.events.on("pi-deputy:request", (payload) =>
		handleApiRequest({ pi, getService, isShutDown: () => false }, payload),
	);
}
