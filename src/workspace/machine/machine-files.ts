import { posix } from "node:path";
import { getErrorMessage } from "../../lib/errors.ts";
import { hasErrorCode } from "../files/paths.ts";
import type { Connection, OperationOptions } from "./connection.ts";

/** Node's words for the errors that remote.sh reports by name. */
const ERROR_TEXTS = new Map([
	["ENOENT", "no such file or directory"],
	["EISDIR", "illegal operation on a directory"],
	["ENOTDIR", "not a directory"],
	["EACCES", "permission denied"],
	["ELOOP", "too many symbolic links encountered"],
	["EINVAL", "not a regular file"],
]);

/** A machine's files, in the shape of the operations of Pi's tools. It caches, so use one for each tool call. */
export class MachineFiles {
	readonly connection: Connection;
	readonly #contents = new Map<string, Promise<Buffer>>();
	readonly #isDirectory = new Map<string, boolean>();

	constructor(connection: Connection) {
		this.connection = connection;
	}

	readonly readFile = (path: string): Promise<Buffer> =>
		this.#contents.getOrInsertComputed(path, () => this.#runOperation("read_file", path));

	/** Also creates the directories above `path`. */
	readonly writeFile = async (path: string, content: string): Promise<void> => {
		await this.#runOperation("write_file", path, { input: Buffer.from(content) });
	};

	/** Resolves the symlinks in `path`, which need not exist. */
	async resolveRealPath(path: string): Promise<string> {
		return String(await this.#runOperation("print_real_path", path));
	}

	readonly stat = async (path: string): Promise<{ isDirectory(): boolean }> => {
		const isDirectory =
			this.#isDirectory.get(path) ?? String(await this.#runOperation("print_type", path)) === "directory";
		this.#isDirectory.set(path, isDirectory);
		return { isDirectory: () => isDirectory };
	};

	readonly exists = (path: string): Promise<boolean> =>
		this.stat(path).then(
			() => true,
			(error) => (hasErrorCode(error, "ENOENT") ? false : Promise.reject(error)),
		);

	readonly readdir = async (path: string): Promise<string[]> => {
		const entries = String(await this.#runOperation("list_directory", path))
			.split("\0")
			.slice(0, -1);
		return entries.map((entry) => {
			const name = entry.replace(/\/$/, "");
			this.#isDirectory.set(posix.join(path, name), name !== entry);
			return name;
		});
	};

	#runOperation(name: string, path: string, options?: OperationOptions): Promise<Buffer> {
		return this.connection.runOperation([name, path], options).catch((error) => {
			const code = getErrorMessage(error);
			if (!ERROR_TEXTS.has(code)) throw error;
			throw Object.assign(new Error(`${code}: ${ERROR_TEXTS.get(code)}, access '${path}'`), { code });
		});
	}
}
