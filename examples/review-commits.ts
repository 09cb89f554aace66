// Reviews each commit that the agent makes, and shows the review to you. Try it with `pi -e review-commits.ts`.
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { ApiMethod, ApiMethods, ApiResponse, RunResult } from "pi-deputy/api";

function callApi<Method extends ApiMethod>(pi: ExtensionAPI, method: Method, params: ApiMethods[Method]["params"]) {
	const requestId = crypto.randomUUID();
	return new Promise<ApiResponse<Method>>((resolve) => {
		const unsubscribe = pi.events.on(`pi-deputy:response:${requestId}`, (response) => {
			unsubscribe();
			resolve(response as ApiResponse<Method>);
		});
		pi.events.emit("pi-deputy:request", { requestId, method, params });
	});
}

export default function registerCommitReview(pi: ExtensionAPI): void {
	let lastCommit: string | undefined;
	const readHead = async () =>
		(await pi.exec("git", ["rev-parse", "--verify", "--quiet", "--short", "HEAD"])).stdout.trim();

	pi.on("session_start", async (_, ctx) => {
		lastCommit = await readHead();
		// Unlike a pending `wait`, this subscription is made again after `/reload`.
		pi.events.on("pi-deputy:run", (payload) => {
			const { id, status, text, errorMessage } = payload as RunResult;
			if (!id.startsWith("commit-review-") || status === "queued" || status === "running") return;
			// A child's text may hold terminal escape sequences.
			const review = (errorMessage ?? text).replace(/[^\P{Cc}\n]/gu, "");
			ctx.ui.notify(`${id} ${status}:\n${review}`, status === "completed" ? "info" : "warning");
		});
	});

	pi.on("tool_result", async ({ toolName, input }, ctx) => {
		if (toolName !== "bash" || !/\bgit\b.*\bcommit\b/.test(String(input.command))) return;
		const commit = await readHead();
		if (commit === lastCommit) return;
		lastCommit = commit;
		const task = `Review commit ${commit}. Read it with \`git show ${commit}\`. Report only defects.`;
		const { error } = await callApi(pi, "start", { agent: "reviewer", name: `commit-review-${commit}`, task });
		if (error) ctx.ui.notify(`Commit ${commit} is not reviewed: ${error.message}`, "warning");
	});
}
