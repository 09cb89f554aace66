/** Like `Promise.all`, but no task is still writing when it rejects. */
export async function settleAll<Tasks extends readonly unknown[] | []>(tasks: Tasks) {
	await Promise.allSettled(tasks);
	return Promise.all(tasks);
}
