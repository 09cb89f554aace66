/** The optimal string alignment distance: Levenshtein distance, with an adjacent transposition as one edit. */
function getEditDistance(a: string, b: string): number {
	const rows = [Array.from({ length: b.length + 1 }, (_, j) => j)];
	const getCell = (i: number, j: number) => rows[i]?.[j] ?? Number.POSITIVE_INFINITY;
	for (let i = 1; i <= a.length; i++) {
		const row = [i];
		rows.push(row);
		for (let j = 1; j <= b.length; j++) {
			const swap = a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1] ? getCell(i - 2, j - 2) + 1 : i + j;
			const substitution = getCell(i - 1, j - 1) + Number(a[i - 1] !== b[j - 1]);
			row.push(Math.min(getCell(i - 1, j) + 1, getCell(i, j - 1) + 1, substitution, swap));
		}
	}
	return getCell(a.length, b.length);
}

/** Maps camelCase, snake_case, kebab-case and any letter case to the same string. */
export function normalizeIdentifier(word: string): string {
	return word.slice(0, 100).toLowerCase().replace(/[-_ ]/g, "");
}

export function findClosestMatches(word: string, choices: readonly string[], count = 5): string[] {
	const target = normalizeIdentifier(word);
	const getScore = (choice: string) => (choice.includes(target) ? 0.5 : getEditDistance(target, choice));
	const scored = choices.map((choice) => ({ choice, score: getScore(normalizeIdentifier(choice)) }));
	scored.sort((a, b) => a.score - b.score);
	return scored.slice(0, count).map(({ choice }) => choice);
}

/** Returns the choice of which `word` is probably a misspelling. */
export function findTypoCorrection(word: string, choices: readonly string[]): string | undefined {
	const target = normalizeIdentifier(word);
	const isWithin = (choice: string, edits: number) => {
		const candidate = normalizeIdentifier(choice);
		return Math.abs(candidate.length - target.length) <= edits && getEditDistance(target, candidate) <= edits;
	};
	return (
		choices.find((choice) => isWithin(choice, 1)) ?? choices.find((choice) => choice.length > 7 && isWithin(choice, 2))
	);
}
