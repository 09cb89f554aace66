import { join, relative } from "node:path";
import {
	type ExtensionContext,
	getAgentDir,
	ProjectTrustStore,
	parseArgs,
	type SettingsManager,
} from "@earendil-works/pi-coding-agent";
import { listProjectDirectories } from "./locations.ts";

type PiSettings = ReturnType<SettingsManager["getSettings"]>;

/**
 * Tracks the user's explicit trust decision. `ctx.isProjectTrusted()` is not enough: it is also true when Pi found no
 * project files of its own to ask about, and Pi does not check for subagent files.
 */
export class ProjectTrust {
	readonly #piDecided: boolean;
	#answer: boolean | undefined;
	#pendingPrompt: Promise<void> | undefined;

	/** `piDecided`: when the session started, the project held files that make Pi itself ask. */
	constructor(piDecided: boolean) {
		this.#piDecided = piDecided;
	}

	/**
	 * The decision for `directory`, which is `ctx.cwd` or an ancestor of it. Trust in a subdirectory does not extend to
	 * the repository around it. Returns undefined if no decision has been made.
	 */
	getDecision(ctx: ExtensionContext, getSettings: () => PiSettings, directory = ctx.cwd): boolean | undefined {
		if (!ctx.isProjectTrusted()) return false;
		if (parseArgs(process.argv.slice(2)).projectTrustOverride) return true;
		if (directory === ctx.cwd && this.#piDecided) return true;
		if (directory !== ctx.cwd && this.getDecision(ctx, getSettings) === false) return false;
		return (
			readStoredDecision(openPiStore(), directory) ??
			this.#answer ??
			readStoredDecision(openRefusalStore(), directory) ??
			getDefaultDecision(getSettings())
		);
	}

	/** Asks at most once, about the whole repository. The answer is remembered. */
	ask(ctx: ExtensionContext, untrustedPaths: readonly string[], signal: AbortSignal): Promise<void> {
		const [root = ctx.cwd] = listProjectDirectories(ctx.cwd);
		const files = untrustedPaths.map((path) => relative(root, path));
		const message = `${root}\n\nSubagent roles and settings (${files.join(", ")}) count only in a trusted project. A yes also trusts the project's Pi settings and extensions.`;
		this.#pendingPrompt ??= ctx.ui.confirm("Trust this project?", message, { signal }).then((answer) => {
			if (signal.aborted) {
				this.#pendingPrompt = undefined;
				return;
			}
			this.#answer = answer;
			(answer ? openPiStore() : openRefusalStore()).set(root, answer);
		});
		// An answer that cannot be saved still holds for this session.
		return this.#pendingPrompt.catch(() => {});
	}
}

const openPiStore = () => new ProjectTrustStore(getAgentDir());
/** Refusals are stored separately: Escape also answers no, which must not disable the project's Pi settings. */
const openRefusalStore = () => new ProjectTrustStore(join(getAgentDir(), "subagent-trust"));

function readStoredDecision(store: ProjectTrustStore, directory: string): boolean | undefined {
	try {
		return store.get(directory) ?? undefined;
	} catch {
		return undefined; // A store that cannot be read holds no decision.
	}
}

function getDefaultDecision({ defaultProjectTrust }: PiSettings): boolean | undefined {
	return defaultProjectTrust === "always" ? true : defaultProjectTrust === "never" ? false : undefined;
}
