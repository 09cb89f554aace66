import { isExcluded } from "../config/extension-filter.ts";
import { suggestRoleDirectories } from "../config/suggested-directories.ts";
import { findJudge } from "../judge/judge.ts";
import { createLazyImport } from "../lib/async.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { listMachines } from "../policy/machines.ts";
import { resolveModelSpec } from "../policy/model-specs.ts";
import { ALIASES, DEFAULT_ROLE, DEFAULT_ROLE_NAME, getRoleFields, listEnabledRoles } from "../policy/roles.ts";
import { detectSandbox, explainAppArmorRestriction } from "../shell/sandbox.ts";
import { measureDiskUse } from "./disk-use.ts";
import type { ParentSession } from "./parent-session.ts";

const importMachineChecks = createLazyImport(() => import("./machine-checks.ts"));

/** Checks settings, roles, models, the sandbox, machines and disk use. An error refuses calls, and a warning does not. */
export async function runDiagnostics(parent: ParentSession) {
	const config = parent.config.getConfig();
	const { settings } = config;
	const { parentInfo } = parent.describe(settings.excludeExtensions);
	const errors = config.error ? [config.error] : [];
	const warnings = [...config.warnings, ...(config.untrustedWarning ? [config.untrustedWarning] : [])];
	const skillNames = (parent.getExtensions().getBasePromptOptions().skills ?? []).map(({ name }) => name);
	const roles = listEnabledRoles(config);
	const hasDefaultRole =
		!config.roles.has(DEFAULT_ROLE_NAME) && settings.agents?.[DEFAULT_ROLE_NAME]?.enabled !== false;
	const usableConfig = { ...config, error: undefined, untrustedWarning: undefined, unreadableFiles: [] };

	for (const view of await parent.config.listRoles(usableConfig, hasDefaultRole ? [DEFAULT_ROLE, ...roles] : roles)) {
		const { name, content } = view.role;
		const { skills } = getRoleFields(config, view.role);
		const missing = Array.isArray(skills) ? skills.filter((skill) => !skillNames.includes(skill.toLowerCase())) : [];
		const notes = [...missing.map((skill) => `there is no skill "${skill}".`), ...(view.resolution?.plan.notes ?? [])];
		if (view.error) errors.push(`${name}: ${view.error}`);
		warnings.push(...content.warnings, ...notes.map((note) => `${name}: ${note}`));
	}
	warnings.push(...suggestRoleDirectories(parent.ctx.cwd, config));
	for (const name of Object.keys(settings.agents ?? {})) {
		const isKnown = config.roles.has(name) || ALIASES.has(name) || name === DEFAULT_ROLE_NAME;
		if (!isKnown) warnings.push(`agents.${name} in settings matches no role.`);
	}
	for (const spec of [settings.allowedModels, settings.reviewModels ?? []].flat(2)) {
		const { matches } = resolveModelSpec(spec, parentInfo);
		if (matches.length === 0) warnings.push(`The model "${spec}" in settings is not available.`);
	}
	const extensions = parent.getExtensions().list();
	for (const pattern of settings.excludeExtensions ?? []) {
		const hasMatch = extensions.some((extension) => isExcluded(extension, [pattern], parent.ctx.cwd));
		if (!hasMatch) warnings.push(`excludeExtensions: "${pattern}" matches no extension.`);
	}
	const warnAboutJudge = (error: unknown) => warnings.push(`judge: ${getErrorMessage(error)}.`);
	if (settings.judge) await findJudge(parent.ctx.modelRegistry, settings.judge).catch(warnAboutJudge);
	const detection = await detectSandbox();
	const appArmorAdvice = detection.reason && explainAppArmorRestriction(detection.reason);
	if (appArmorAdvice) warnings.push(appArmorAdvice);
	const warnAboutMachine = (error: unknown) => void warnings.push(getErrorMessage(error));
	const machineReports = await Promise.all(
		listMachines(settings).map(async (machine) =>
			(await importMachineChecks())
				.diagnoseMachine(machine, settings.stallMs, parent.shutdownSignal)
				.catch(warnAboutMachine),
		),
	);
	return {
		errors,
		warnings,
		detection,
		diskUse: await measureDiskUse(parent.ctx.cwd),
		machineReports: machineReports.filter((text) => text !== undefined),
		roleCount: roles.length,
		modelCount: parentInfo.available.length,
	};
}
