import { existsSync } from "node:fs";
import { extname, join } from "node:path";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { loadConfig } from "../config/load.ts";
import { type ConfigScope, getSettingsPath, getWritableRoleDirectory } from "../config/locations.ts";
import { listPackageRoleDirectories } from "../config/package-roles.ts";
import { addRegisteredRoles, createRegisteredRole } from "../config/registered-roles.ts";
import { parseRole } from "../config/role-file.ts";
import { type RoleDirectory, RoleIndex } from "../config/role-index.ts";
import { readText } from "../config/text-file.ts";
import { ProjectTrust } from "../config/trust.ts";
import { createLazyImport, raceWithAbort } from "../lib/async.ts";
import { getErrorMessage } from "../lib/errors.ts";
import type { ChatModel, ParentInfo } from "../policy/request.ts";
import { type RoleView, resolvePlan } from "../policy/resolve.ts";
import type { Config, Role } from "../policy/roles.ts";
import { slugify } from "../runs/child-ids.ts";
import { SubagentError } from "../runs/errors.ts";

const importSaveModule = createLazyImport(() => import("../config/save.ts"));
const ROLE_TEMPLATE =
	"---\ndescription: When to use this role, in one line.\ntools: read, grep, find, ls, bash\n---\nSay how to work, and what to answer.\n";

interface ConfigServiceOptions {
	readonly pi: ExtensionAPI;
	readonly ctx: ExtensionContext;
	readonly piDecidedTrust: boolean;
	readonly processState: { enabledOverride?: boolean; registeredRoles?: Map<string, Role> };
	readonly signal: AbortSignal;
	describeParent(config: Config): Promise<ParentInfo>;
	onSettingsSaved(config: Config): void;
}

/** Reads and edits the settings and roles of one session, subject to project trust. */
export class ConfigService {
	readonly #options: ConfigServiceOptions;
	readonly #roleIndex = new RoleIndex();
	readonly #trust: ProjectTrust;
	#cachedConfig: Config | undefined;
	#packageDirectories: RoleDirectory[] | undefined;
	#hasRetentionLimit = true;

	constructor(options: ConfigServiceOptions) {
		this.#options = options;
		this.#trust = new ProjectTrust(options.piDecidedTrust);
	}

	/** Cached until the next tick, so that parallel calls share one scan of the role directories. */
	getConfig(): Config {
		if (this.#cachedConfig) return this.#cachedConfig;
		const config = loadConfig({
			cwd: this.#options.ctx.cwd,
			isTrusted: (directory) => this.isTrusted(directory) === true,
			index: this.#roleIndex,
			packageDirectories: this.#getPackageDirectories(),
		});
		this.#cachedConfig = addRegisteredRoles(config, this.#options.processState.registeredRoles);
		this.#hasRetentionLimit = this.#cachedConfig.settings.keepRuns !== undefined;
		process.nextTick(() => {
			this.#cachedConfig = undefined;
		});
		return this.#cachedConfig;
	}

	/** `keepRuns`. The settings are read again only if they last had it, which spares most turns a scan. */
	getRetentionLimit(): number | undefined {
		return this.#hasRetentionLimit && !this.getConfig().error ? this.getConfig().settings.keepRuns : undefined;
	}

	isEnabled(): boolean {
		return this.#options.processState.enabledOverride ?? this.getConfig().settings.enabled;
	}

	/** Overrides the `enabled` setting until Pi exits. */
	setEnabled(isEnabled: boolean): void {
		this.#options.processState.enabledOverride = isEnabled;
	}

	/** Undefined while there is no trust decision. */
	isTrusted(directory?: string): boolean | undefined {
		return this.#trust.getDecision(this.#options.ctx, () => this.#options.pi.getSettings(), directory);
	}

	/** Asks the user, if the project has configuration files, no decision exists and there is a UI. */
	async ensureTrustDecision(signal?: AbortSignal): Promise<void> {
		const { ctx } = this.#options;
		if (!ctx.hasUI) return;
		const paths = [...(this.getConfig().untrustedPaths ?? [])].flatMap(([directory, directoryPaths]) =>
			this.isTrusted(directory) === undefined ? directoryPaths : [],
		);
		if (paths.length === 0) return;
		await raceWithAbort(this.#trust.ask(ctx, paths, this.#options.signal), signal);
		this.#cachedConfig = undefined;
	}

	/** Adds a role until Pi exits. Returns the role that now has its name, which may be the user's own. */
	registerRole(definition: Record<string, unknown>): Role {
		const role = createRegisteredRole(definition);
		this.#options.processState.registeredRoles ??= new Map();
		this.#options.processState.registeredRoles.set(role.name, role);
		this.#cachedConfig = undefined;
		return this.getConfig().roles.get(role.name) ?? role;
	}

	listModels(): readonly ChatModel[] {
		return this.#options.ctx.modelRegistry.getAvailable();
	}

	/** Each role as a call would run it now. */
	async listRoles(config = this.getConfig(), roles = [...config.roles.values()]): Promise<RoleView[]> {
		const parentInfo = await this.#options.describeParent(config);
		return roles.map((role) => {
			try {
				return { role, resolution: resolvePlan({ agent: role.name, task: "-" }, config, parentInfo) };
			} catch (error) {
				return { role, error: getErrorMessage(error) };
			}
		});
	}

	/** An undefined `value` removes the setting. */
	async saveSetting(scope: ConfigScope, path: readonly string[], value: unknown): Promise<void> {
		this.#assertTrusted(scope);
		await (await importSaveModule()).saveSetting(getSettingsPath(scope, this.#options.ctx.cwd), path, value);
		this.#options.onSettingsSaved(this.getConfig());
	}

	/** The file to edit for a role: its own, or a new one that starts as a copy of `source`. */
	draftRole(scope: ConfigScope, name: string, source?: Role): { file: string; text: string } {
		const sourceText = source?.file && (readText(source.file) ?? "");
		if (source?.file && (source.scope === "user" || source.scope === "project") && source.name === name)
			return { file: source.file, text: sourceText ?? "" };
		this.#assertTrusted(scope);
		const file = join(
			getWritableRoleDirectory(scope, this.#options.ctx.cwd),
			slugify(name) + extname(source?.file ?? "role.md"),
		);
		if (slugify(name) === "") throw new SubagentError("INVALID_ARGUMENT", "A role's name needs a letter or a digit.");
		if (existsSync(file)) throw new SubagentError("INVALID_ARGUMENT", `${file} already exists.`);
		return { file, text: sourceText?.replace(/^name *[:=].*\r?\n/im, "") ?? ROLE_TEMPLATE };
	}

	/** Resolves to the error that keeps the saved role from running, if any. */
	async saveRole(file: string, text: string): Promise<string | undefined> {
		await (await importSaveModule()).writeFileAtomic(file, text);
		return parseRole(file, text).error;
	}

	/** Cached, because Pi too loads packages only at startup and on reload. */
	#getPackageDirectories(): RoleDirectory[] {
		const { ctx, pi, piDecidedTrust } = this.#options;
		this.#packageDirectories ??= listPackageRoleDirectories(ctx.cwd, {
			hasPackages: pi.getSettings().packages !== undefined,
			projectTrusted: piDecidedTrust && ctx.isProjectTrusted(),
		});
		return this.#packageDirectories;
	}

	#assertTrusted(scope: ConfigScope): void {
		if (scope === "global" || this.isTrusted() === true) return;
		throw new SubagentError("PERMISSION_DENIED", "Project files count only once you trust the project: use /trust.");
	}
}
