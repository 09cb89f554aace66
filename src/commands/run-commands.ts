import { getErrorMessage } from "../lib/errors.ts";
import { normalizeSubagentArguments } from "../policy/arguments.ts";
import { SUBAGENT_PARAMETERS, type SubagentRequest } from "../policy/parameters.ts";
import { validateParameters } from "../policy/validate-parameters.ts";
import { formatResult } from "../runs/result-text.ts";
import { getStatus, type Run } from "../runs/run.ts";
import { type CommandContext, createUsageError, parseOptions, splitFirstWord } from "./syntax.ts";

const CONTINUE_TASK = "Continue the task from where you stopped, and then give your final answer.";

/** `/subagent run`. Options may precede or follow the role, so that `@role` takes them too. */
export async function runRole(context: CommandContext, args: string): Promise<string> {
	const beforeRole = parseOptions("run", args);
	const [agent, afterRoleText] = splitFirstWord(beforeRole.rest);
	const afterRole = parseOptions("run", afterRoleText, true);
	if (agent === "" || afterRole.rest.trim() === "") throw createUsageError("run");
	const { detach, ...values } = { ...beforeRole.values, ...afterRole.values };
	const parameters = { ...values, agent, task: afterRole.rest };
	return startChild(
		context,
		validateParameters(SUBAGENT_PARAMETERS, normalizeSubagentArguments(parameters)),
		"started",
		detach === true,
	);
}

/** `/subagent resume`. With "all", a child that is refused does not stop the others. */
export async function resumeChildren(context: CommandContext, reference: string, message: string): Promise<string> {
	const { service } = context;
	const resumeChild = ({ id, plan }: Run) => {
		// Without a new message the task is the same, so its answer has the same requirements.
		const request = message.trim() ? { task: message } : { task: CONTINUE_TASK, schema: plan.schema };
		return startChild(context, { resume: id, ...request }, "resumed");
	};
	if (reference !== "all") return resumeChild(service.getChild(reference));
	// A nested child's result goes to the child that started it, which can resume it.
	const runs = service.listChildren().filter((run) => getStatus(run) === "interrupted" && !run.parent);
	const outputs = await Promise.all(
		runs.map((run) => resumeChild(run).catch((error) => `${run.id} was not resumed: ${getErrorMessage(error)}`)),
	);
	return outputs.join(context.hasUI ? "\n" : "\n\n") || "No child of this session is interrupted.";
}

/** With a UI the child runs in the background. Without one, Pi exits after the command, so this awaits the result unless `detach`. */
async function startChild(
	{ service, hasUI, images }: CommandContext,
	request: SubagentRequest,
	verb: string,
	detach = false,
) {
	const task = await service.expandPrompt(request.task);
	const run = await service.startRun(
		{ ...request, task, background: hasUI || detach },
		{ origin: "user", images, detach },
	);
	if (!run.progress.background) return formatResult(await service.waitForRun(run.key));
	return [
		`${run.id} ${verb} in the background${run.progress.isDetached ? ", detached" : ""}.`,
		...run.progress.notes,
	].join("\n");
}
