import { expect, test } from "vitest";
import { getRequestOutcome } from "../../src/providers/rejections.ts";

const NOW = Date.parse("2030-01-01T00:00:00Z");
const classifyError = (errorMessage, status, headers = {}) =>
	getRequestOutcome({ stopReason: "error", errorMessage }, status && { status, headers }, NOW);

test.each([
	["Slow down", 429],
	["Busy", 503],
	["Busy", 529],
	['{"type":"overloaded_error"}', 200],
	["Throttling error: wait", undefined],
	["You exceeded your current quota, check your billing details. quotaId: GenerateRequestsPerMinutePerProject", 429],
	["Quota exceeded for generate_content_requests_per_minute_per_project", 429],
])("%s with status %s is a rejection", (error, status) => {
	expect(classifyError(error, status)).toEqual({ error });
});

test.each([
	["429 insufficient_quota", 429],
	["You exceeded your current quota", 429],
	["You have hit your ChatGPT usage limit", 429],
	["You exceeded your current quota. quotaId: RequestsPerMinute, quotaId: RequestsPerDay", 429],
	["Quota exceeded for requests_per_minute, limit: 0, model: pro", 429],
	["Internal error", 500],
	["Line 429 of the prompt is invalid", 400],
	["fetch failed", undefined],
])("%s with status %s is a failure", (error, status) => {
	expect(classifyError(error, status)).toBe("failed");
});

test.each([
	["Busy", { "retry-after": "2" }, 2000],
	["Busy", { "retry-after": "2", "retry-after-ms": "1500" }, 1500],
	["Busy", { "retry-after": "Tue, 01 Jan 2030 00:00:07 GMT" }, 7000],
	["Busy", { "retry-after": "soon" }, undefined],
	["Please try again in 1.5s.", {}, 1500],
	["Please try again in 20ms.", {}, 20],
	["Retry after 500 milliseconds", {}, 500],
	["Please try again in 1m30.5s. Need more?", {}, 90_500],
	["Try again in 1 hour 2 minutes", {}, 3_720_000],
	['{"retryDelay": "31s"}', {}, 31_000],
])("%s with the headers %o states a delay of %s ms", (error, headers, expectedMs) => {
	expect(classifyError(error, 429, headers).retryAfterMs).toBe(expectedMs);
});
