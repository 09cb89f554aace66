export interface Option {
	readonly label: string;
	readonly description?: string;
}

/** User input, as inspector screens or RPC dialogs. Each method resolves to undefined when the user cancels. */
export interface Prompts {
	pick<T extends Option>(title: string, options: readonly T[]): Promise<T | undefined>;
	input(title: string): Promise<string | undefined>;
	edit(title: string, text: string): Promise<string | undefined>;
}
