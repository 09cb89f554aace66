import { CURSOR_MARKER, truncateToWidth, visibleWidth } from "@earendil-works/pi-tui";
import { stripControlCharacters, truncateToLine } from "../lib/strings.ts";

const STYLE_OR_CURSOR = new RegExp(`(\u001b\\[[\\d;:]*m|${CURSOR_MARKER})`);

export function toSingleLine(text: string): string {
	return truncateToLine(stripControlCharacters(text.slice(0, 2000)), 300);
}

/** Truncates to `width` and strips every escape sequence but colours and the cursor. Apply it to each rendered line. */
export function truncateStyledLine(line: string, width: number, pad = false): string {
	const parts = line
		.split(STYLE_OR_CURSOR)
		.map((part, index) => (index % 2 ? part : stripControlCharacters(part).replaceAll("\n", " ")));
	return truncateToWidth(parts.join(""), Math.max(width, 0), "…", pad);
}

/** Aligns `left` and `right` to the edges of `width`, truncating `left` if both do not fit. */
export function justifyLine(left: string, right: string, width: number): string {
	const leftWidth = width - visibleWidth(right) - 1;
	const line = right === "" || leftWidth < 1 ? left : `${truncateStyledLine(left, leftWidth, true)} ${right}`;
	return truncateStyledLine(line, width);
}

export function formatDuration(ms: number): string {
	const seconds = Math.max(Math.floor(ms / 1000), 0);
	return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

export function formatCost(cost: number): string {
	return `$${cost.toFixed(cost > 0 && cost < 0.01 ? 3 : 2)}`;
}

export function formatCompactNumber(count: number): string {
	return new Intl.NumberFormat("en", { notation: "compact" }).format(count).toLowerCase();
}

export function abbreviateModelName(model: string): string {
	return toSingleLine(model.slice(model.lastIndexOf("/") + 1).replace(/^claude-|-\d{8}$/g, ""));
}

export function joinWithSeparator(...parts: (string | false | undefined)[]): string {
	return parts.filter(Boolean).join(" · ");
}

/** Returns the non-blank lines of `text`, without headings unless there is nothing else. */
export function getPreviewLines(text: string): string[] {
	const lines = stripControlCharacters(text)
		.split("\n")
		.filter((line) => line.trim() !== "");
	const prose = lines.filter((line) => !/^#{1,6}\s/.test(line));
	return prose.length > 0 ? prose : lines;
}

export function formatTable(rows: readonly (readonly string[])[]): string[] {
	// A row's last cell may overflow, so it does not widen its column.
	const widths: number[] = [];
	for (const row of rows) {
		for (const [column, cell] of row.slice(0, -1).entries())
			widths[column] = Math.max(widths[column] ?? 0, cell.length);
	}
	const padCell = (cell: string, column: number) => cell.padEnd(widths[column] ?? 0);
	return rows.map((row) => row.map(padCell).join("  ").trimEnd());
}
