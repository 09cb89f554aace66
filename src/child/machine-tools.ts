// Pi's own tool definitions, over a connection to a machine.
import { randomUUID } from "node:crypto";
import { rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import {
	type BashOperations,
	type BashToolDetails,
	createBashToolDefinition,
	createEditToolDefinition,
	createFindToolDefinition,
	createGrepToolDefinition,
	createLsToolDefinition,
	createReadToolDefinition,
	createWriteToolDefinition,
	detectSupportedImageMimeTypeFromFile,
	type GrepToolInput,
	getPackageDir,
	type ToolDefinition,
} from "@earendil-works/pi-coding-agent";
import { isLexicallyInside, isPathInside } from "../lib/paths.ts";
import { READING_TOOLS } from "../policy/tools.ts";
import type { Connection } from "../workspace/machine/connection.ts";
import { MachineFiles } from "../workspace/machine/machine-files.ts";
import type { ChildSpec } from "./child-spec.ts";
import { findOnMachine, grepOnMachine } from "./machine-search.ts";
import { isWritableIn, toMachinePath, WORKSPACE_HINT } from "./tool-paths.ts";

const IMAGE_SIGNATURE = /^(\xff\xd8|\x89PNG|GIF8|RIFF|BM)/;

export interface MachineToolOptions {
	readonly connection: Connection;
	readonly cwd: string;
	readonly bash: BashOperations;
	readonly autoResizeImages?: boolean;
}

/** Pi exports its detection only for files. */
async function detectImageType(content: Buffer): Promise<string | null> {
	if (!IMAGE_SIGNATURE.test(content.toString("latin1", 0, 4))) return null;
	const file = join(tmpdir(), `pi-deputy-${randomUUID()}`);
	await writeFile(file, content, { mode: 0o600 });
	return detectSupportedImageMimeTypeFromFile(file).finally(() => rm(file, { force: true }));
}

/** The tools for one call. `files` caches, so Pi's several questions about one path take one round trip. */
function createFileTools({ connection, cwd, autoResizeImages }: MachineToolOptions, signal?: AbortSignal) {
	const files = new MachineFiles(connection);
	const { readFile, writeFile, exists } = files;
	const access = async (path: string) => void (await readFile(path));
	const detectImageMimeType = async (path: string) => detectImageType(await readFile(path));
	const glob = (pattern: string, directory: string, { limit }: { limit: number }) =>
		findOnMachine(connection, { pattern, directory, limit }, signal);
	return [
		createReadToolDefinition(cwd, { autoResizeImages, operations: { readFile, access, detectImageMimeType } }),
		createEditToolDefinition(cwd, { operations: { readFile, access, writeFile } }),
		createWriteToolDefinition(cwd, { operations: { writeFile, mkdir: async () => {} } }),
		createLsToolDefinition(cwd, { operations: files }),
		createFindToolDefinition(cwd, { operations: { exists, glob } }),
		// Pi's own always runs a local ripgrep.
		{
			...createGrepToolDefinition(cwd),
			execute: (_: string, input: GrepToolInput) => grepOnMachine(files, input, signal),
		},
	] as ToolDefinition[];
}

/** Replacements for all of Pi's tools that the child declares. */
export function createMachineTools(spec: ChildSpec, options: MachineToolOptions): ToolDefinition[] {
	const { cwd } = options;
	// The prompt and results name these local paths, so the reading tools serve them from here.
	const piPaths = ["README.md", "docs", "examples"].map((name) => join(getPackageDir(), name));
	const localPaths = [...piPaths, ...(spec.prompt.skills ?? []).map(({ baseDir }) => baseDir)];
	const localFactories = [
		createReadToolDefinition,
		createGrepToolDefinition,
		createFindToolDefinition,
		createLsToolDefinition,
	];
	const localTools = localFactories.map((create) => create(spec.cwd) as ToolDefinition);

	const fileTools = createFileTools(options).map(({ name }, index, tools): ToolDefinition => {
		const execute: ToolDefinition["execute"] = async (toolCallId, input, signal, onUpdate, ctx) => {
			const { path } = input as { path: string };
			const isLocal = READING_TOOLS.includes(name) && localPaths.some((localPath) => isPathInside(localPath, path));
			const tool = (isLocal ? localTools : createFileTools(options, signal)).find((other) => other.name === name);
			const mapped = { ...(input as object), path: isLocal ? path : toMachinePath(path, spec) };
			// The `tool_call` hook cannot see the machine's symlinks.
			if (spec.plan.access.shell === "workspace" && !READING_TOOLS.includes(name)) {
				const realPath = await new MachineFiles(options.connection).resolveRealPath(mapped.path);
				if (!isWritableIn(cwd, realPath, isLexicallyInside)) throw new Error(WORKSPACE_HINT);
			}
			return (tool as ToolDefinition).execute(toolCallId, mapped, signal, onUpdate, ctx);
		};
		return { ...(tools[index] as ToolDefinition), execute };
	});
	const bash = createBashToolDefinition(cwd, { operations: options.bash }) as ToolDefinition;
	const recordOutputFile = ({ details }: { details: unknown }) => {
		const path = (details as BashToolDetails | undefined)?.fullOutputPath;
		if (path && !localPaths.includes(path)) localPaths.push(path);
	};
	const executeBash: ToolDefinition["execute"] = async (toolCallId, input, signal, onUpdate, ctx) => {
		const handleUpdate: typeof onUpdate = (update) => {
			recordOutputFile(update);
			onUpdate?.(update);
		};
		const result = await bash.execute(toolCallId, input, signal, handleUpdate, ctx);
		recordOutputFile(result);
		return result;
	};
	return [...fileTools, { ...bash, execute: executeBash }];
}
