// An extension that forwards requests to the API, and reports responses and run events on standard error.
import { randomUUID } from "node:crypto";
import { formatApiExtension } from "./api-extension.mjs";
import { RELOAD_EXTENSION, TestHarness, waitUntil } from "./harness.mjs";

const CLIENT_EXTENSION = formatApiExtension(`
	pi.events.on("pi-deputy:run", (run) => report("run", run));
	pi.registerCommand("listen", { handler: async (id) => void pi.events.on("pi-deputy:response:" + id, (response) => report(id, response)) });
	pi.registerCommand("emit", { handler: async (json) => pi.events.emit("pi-deputy:request", JSON.parse(json)) });
`);

export async function createApiHarness({ files, ...options } = {}) {
	const clientFile = { "~/.pi/agent/extensions/api-client.ts": CLIENT_EXTENSION };
	const harness = await TestHarness.create({ ...options, files: { ...RELOAD_EXTENSION, ...clientFile, ...files } });
	const listReports = (key) =>
		[...harness.pi.stderr.matchAll(/^REPORT (.*)\n/gm)]
			.map(([, json]) => JSON.parse(json))
			.flatMap(([reportKey, value]) => (reportKey === key ? [value] : []));
	const waitForReport = (key) => waitUntil(() => listReports(key)[0]);
	const sendRequest = async (request, requestId = String(request?.requestId)) => {
		await harness.pi.prompt(`/listen ${requestId}`);
		await harness.pi.prompt(`/emit ${JSON.stringify(request)}`);
		return waitForReport(requestId);
	};
	const callApi = (method, params) => sendRequest({ requestId: randomUUID(), method, params });
	return { harness, callApi, sendRequest, listReports, waitForReport };
}
