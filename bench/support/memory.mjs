import { readFileSync } from "node:fs";

const SAMPLE_INTERVAL_MS = 40;

function readAnonymousKb(pid) {
	try {
		return Number(/^RssAnon:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1] ?? 0);
	} catch {
		return 0;
	}
}

/** Returns the anonymous memory of all processes of `home`, in MB. Mapped files would count Node once per process. */
export function readMemoryMb(home) {
	if (process.platform !== "linux") return Number.NaN;
	return home.listProcesses().reduce((sum, { pid }) => sum + readAnonymousKb(pid), 0) / 1024;
}

/** Samples memory until the returned function is called. That function returns the initial and peak values. */
export function watchMemory(home) {
	const startMb = readMemoryMb(home);
	let peakMb = startMb;
	const sampleMemory = () => {
		peakMb = Math.max(peakMb, readMemoryMb(home));
	};
	const timer = setInterval(sampleMemory, SAMPLE_INTERVAL_MS).unref();
	return () => {
		clearInterval(timer);
		sampleMemory();
		return { startMb, peakMb };
	};
}
