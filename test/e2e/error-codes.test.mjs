import { expect, test } from "vitest";
import { createApiHarness } from "../support/api-client.mjs";
import { createBashCall, createDeferredReply, createReplySequence, FINAL_REPLY } from "../support/harness.mjs";

async function createErrorHarness(options) {
	const client = await createApiHarness(options);
	return { ...client, getErrorCode: async (...call) => (await client.callApi(...call)).error?.code };
}

test("an invalid request is refused with the code of its cause", async () => {
	const { harness, getErrorCode, sendRequest } = await createErrorHarness();
	for (const [request, expectedCode] of [
		[{ task: " " }, "INVALID_ARGUMENT"],
		[{ task: { text: "Work" } }, "INVALID_ARGUMENT"],
		[{ maxTurns: "many" }, "INVALID_ARGUMENT"],
		[{ notifyParent: "yes" }, "INVALID_ARGUMENT"],
		[{ cwd: "missing" }, "INVALID_ARGUMENT"],
		[{ schema: "not JSON" }, "INVALID_ARGUMENT"],
		[{ agent: "missing" }, "ROLE_NOT_FOUND"],
		[{ model: "missing" }, "MODEL_NOT_FOUND"],
		[{ resume: "missing" }, "CHILD_NOT_FOUND"],
		[{ task: "x".repeat(2 ** 20 + 1) }, "LIMIT_EXCEEDED"],
	]) {
		const code = await getErrorCode("start", { task: "Work", ...request });
		expect.soft(code, JSON.stringify(request).slice(0, 80)).toBe(expectedCode);
	}
	for (const [method, params, expectedCode] of [
		["toString", {}, "METHOD_NOT_FOUND"],
		[7, {}, "INVALID_ARGUMENT"],
		["start", "Work", "INVALID_ARGUMENT"],
		["start", undefined, "INVALID_ARGUMENT"],
		["apply", { id: "alpha", files: ["a.ts"] }, "INVALID_ARGUMENT"],
		["stop", {}, "INVALID_ARGUMENT"],
		["wait", { id: "missing" }, "CHILD_NOT_FOUND"],
		["registerRole", { prompt: "No name" }, "INVALID_ARGUMENT"],
		["registerRole", { name: "typo", tool: "read" }, "INVALID_ARGUMENT"],
	]) {
		expect.soft(await getErrorCode(method, params), `${method} ${JSON.stringify(params)}`).toBe(expectedCode);
	}
	expect((await sendRequest(null)).error.code).toBe("INVALID_ARGUMENT");
	harness.home.write({ "~/.pi/agent/subagent.json": "{ not JSON" });
	expect(await getErrorCode("start", { task: "Work" })).toBe("INVALID_CONFIG");
	await harness.runCommand("off");
	expect(await getErrorCode("start", { task: "Work" })).toBe("DISABLED");
	expect(harness.childRequests).toEqual([]);
});

test("an action that the child's phase does not allow is refused with INVALID_STATE", async () => {
	const { callApi, getErrorCode } = await createErrorHarness({ child: createDeferredReply() });
	await callApi("start", { name: "alpha", task: "Work" });
	expect(await getErrorCode("start", { task: "Work", resume: "alpha" })).toBe("INVALID_STATE");
	expect(await getErrorCode("apply", { id: "alpha" })).toBe("INVALID_STATE");
	const { result } = await callApi("stop", { id: "all" });
	expect(result).toMatchObject([{ status: "stopped", errorMessage: "an extension stopped it" }]);
	expect(await getErrorCode("steer", { id: "alpha", message: "Continue" })).toBe("INVALID_STATE");
	expect(await getErrorCode("discard", { id: "alpha" })).toBe("INVALID_STATE");
});

test("apply refuses a conflict with CONFLICT, and a session without edit tools with PERMISSION_DENIED", async () => {
	const { harness, callApi, getErrorCode } = await createErrorHarness({
		child: createReplySequence(createBashCall("echo child >notes.txt"), FINAL_REPLY),
		files: {
			"~/.pi/agent/extensions/plan-mode.ts":
				'export default (pi) => pi.registerCommand("plan-mode", { handler: async () => pi.setActiveTools(["read"]) });',
		},
	});
	await callApi("start", { name: "alpha", task: "Work", worktree: true });
	await callApi("wait");
	harness.home.write({ "notes.txt": "parent\n" });
	expect(await getErrorCode("apply", { id: "alpha" })).toBe("CONFLICT");
	await harness.pi.prompt("/plan-mode");
	expect(await getErrorCode("apply", { id: "alpha" })).toBe("PERMISSION_DENIED");
	expect((await callApi("discard", { id: "alpha" })).result.worktree.state).toBe("discarded");
});
