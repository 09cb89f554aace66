import type { BytePath } from "../files/paths.ts";
import { Git } from "../git/client.ts";
import type { ProcessOptions, ProcessResult } from "../subprocess.ts";
import type { Connection } from "./connection.ts";

/** As `info/attributes`, this outranks every `.gitattributes`, so git stores and writes exact bytes. */
export const NO_CONVERSION = "* -text -eol -filter -ident -working-tree-encoding";

export const splitFields = (reply: Buffer): BytePath[] => reply.toString("latin1").split("\0").slice(0, -1);
export const joinFields = (paths: Iterable<BytePath>) =>
	Buffer.from([...paths].map((path) => `${path}\0`).join(""), "latin1");
/** The `./` keeps a path from being read as an option. */
export const toArguments = (paths: readonly BytePath[]) => paths.map((path) => Buffer.from(`./${path}`, "latin1"));

/** Git on a machine, in the directory that holds the snapshot and the checkpoints. Any nonzero exit code rejects. */
export class RemoteGit extends Git {
	readonly connection: Connection;

	constructor(connection: Connection) {
		super("", connection.signal);
		this.connection = connection;
	}

	override async execute(
		args: readonly string[],
		{ input }: Pick<ProcessOptions, "input"> = {},
	): Promise<ProcessResult> {
		const options = { input: typeof input === "string" ? Buffer.from(input) : input };
		return { stdout: await this.connection.runOperation(["run_git", ...args], options), exitCode: 0 };
	}
}

/** Whether git's 644 or 755 stands for the permission bits of `mode`. */
export const isDefaultMode = (mode: number) => [0o644, 0o664, 0o755, 0o775].includes(mode & 0o777);
