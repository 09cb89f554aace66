import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { SubagentService } from "../../service/subagent-service.ts";
import type { LastSelection } from "./agents-tab.ts";
import { Inspector, type InspectorOptions } from "./inspector.ts";

/** Shows the inspector over the whole screen. */
export function openInspector(
	ui: ExtensionUIContext,
	service: SubagentService,
	options: InspectorOptions & { signal: AbortSignal },
): Promise<LastSelection> {
	return ui.custom<LastSelection>(
		(tui, theme, keybindings, done) => {
			const inspector = new Inspector({ service, tui, theme, keybindings, done }, options);
			const close = () => inspector.close();
			options.signal.addEventListener("abort", close);
			return Object.assign(inspector, { dispose: () => options.signal.removeEventListener("abort", close) });
		},
		{ overlay: true, overlayOptions: { width: "100%", maxHeight: "100%", anchor: "top-left" } },
	);
}
