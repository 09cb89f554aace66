// Repetition, timing and medians.

export const MB = 1024 * 1024;

export const createArray = (count, createItem) => Array.from({ length: count }, (_, index) => createItem(index));

export async function runSequentially(count, measure) {
	const results = [];
	while (results.length < count) results.push(await measure(results.length));
	return results;
}

export async function measureDurationMs(operation) {
	const start = performance.now();
	await operation();
	return performance.now() - start;
}

export function computeMedian(values) {
	const sorted = values.toSorted((a, b) => a - b);
	const middle = (sorted.length - 1) / 2;
	return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}

/** Returns the median of each named metric across `rounds`. */
export function computeMedians(rounds) {
	return Object.fromEntries(
		Object.keys(rounds[0]).map((name) => [name, computeMedian(rounds.map((round) => round[name]))]),
	);
}
