import { existsSync, readdirSync } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { join } from "node:path";

/** The names in `directory`, or none if it does not exist. */
export function listNames(directory: string): string[] {
	try {
		return readdirSync(directory);
	} catch (error) {
		if (existsSync(directory)) throw error;
		return [];
	}
}

/** Like `fs.mkdtempDisposable`, which the Bun of Pi's standalone binary may lack. */
export async function createTemporaryDirectory(parent: string): Promise<AsyncDisposable & { path: string }> {
	const path = await mkdtemp(join(parent, "pi-deputy-"));
	return { path, [Symbol.asyncDispose]: () => rm(path, { recursive: true, force: true }) };
}
