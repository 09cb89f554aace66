import { createAnsiSequenceParser, createColorPalette } from "ansi-sequence-parser";

const CELL = { width: 8.4, height: 18 };
const MARGIN = 12;
const THEMES = {
	dark: { foreground: "#d4d4d4", background: "#1b1b22" },
	light: { foreground: "#1f2328", background: "#ffffff" },
};

const escapeXml = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");

/** Renders a tmux capture with ANSI colors as SVG. Assumes that every character is one cell wide. */
export function renderScreenSvg(capture, columns, theme = "dark") {
	const { foreground: defaultForeground, background: defaultBackground } = THEMES[theme];
	const palette = createColorPalette();
	const parser = createAnsiSequenceParser();
	const lines = capture.trimEnd().split("\n");
	const shapes = lines.flatMap((line, row) => {
		let column = 0;
		return parser.parse(line).flatMap(({ value, foreground, background, decorations }) => {
			const formatX = (cells) => (MARGIN + cells * CELL.width).toFixed(1);
			const [start, top] = [column, MARGIN + row * CELL.height];
			const colors = [
				foreground ? palette.value(foreground) : defaultForeground,
				background && palette.value(background),
			];
			const [fill, backgroundFill] = decorations.has("reverse") ? [defaultBackground, colors[0]] : colors;
			const weight = decorations.has("bold") ? ' font-weight="bold"' : "";
			const formatWidth = (text) => (text.length * CELL.width).toFixed(1);
			column += value.length;
			const words = [...value.matchAll(/\S+( \S+)*/g)].map(
				({ 0: text, index }) =>
					`<text x="${formatX(start + index)}" y="${top + 14}" textLength="${formatWidth(text)}" fill="${fill}"${weight}>${escapeXml(text)}</text>`,
			);
			const box = `<rect x="${formatX(start)}" y="${top}" width="${formatWidth(value)}" height="${CELL.height}" fill="${backgroundFill}"/>`;
			return backgroundFill ? [box, ...words] : words;
		});
	});
	const size = `width="${columns * CELL.width + 2 * MARGIN}" height="${lines.length * CELL.height + 2 * MARGIN}"`;
	return [
		`<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="14" shape-rendering="crispEdges">`,
		`<rect ${size} fill="${defaultBackground}"/>`,
		...shapes,
		"</svg>\n",
	].join("\n");
}
