// The parent session's side of the detached runs that it owns: it logs them, and keeps a standby ready for them.
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import { getAgentDir } from "@earendil-works/pi-coding-agent";
import { getDetachedRoot, RunDirectory } from "../detach/run-directory.ts";
import { RunRecorder } from "../detach/run-recorder.ts";
import { createSavedSpec } from "../detach/saved-spec.ts";
import { Standby } from "../detach/standby.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { formatExtensionArgs, getPiScriptArgs } from "../pi/command-line.ts";
import { getRuntimeApiKeys } from "../pi/internals.ts";
import type { Continuity } from "../runner/continuity.ts";
import { createHandOffCause, getTerminationCause, isActive, type Run, type RunEvent } from "../runs/run.ts";
import { listUsageRecords } from "../storage/journal-writer.ts";
import { listExtensionFlags } from "./child-extensions.ts";
import type { ParentSession } from "./parent-session.ts";
import type { RunInput, SessionState } from "./session-state.ts";

const HOST_ENTRY_PATH = fileURLToPath(new URL("../extension/host-entry.ts", import.meta.url));
const HOST_START_DELAY_MS = 100;

export class HandOff {
	readonly #state: SessionState;
	/** By run key. A recorder stays after a hand-off, because usage can still arrive. */
	readonly #recorders = new Map<string, RunRecorder>();
	#standby: { readonly process: Standby; readonly parent: ParentSession } | undefined;

	constructor(state: SessionState) {
		this.#state = state;
	}

