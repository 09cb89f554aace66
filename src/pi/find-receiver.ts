/** The instance on which `trigger` synchronously calls `prototype[methodName]`. That call returns an empty array. */
export function findReceiver<Instance extends object>(
	prototype: Instance,
	methodName: keyof Instance,
	trigger: () => unknown,
): Instance | undefined {
	const method = prototype[methodName];
	const receivers: Instance[] = [];
	Reflect.set(prototype, methodName, function (this: Instance) {
		receivers.push(this);
		return [];
	});
	try {
		trigger();
	} finally {
		prototype[methodName] = method;
	}
	return receivers[0];
}
