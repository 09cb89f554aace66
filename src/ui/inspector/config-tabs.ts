import type { ConfigScope } from "../../config/locations.ts";
import type { RoleView } from "../../policy/resolve.ts";
import { buildSettingRows, createRole, type EditAction, listRoleActions } from "../editing.ts";
import { formatRoleCells } from "../role-text.ts";
import { formatTable, toSingleLine } from "../text.ts";
import { createNavigationBindings, type KeyBinding, renderList, type Screen, type ScreenContext } from "./screen.ts";

/** Creates the Roles and Settings tabs, which share the scope that edits are saved to. */
export function createConfigTabs(context: ScreenContext, onSaved: () => void): Screen[] {
	const { service, prompts, theme } = context;
	let scope: ConfigScope = "global";
	let config = service.config.getConfig();
	let roles: { views: RoleView[]; lines: string[] } | undefined;

	const loadRoles = async () => {
		roles ??= { views: [], lines: [] };
		const views = await service.config.listRoles();
		config = service.config.getConfig();
		roles = { views, lines: formatTable(views.map((view) => formatRoleCells(view, config))) };
	};
	const bindEdit = (edit: EditAction) => () => edit({ service, prompts, scope }).finally(loadRoles).finally(onSaved);
	const scopeBinding: KeyBinding = {
		key: "p",
		hint: "p global/project",
		run: () => {
			scope = scope === "global" ? "project" : "global";
		},
	};

	const createTab = (
		itemName: string,
		getLines: () => string[],
		getActions: (index: number) => KeyBinding[],
	): Screen => {
		let selectedIndex = 0;
		return {
			renderStatus: () => theme.fg("muted", `saving to: ${scope}`),
			renderBody(_, height) {
				const message = config.error ?? config.untrustedWarning;
				const warning = message ? [theme.fg("error", ` ${toSingleLine(message)}`)] : [];
				const renderItem = (line: string) => (line.startsWith("✗") ? theme.fg("error", line) : line);
				return [...warning, ...renderList(getLines(), selectedIndex, height - warning.length, theme, renderItem)];
			},
			getBindings: () => [
				...getActions(selectedIndex),
				scopeBinding,
				...createNavigationBindings(itemName, selectedIndex, getLines().length, (index) => {
					selectedIndex = index;
				}),
			],
		};
	};

	const getRoleLines = () => {
		if (!roles) context.runAction(loadRoles);
		return roles?.lines ?? [];
	};
	const getRoleBindings = (selectedIndex: number): KeyBinding[] => {
		const role = roles?.views[selectedIndex]?.role;
		const edits = [...(role ? listRoleActions(role) : []), { key: "n", label: "new", edit: createRole }];
		return edits.map(({ key, label, edit }) => ({ key, hint: `${key} ${label}`, run: bindEdit(edit) }));
	};
	const getSettingRows = () => buildSettingRows(config.settings);
	const getSettingBindings = (selectedIndex: number) =>
		getSettingRows()
			.slice(selectedIndex, selectedIndex + 1)
			.map(({ edit }) => ({ key: "enter", hint: "enter change", run: bindEdit(edit) }));
	const getSettingLines = () => formatTable(getSettingRows().map(({ label, description }) => [label, description]));
	return [createTab("role", getRoleLines, getRoleBindings), createTab("setting", getSettingLines, getSettingBindings)];
}
