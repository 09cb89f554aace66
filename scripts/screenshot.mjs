// Runs the demo in tmux and saves the README's screenshots.
import { writeFileSync } from "node:fs";
import { TmuxSession } from "../test/support/tmux-session.mjs";
import { DEMO_ARGS, withDemoEnvironment } from "./demo/environment.mjs";
import { PROMPT } from "./demo/mock-replies.mjs";
import { renderScreenSvg } from "./screen-svg.mjs";

const SIZE = { columns: 110, rows: 24 };

await withDemoEnvironment({ isPaced: true, piSettings: { theme: "dark" } }, async (home) => {
	const terminal = new TmuxSession(home, [...DEMO_ARGS, PROMPT], SIZE);
	const saveScreenshot = (name) =>
		writeFileSync(
			new URL(`../docs/${name}.svg`, import.meta.url),
			renderScreenSvg(terminal.captureScreen(true), SIZE.columns),
		);
	await terminal.waitForText(/1 to review[\s\S]*verify failed · The test/);
	saveScreenshot("widget");
	terminal.sendKeys("M-a");
	await terminal.waitForText("d diff");
	terminal.sendKeys("Up");
	await terminal.waitForText("toLowerCase");
	saveScreenshot("inspector");
	terminal.close();
});
