import { type AssistantMessage, isRetryableAssistantError, type ProviderResponse } from "@earendil-works/pi-ai";
import type { RequestOutcome } from "./rate-limiter.ts";

const REJECTION_STATUSES = [429, 503, 529];
/** For errors without an HTTP status: those of Bedrock, of a WebSocket, and inside a stream. */
const REJECTION_PATTERN =
	/\b(429|503|529)\b|rate.?limit|too many requests|throttl|overloaded|service.?unavailable|resource.?exhausted/i;
const QUOTA_PATTERN = /exceeded your current quota|quota (is |has been )?exhausted|usage.limit/i;
/** Google words a limit per minute as an exceeded quota. */
const MINUTE_QUOTA_PATTERN = /^(?!.*(per.?day|limit: 0\b)).*per.?minute/is;
const STATED_DELAY_PATTERN =
	/(?:(?:try again|retry) (?:in|after)|retryDelay\W+|Server requested)((?: ?[\d.]+ ?[hms][a-z]*)+)/i;
const DURATION_PART_PATTERN = /([\d.]+) ?(ms|milli|[hms])/g;
const UNIT_MS: Record<string, number> = { ms: 1, milli: 1, s: 1000, m: 60_000, h: 3_600_000 };

/** Classifies a finished request. An exhausted quota is a failure and not a rejection, because waiting cannot help. */
export function getRequestOutcome(
	message: AssistantMessage,
	response: ProviderResponse | undefined,
	now: number,
): RequestOutcome {
	const { stopReason, errorMessage: error = "" } = message;
	if (stopReason !== "error") return stopReason === "aborted" ? "failed" : "served";
	const { status = 200, headers = {} } = response ?? {};
	const isRejection = status >= 400 ? REJECTION_STATUSES.includes(status) : REJECTION_PATTERN.test(error);
	// The prefix makes Pi's verdict depend only on its list of exhausted quotas.
	const isTransient = isRetryableAssistantError({ ...message, errorMessage: `429 ${error}` });
	const isExhausted = (!isTransient || QUOTA_PATTERN.test(error)) && !MINUTE_QUOTA_PATTERN.test(error);
	if (!isRejection || isExhausted) return "failed";
	return { error, retryAfterMs: parseRetryDelayMs(headers, error, now) };
}

function parseRetryDelayMs(headers: Record<string, string>, error: string, now: number): number | undefined {
	const { "retry-after-ms": milliseconds, "retry-after": secondsOrDate = "" } = headers;
	const [, duration] = STATED_DELAY_PATTERN.exec(error) ?? [];
	return [
		Number(milliseconds),
		Number(secondsOrDate || undefined) * 1000,
		Date.parse(secondsOrDate) - now,
		duration ? parseDurationMs(duration) : undefined,
	].find(Number.isFinite);
}

/** Sums the parts of a duration such as `1m30s`. */
function parseDurationMs(duration: string): number {
	const parts = duration.toLowerCase().matchAll(DURATION_PART_PATTERN);
	return parts.reduce((sum, [, amount, unit = ""]) => sum + Number(amount) * (UNIT_MS[unit] ?? 0), 0);
}
