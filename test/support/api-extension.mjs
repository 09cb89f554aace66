/** Returns the source of an extension whose `body` can use `callApi(method, params)` and `report(key, value)`. */
export const formatApiExtension = (body) => `export default (pi) => {
	const report = (key, value) => process.stderr.write("REPORT " + JSON.stringify([key, value]) + "\\n");
	const callApi = (method, params) => new Promise((resolve) => {
		const requestId = crypto.randomUUID();
		pi.events.on("pi-deputy:response:" + requestId, resolve);
		pi.events.emit("pi-deputy:request", { requestId, method, params });
	});
	${body}
};`;
