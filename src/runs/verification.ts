const MAX_OUTPUT_LENGTH = 8000;

/** These names are public. */
export interface Verification {
	readonly command: string;
	/** That of the last attempt. Absent if the command was blocked. */
	readonly exitCode?: number;
	readonly attempts: number;
}

/** The outcome of a shell command that no model requested. */
export interface CommandResult {
	/** Absent if the command was blocked, and `output` is then the reason. */
	readonly exitCode?: number;
	readonly output: string;
}

/** The end of `output`, where test runners put their summary. */
export function getOutputTail(output: string, maxLength = MAX_OUTPUT_LENGTH): string {
	const text = output.trim();
	return text.length > maxLength ? `… ${text.slice(-maxLength).toWellFormed()}` : text;
}

export function formatCommandFailure(command: string, { exitCode, output }: CommandResult, maxLength?: number): string {
	const outcome = exitCode === undefined ? "was blocked" : `exited with code ${exitCode}`;
	return `\`${command.slice(0, 300)}\` ${outcome}:\n${getOutputTail(output, maxLength) || "(no output)"}`;
}

export function describeVerification(verification: Verification | undefined): string | undefined {
	return verification && (verification.exitCode === 0 ? "verified" : "verify failed");
}
