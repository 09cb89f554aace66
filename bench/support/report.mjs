// Markdown output and the description of the machine.
import { readFileSync } from "node:fs";
import { availableParallelism, cpus, loadavg, release, totalmem, type } from "node:os";
import { join } from "node:path";
import { PI_PACKAGE_DIRECTORY } from "../../test/support/temp-home.mjs";
import { MB } from "./statistics.mjs";

export function formatValue(value) {
	if (typeof value === "string") return value;
	if (!Number.isFinite(value)) return "–";
	const magnitude = Math.abs(value);
	return value.toLocaleString("en", { maximumFractionDigits: magnitude < 2 ? 2 : magnitude < 20 ? 1 : 0 });
}

export function formatTable(header, rows) {
	const separator = header.map((_, column) => (column === 0 ? "---" : "---:"));
	return [header, separator, ...rows].map((cells) => `| ${cells.map(formatValue).join(" | ")} |`).join("\n");
}

export function describeHardware() {
	const { version } = JSON.parse(readFileSync(join(PI_PACKAGE_DIRECTORY, "package.json"), "utf8"));
	const machine = `${availableParallelism()} cores of ${cpus()[0]?.model}, ${Math.round(totalmem() / MB / 1024)} GB`;
	const software = `${type()} ${release()}, Node ${process.versions.node}, Pi ${version}`;
	return `${machine}; ${software}. Load average at the start: ${loadavg()[0].toFixed(1)}.`;
}

/** Tables go to stdout, so that it can be saved as Markdown. Progress goes to stderr. */
export const printBlocks = (...blocks) => console.log(`${blocks.join("\n\n")}\n`);
export const logProgress = (text) => console.error(`… ${text}`);
