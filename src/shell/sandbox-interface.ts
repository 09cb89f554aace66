export interface SandboxOptions {
	readonly cwd: string;
	/** The run's private directory. Commands can write to its `tmp` subdirectory. */
	readonly scratchDirectory: string;
	/** Commands can also write here, except in its `.git`. */
	readonly writableDirectory?: string;
	readonly network: boolean;
	/** The commands' `PATH`. */
	readonly searchPath?: string;
}

export interface Sandbox {
	readonly name: string;
	/** Resolves to the start of a shell command that runs whatever follows it in the sandbox. */
	prepare(options: SandboxOptions): Promise<string>;
	/** Like `prepare`, but only `readOnlyPaths` are restricted, except for the `writablePaths` inside them. */
	protect(readOnlyPaths: readonly string[], writablePaths: readonly string[]): string;
}
