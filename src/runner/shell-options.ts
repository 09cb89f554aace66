import type { Run } from "../runs/run.ts";
import type { ShellOptions } from "../shell/command-wrapper.ts";
import type { RunSpec } from "./run-spec.ts";

/** The `env` setting, and the variables that identify the child, which it cannot override. */
export function buildCommandEnvironment(env: Record<string, string> | undefined, id: string, sessionId: string) {
	return { ...env, PI_SUBAGENT: "1", PI_SUBAGENT_NAME: id, PI_SUBAGENT_SESSION_ID: sessionId };
}

/** The directory, access and environment of a run's commands. */
export function getShellOptions({ child, env }: RunSpec, { id, sessionId }: Run): ShellOptions {
	const { shell, cwd, projectCwd, worktree, plan, prompt, replacedTools } = child;
	return {
		...shell,
		cwd,
		projectCwd,
		worktree,
		access: plan.access,
		env: buildCommandEnvironment(env, id, sessionId),
		skillDirectories: prompt.skills?.map(({ baseDir }) => baseDir) ?? [],
		isReplaced: replacedTools.includes("bash"),
	};
}
