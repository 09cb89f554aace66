import type { Run } from "./run.ts";

/** A shorter message is narration, such as "Let me check the tests." */
const MIN_REPORT_LENGTH = 300;
const REPORT_LENGTH_RATIO = 3;
const LAST_MESSAGE_SEPARATOR = "\n\n[… its last message:]\n\n";

/** Returns `report` if `laterText` is too short to replace it, as a sign-off is, and otherwise `laterText`. */
export function selectReport(report: string | undefined, laterText: string): string {
	const length = report?.trim().length ?? 0;
	return report && length >= Math.max(MIN_REPORT_LENGTH, REPORT_LENGTH_RATIO * laterText.trim().length)
		? report
		: laterText;
}

/** The text of a run that is ending: its typed answer, or its last message after any much longer one. */
export function getFinalText({ progress, activity }: Run): string {
	if (progress.structuredOutput !== undefined) return JSON.stringify(progress.structuredOutput);
	const lastText = activity.partialText.trim() === "" ? progress.lastAssistantText : activity.partialText;
	const report = selectReport(activity.reportText, lastText);
	return report === lastText ? lastText : report.trimEnd() + LAST_MESSAGE_SEPARATOR + lastText;
}

/** The part of a final text that follows the report, such as a question. */
export function getLastMessage(finalText: string): string {
	return finalText.split(LAST_MESSAGE_SEPARATOR).at(-1) ?? finalText;
}
