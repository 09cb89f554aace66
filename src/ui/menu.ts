// The inspector's actions as plain dialogs, for RPC clients.
import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { ConfigScope } from "../config/locations.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { stripControlCharacters } from "../lib/strings.ts";
import { summarizeChanges } from "../runs/changes.ts";
import { formatApplyOutcome, formatDiffOutcome, formatDiscardOutcome } from "../runs/changes-text.ts";
import { canDetach, canMoveToBackground, getStatus, isActive, type Run } from "../runs/run.ts";
import type { SubagentService } from "../service/subagent-service.ts";
import { buildSettingRows, createRole, type EditAction, listRoleActions } from "./editing.ts";
import type { Option, Prompts } from "./prompts.ts";
import { formatRoleCells } from "./role-text.ts";
import { buildRows, formatActivity } from "./rows.ts";
import { hasUnappliedChanges } from "./states.ts";
import { formatCost, joinWithSeparator } from "./text.ts";

type Action = Option & { run(): Promise<unknown> };

export async function runMenu(service: SubagentService, ui: ExtensionUIContext): Promise<void> {
	const prompts: Prompts = {
		async pick(title, options) {
			const labels = options.map(({ label, description }) =>
				stripControlCharacters(joinWithSeparator(label, description)),
			);
			return options[labels.indexOf((await ui.select(stripControlCharacters(title), labels)) ?? "")];
		},
		input: (title) => ui.input(title),
		edit: (title, text) => ui.editor(title, text),
	};
	const showMenu = async (title: string, actions: Action[]) => (await prompts.pick(title, actions))?.run();
	const bindEdit = (edit: EditAction) => async () => {
		const scopes: { label: ConfigScope }[] = [{ label: "global" }, { label: "project" }];
		const scope = (await prompts.pick("Save to", scopes))?.label;
		return scope && edit({ service, prompts, scope });
	};
	const showRoles = async () => {
		const actions = (await service.config.listRoles()).map((view) => {
			const edits = listRoleActions(view.role).map(({ label, edit }) => ({ label, run: bindEdit(edit) }));
			const label = joinWithSeparator(...formatRoleCells(view, service.config.getConfig()));
			return { label, run: () => showMenu(view.role.name, edits) };
		});
		return showMenu("Roles", [...actions, { label: "New role", run: bindEdit(createRole) }]);
	};
	const showSettings = () => {
		const rows = buildSettingRows(service.config.getConfig().settings);
		const actions = rows.map((row) => ({ ...row, run: bindEdit(row.edit) }));
		return showMenu("Settings", actions);
	};
	const stopAll = () => Promise.all(service.listActiveRuns().map(({ id }) => service.stopRun(id)));
	try {
		const otherWork = (await service.listUnappliedWork()).filter((work) => work.isFromOtherSession);
		const outcome = await showMenu("Subagents", [
			...buildRows(service.listRuns()).map(({ run, cost }) => ({
				label: run.id,
				description: joinWithSeparator(formatActivity(run, Date.now()), formatCost(cost)),
				run: () => showMenu(run.id, listRunActions(run, service, prompts)),
			})),
			...otherWork.map(({ id, changes, worktree: { branch } }) => ({
				label: id,
				description: joinWithSeparator("to review", summarizeChanges(changes.files), branch),
				run: () => showMenu(id, listWorkActions(branch, service, prompts)),
			})),
			...(service.listActiveRuns().length > 0 ? [{ label: "Stop all", run: stopAll }] : []),
			{ label: "Roles", run: showRoles },
			{ label: "Settings", run: showSettings },
		]);
		if (typeof outcome === "string") ui.notify(stripControlCharacters(outcome), "info");
	} catch (error) {
		ui.notify(stripControlCharacters(getErrorMessage(error)), "error");
	}
}

function listRunActions(listedRun: Run, service: SubagentService, prompts: Prompts): Action[] {
	// The child keeps running while a dialog is open, so `listedRun` may be stale.
	const getLatestRun = () => service.listRuns().findLast(({ id }) => id === listedRun.id) ?? listedRun;
	const run = getLatestRun();
	const describeRun = async () => {
		const { lastAssistantText, recentTools } = getLatestRun().progress;
		const activity = formatActivity(getLatestRun(), Date.now());
		return [activity, ...recentTools, lastAssistantText, `Transcript: ${run.sessionFile}`].filter(Boolean).join("\n");
	};
	const promptForMessage = async () => {
		const text = await prompts.input(`Message for ${run.id}`);
		if (text) await service.sendMessage(run.id, text);
	};
	const { worktree } = run.progress;
	const workActions = worktree && hasUnappliedChanges(run) ? listWorkActions(worktree.branch, service, prompts) : [];
	const canUpdate = workActions.length > 0 && worktree?.updateTask !== undefined;
	const actions: (Action | false)[] = [
		{ label: "Look", run: describeRun },
		{
			label: isActive(run) ? "Steer" : getStatus(run) === "needs_input" ? "Answer" : "Continue",
			run: promptForMessage,
		},
		isActive(run) && { label: "Stop", run: () => service.stopRun(run.id) },
		canMoveToBackground(run) && { label: "Send to the background", run: async () => service.moveToBackground(run.id) },
		canDetach(run) && { label: "Detach", run: () => service.detachChild(run.id) },
		...workActions,
		canUpdate && { label: "Ask it to update", run: () => service.requestUpdate(run.id) },
	];
	return actions.filter((action) => action !== false);
}

function listWorkActions(branch: string, service: SubagentService, prompts: Prompts): Action[] {
	const formatDiff = async () => {
		const paths = (await service.reviewChanges(branch)).conflicts.map(({ path }) => path);
		const verdict = paths.length > 0 ? `Conflicts: ${paths.join(", ")}` : "Applies cleanly.";
		return `${verdict}\n${formatDiffOutcome(await service.diffChanges(branch))}`;
	};
	const applyFile = async () => {
		const { files } = await service.reviewChanges(branch);
		const file = await prompts.pick(
			"Apply",
			files.map(({ path }) => ({ label: path })),
		);
		return file && formatApplyOutcome(await service.applyChanges(branch, { paths: [file.label] }));
	};
	return [
		{ label: "Show the diff", run: formatDiff },
		{ label: "Apply", run: () => service.applyChanges(branch).then(formatApplyOutcome) },
		{ label: "Apply one file", run: applyFile },
		{ label: "Discard", run: () => service.discardChanges(branch).then(formatDiscardOutcome) },
	];
}
