import { createBashCall, FINAL_REPLY } from "./harness.mjs";

/** Responder for a child that runs its latest prompt as a shell command: the last line, if we have added others. */
export const runTaskAsCommand = ({ body, prompts }) =>
	body.messages.at(-1).role === "tool" ? FINAL_REPLY : createBashCall(prompts.at(-1).split("\n").at(-1));

export const createWorktreeInput = (task, overrides) => ({ task, name: "w", worktree: true, ...overrides });
