import type { AgentToolResult } from "@earendil-works/pi-agent-core";
import { extractText } from "../lib/strings.ts";

const EXIT_LINE = /\s*Command exited with code (\d+)\s*$/;

type BashResult = Pick<AgentToolResult<unknown>, "content" | "isError"> & { structuredContent?: unknown };

/** A replacement of `bash` may give its exit code only in its text. A blocked or killed command has none. */
export function findExitCode(result: BashResult): number | undefined {
	const { exit_code: exitCode } = (result.structuredContent ?? {}) as { exit_code?: number };
	if (!result.isError) return exitCode ?? 0;
	const [, reportedCode] = EXIT_LINE.exec(extractText(result)) ?? [];
	return exitCode ?? (reportedCode === undefined ? undefined : Number(reportedCode));
}

export function getExitCode(result: BashResult): number {
	return findExitCode(result) ?? 1;
}

export function getOutput(result: BashResult): string {
	return extractText(result).replace(EXIT_LINE, "");
}
