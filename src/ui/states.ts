import type { Theme, ThemeColor } from "@earendil-works/pi-coding-agent";
import { getStatus, isActive, type Run, type Status } from "../runs/run.ts";

export type DisplayState = Status | "verifying" | "asking" | "review";

const SPINNER_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏";
export const FRAME_MS = 100;

const STATE_STYLES: Record<DisplayState, { icon: string; label: string; color: ThemeColor }> = {
	running: { icon: "", label: "running", color: "accent" },
	verifying: { icon: "", label: "verifying", color: "accent" },
	queued: { icon: "◦", label: "queued", color: "muted" },
	asking: { icon: "?", label: "wants approval", color: "warning" },
	needs_input: { icon: "?", label: "needs an answer", color: "warning" },
	completed: { icon: "✓", label: "done", color: "success" },
	review: { icon: "±", label: "to review", color: "warning" },
	stopped: { icon: "■", label: "stopped", color: "muted" },
	paused: { icon: "■", label: "paused", color: "warning" },
	interrupted: { icon: "■", label: "interrupted", color: "warning" },
	failed: { icon: "✗", label: "failed", color: "error" },
};

/** Maps role colours to theme colours, so that they are legible in both light and dark themes. */
const ROLE_COLORS: Record<string, ThemeColor> = {
	red: "error",
	orange: "syntaxString",
	yellow: "warning",
	green: "success",
	cyan: "syntaxType",
	blue: "mdLink",
	purple: "customMessageLabel",
	pink: "thinkingXhigh",
};

export function getDisplayState(run: Run): DisplayState {
	const status = getStatus(run);
	if (status === "running" && run.activity.pendingDialogTitle !== undefined) return "asking";
	if (status === "running") return run.activity.isVerifying ? "verifying" : status;
	if (status === "needs_input") return status;
	return hasUnappliedChanges(run) && !run.progress.isReviewDismissed ? "review" : status;
}

/** Whether the run has ended with worktree changes that can be applied. */
export function hasUnappliedChanges(run: Run): boolean {
	return !isActive(run) && run.progress.worktree?.state === "unapplied";
}

export function needsAttention(run: Run): boolean {
	return ["asking", "needs_input", "review", "failed", "paused", "interrupted"].includes(getDisplayState(run));
}

export function getStateLabel(state: DisplayState): string {
	return STATE_STYLES[state].label;
}

export function renderStateIcon(state: DisplayState, theme: Theme, now: number): string {
	const { icon, color } = STATE_STYLES[state];
	return theme.fg(color, icon || SPINNER_FRAMES.charAt(Math.floor(now / FRAME_MS) % SPINNER_FRAMES.length));
}

export function renderRunIcon(run: Run, theme: Theme, now: number): string {
	return renderStateIcon(getDisplayState(run), theme, now);
}

export function renderChildId(run: Run, theme: Theme): string {
	const mark = isActive(run) && run.progress.isDetached ? theme.fg("muted", " ↗") : "";
	return theme.fg(ROLE_COLORS[run.plan.color ?? ""] ?? "text", run.id) + mark;
}