	/** Saves a run of this process for the first time. Throws if that fails. */
	saveRun(parent: ParentSession, run: Run, { spec, continuity }: RunInput): void {
		const assertJournalSaved = () => {
			if (!this.#state.journal.flush()) throw new Error("the session file cannot be written.");
		};
		assertJournalSaved();
		// The host loads extensions by path, so a pattern that names a package would not match there.
		const inherited = parent.inheritExtensions(spec.excludePatterns).extensions;
		const excluded = parent
			.getExtensions()
			.list()
			.filter((extension) => !inherited.includes(extension));
		const excludePatterns = [...spec.excludePatterns, ...excluded.map(({ path }) => path)];
		RunDirectory.locate(run).writeSpec(
			createSavedSpec(run, { ...spec, excludePatterns }, parent.activation.codeVersion),
		);
		this.#record(run, continuity).writeUsages(listUsageRecords(parent.ctx.sessionManager.getEntries(), run.key));
		this.#state.supervisor.dispatch(run.key, { type: "detachedChanged", isDetached: true });
		// The host must not start a run that the next Pi would report as interrupted.
		assertJournalSaved();
		this.#assign(parent, [run]);
	}

	/** Takes over a saved run whose lock this process has acquired. */
	resumeRecording(parent: ParentSession, run: Run, continuity: Continuity): void {
		this.#record(run, continuity).writeState();
		try {
			this.#assign(parent, [run]);
		} catch (error) {
			this.#revoke(run, getErrorMessage(error));
		}
	}

	/** Makes a run an ordinary one again. It needs no free disk space. */
	discard(run: Run): void {
		this.#recorders.get(run.key)?.[Symbol.dispose]();
		this.#recorders.delete(run.key);
		this.#cancelIdleStandby();
		this.#state.supervisor.dispatch(run.key, { type: "detachedChanged", isDetached: false });
		try {
			RunDirectory.locate(run).remove();
		} catch {
			// The journal or the missing host shows that the files are obsolete.
		}
	}

	#revoke(run: Run, reason: string): void {
		if (!this.#recorders.has(run.key)) return;
		const text = `${run.id} is no longer detached, because its state could not be saved: ${reason}`;
		this.discard(run);
		this.#state.supervisor.dispatch(run.key, { type: "noteAdded", text });
		this.#state.dialogs.notify(text, "warning");
	}

	handleEvent(run: Run, event: RunEvent): void {
		const recorder = this.#recorders.get(run.key);
		recorder?.handleEvent(run, event);
		if (!recorder || event.type !== "ended" || getTerminationCause(run)?.handOff) return;
		this.#recorders.delete(run.key);
		this.#cancelIdleStandby();
	}

	/** Replaces a standby that has died or predates a reload, and saves the current limits. */
	refreshStandby(parent: ParentSession): void {
		try {
			if (this.#listRuns().some(isActive)) this.#assign(parent, []);
		} catch (error) {
			for (const run of this.#listRuns().filter(isActive)) this.#revoke(run, getErrorMessage(error));
		}
	}

	/** Closes the runs without ending them for the parent session. It must precede anything that kills their commands. */
	begin(parent: ParentSession): void {
		this.refreshStandby(parent);
		for (const { key } of this.#listRuns())
			this.#state.supervisor.dispatch(key, { type: "closed", cause: createHandOffCause("exit") });
	}

	/** Deferred, so that the host finds the state that later extensions save in `session_shutdown`. */
	startHost(): void {
		setTimeout(() => this.#standby?.process.startHost(), HOST_START_DELAY_MS).unref();
	}

	#listRuns(): Run[] {
		return [...this.#recorders.keys()].map((key) => this.#state.supervisor.getRun(key));
	}

	#record(run: Run, continuity: Continuity): RunRecorder {
		const { supervisor } = this.#state;
		const [key, directory] = [run.key, RunDirectory.locate(run)];
		// After a hand-off, the log's last complete state is all that the parent session can still import.
		const onWriteError = (message: string) =>
			!getTerminationCause(supervisor.getRun(key)) && this.#revoke(run, message);
		const recorder = new RunRecorder({ supervisor, key, directory, continuity, onWriteError });
		this.#recorders.set(key, recorder);
		return recorder;
	}

	#assign(parent: ParentSession, newRuns: readonly Run[]): void {
		const previous = this.#standby;
		const isReusable = previous?.parent === parent && previous.process.directory.isRunning();
		const runs = isReusable ? newRuns : this.#listRuns();
		if (!isReusable && runs[0]) this.#standby = { process: startStandby(parent, runs[0]), parent };
		try {
			const host = this.#standby?.process.directory;
			const sessionFile = parent.ctx.sessionManager.getSessionFile() ?? "";
			host?.writeLimits({ ...this.#state.supervisor.getLimits(), sessionFile });
			for (const run of runs) host?.addRun(RunDirectory.locate(run));
		} finally {
			if (this.#standby !== previous) previous?.process.cancel();
		}
	}

	#cancelIdleStandby(): void {
		if (this.#recorders.size > 0) return;
		this.#standby?.process.cancel();
		this.#standby = undefined;
	}
}

function startStandby(parent: ParentSession, { sessionFile, plan }: Run): Standby {
	const { cwd, sessionManager, modelRegistry } = parent.ctx;
	const extensions = parent.getExtensions().list();
	const paths = [HOST_ENTRY_PATH, ...extensions.map(({ path }) => path)];
	const { provider, id } = parent.ctx.model ?? plan.model;
	// Without an explicit decision, the host's Pi decides as this one did. It cannot ask, so it never trusts more.
	const trustArgs = parent.config.isTrusted() ? ["--approve"] : parent.ctx.isProjectTrusted() ? [] : ["--no-approve"];
	const providers = modelRegistry.getAll().map((model) => model.provider);
	const flags = listExtensionFlags(parent, extensions);
	return new Standby({
		cwd,
		root: getDetachedRoot(dirname(sessionFile)),
		sessionFile: sessionManager.getSessionFile() ?? "",
		command: [
			...[process.execPath, ...getPiScriptArgs(), "--print", "--provider", provider, "--model", id, ...trustArgs],
			...formatExtensionArgs(paths),
		],
		env: { ...process.env, PI_CODING_AGENT_DIR: getAgentDir() },
		secrets: getRuntimeApiKeys(modelRegistry, providers)
			.catch(() => ({}))
			.then((apiKeys) => ({ apiKeys, flags })),
	});
}
