import { findClosestMatches } from "../lib/fuzzy-match.ts";
import { lookUpRole } from "../policy/roles.ts";
import { isActive } from "../runs/run.ts";
import type { SubagentService } from "../service/subagent-service.ts";
import { formatRoleDetails, formatRoleTable } from "../ui/role-text.ts";
import { formatChangesTable } from "./changes-table.ts";
import { detachChildren } from "./detach-command.ts";
import { runHistory, runReport } from "./history-commands.ts";
import { resumeChildren, runRole } from "./run-commands.ts";
import { type CommandContext, createUsageError, splitFirstWord, USAGE } from "./syntax.ts";

/** Runs `/subagent ARGS`, and resolves to its output, if it has any. */
export async function runSubcommand(context: CommandContext, args: string): Promise<string | undefined> {
	const { service } = context;
	const [subcommand, operands] = splitFirstWord(args);
	const [operand, rest] = splitFirstWord(operands);
	const config = service.config.getConfig();
	const requireOperand = () => {
		if (operand === "") throw createUsageError(subcommand);
	};
	switch (subcommand) {
		case "":
			return `Usage: /subagent ${[...USAGE.values()].join(" | ")}`;
		case "list":
			return formatRoleTable(await service.config.listRoles(), config);
		case "show": {
			requireOperand();
			const views = await service.config.listRoles(config, [lookUpRole(config, `${operand} ${rest}`.trim())]);
			return views.map((view) => formatRoleDetails(view, config)).join();
		}
		case "run":
			return runRole(context, operands);
		case "resume":
			requireOperand();
			return resumeChildren(context, operand, rest);
		case "detach":
			requireOperand();
			return detachChildren(service, operand);
		case "stop": {
			requireOperand();
			const otherId = operand === "all" ? undefined : await service.stopOtherSessionsChild(operand);
			if (otherId) return `Stopped ${otherId}.`;
			const runs = (operand === "all" ? service.listChildren() : [service.getChild(operand)]).filter(isActive);
			await Promise.all(runs.map(({ id }) => service.stopRun(id)));
			return runs.length > 0 ? `Stopped ${runs.map(({ id }) => id).join(", ")}.` : "Nothing is running to stop.";
		}
		case "changes":
			return formatChangesTable(await service.listUnappliedWork());
		case "on":
		case "off":
			service.config.setEnabled(subcommand === "on");
			return `Subagents are ${subcommand} until Pi exits.`;
		case "doctor":
			return runDoctor(service);
		case "report":
			return runReport(service, operands);
		case "history":
			return runHistory(context, operands);
		default: {
			const closest = findClosestMatches(subcommand, [...USAGE.keys()], USAGE.size);
			throw new Error(`Unknown command "${subcommand}". Nearest: ${closest.join(", ")}.`);
		}
	}
}

async function runDoctor(service: SubagentService): Promise<string> {
	const { errors, warnings, detection, diskUse, machineReports, roleCount, modelCount } =
		await service.runDiagnostics();
	const [transcripts, worktrees, savedChanges] = [diskUse.transcripts, diskUse.worktrees, diskUse.savedChanges].map(
		(bytes) => (bytes === undefined ? "unknown" : `${Math.round(bytes / 100_000) / 10} MB`),
	);
	const shellGuard = detection.sandbox
		? `${detection.sandbox.name}, which passed its self-test`
		: `the allowlist, as there is no sandbox (${detection.reason})`;
	return [
		`Subagents are ${service.config.isEnabled() ? "on" : "off"}, with ${roleCount} roles. Models available: ${modelCount}.`,
		`Read-only shell: ${shellGuard}.`,
		`Disk use: transcripts ${transcripts}, worktrees ${worktrees}, saved changes ${savedChanges}.`,
		...machineReports,
		...errors.map((text) => `✗ ${text}`),
		...warnings.map((text) => `! ${text}`),
		...(errors.length === 0 ? ["✓ Nothing stops a call."] : []),
	].join("\n");
}
