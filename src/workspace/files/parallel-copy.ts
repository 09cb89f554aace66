import { once } from "node:events";
import type { Stats } from "node:fs";
import { availableParallelism } from "node:os";
import { Worker } from "node:worker_threads";
import { MAX_BUFFERED_BYTES } from "./blob-store.ts";
import { type CopiedFile, copySmallFile } from "./copy-small-file.ts";
import { type BytePath, locatePath } from "./paths.ts";

/** A thread takes as long to start as copying several hundred files. */
const MIN_FILES_PER_WORKER = 1000;
const MAX_WORKER_COUNT = Math.min(availableParallelism(), 4);
const BATCH_SIZE = 250;
/** Node does not strip types under `node_modules`, so a worker cannot load our source files. */
const WORKER_SOURCE = `
	const { parentPort } = process.getBuiltinModule("node:worker_threads");
	const copyFile = ${copySmallFile};
	const tryCopyFile = (args) => { try { return copyFile(...args); } catch {} };
	parentPort.on("message", (batch) => parentPort.postMessage(batch.map(tryCopyFile)));
`;

let activeWorkerCount = 0;

/**
 * Copies the small regular files among `files` on worker threads, if there are many. The caller copies whatever the
 * result lacks, and so meets any error itself. No thread is writing when this settles.
 */
export async function copyInParallel(
	sourceRoot: string,
	destinationRoot: string,
	files: ReadonlyMap<BytePath, Stats>,
	signal: AbortSignal,
): Promise<Map<BytePath, CopiedFile>> {
	const copies = new Map<BytePath, CopiedFile>();
	const pending = files.entries().filter(([, stats]) => stats.isFile() && stats.size <= MAX_BUFFERED_BYTES);
	const takeBatch = () =>
		Array.from({ length: BATCH_SIZE }, () => pending.next().value).filter((file) => file !== undefined);
	const runWorker = async () => {
		const worker = new Worker(WORKER_SOURCE, { eval: true, execArgv: [] });
		activeWorkerCount++;
		try {
			for (let batch = takeBatch(); batch.length > 0; batch = takeBatch()) {
				worker.postMessage(
					batch.map(([path, { mode, mtimeMs }]) => [
						locatePath(sourceRoot, path),
						locatePath(destinationRoot, path),
						mode,
						mtimeMs,
					]),
				);
				const [results]: (CopiedFile | undefined)[][] = await once(worker, "message", { signal });
				for (const [index, [path]] of batch.entries()) if (results?.[index]) copies.set(path, results[index]);
			}
		} finally {
			activeWorkerCount--;
			await worker.terminate();
		}
	};
	const workerCount = Math.min(
		Math.floor(files.size / MIN_FILES_PER_WORKER),
		Math.max(MAX_WORKER_COUNT - activeWorkerCount, 1),
	);
	await Promise.allSettled(Array.from({ length: workerCount }, runWorker));
	signal.throwIfAborted();
	return copies;
}
