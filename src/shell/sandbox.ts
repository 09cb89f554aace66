import { execFile } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { delimiter, isAbsolute, join } from "node:path";
import { promisify } from "node:util";
import { createTemporaryDirectory } from "../lib/directories.ts";
import { getErrorMessage } from "../lib/errors.ts";
import { resolveRealPath } from "../lib/paths.ts";
import { quoteShellArgument } from "../lib/strings.ts";
import type { Sandbox, SandboxOptions } from "./sandbox-interface.ts";
import { createSeatbeltSandbox } from "./seatbelt.ts";
import { buildSeccompFilter } from "./seccomp-filter.ts";

/** Under /run, but needed: name resolution, NixOS's programs and removable disks. */
const REQUIRED_RUN_PATHS = ["/etc/resolv.conf", "/run/current-system", "/run/media"];
/** One program's directory under /run, such as fnm's. Its links and its `../lib` must resolve too. */
const RUN_DIRECTORY = /^(?:\/var)?(\/run\/(?:user\/\d+\/|(?!user\b))[^/]+)/;
/** In a working sandbox it prints the content of the file `readable`, and does not create `written`. */
export const SELF_TEST_COMMAND =
	'(echo >written) 2>/dev/null; echo >"$TMPDIR/own" && read word <readable && echo $word';
const APPARMOR_ERROR = /uid map|RTM_NEW(ADDR|LINK)/;
const APPARMOR_SETTING = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

/** The paths that stay visible under /run, which is hidden for its sockets and pipes. */
function listVisibleRunPaths(directories: readonly string[]): string[] {
	const required = REQUIRED_RUN_PATHS.map((path) => (path.startsWith("/run/") ? path : resolveRealPath(path)));
	const used = directories
		.flatMap((path) => [path, resolveRealPath(path)])
		.flatMap((path) => RUN_DIRECTORY.exec(path)?.[1] ?? []);
	return [...new Set([...required, ...used])].filter((path) => path.startsWith("/run/") && existsSync(path));
}

const splitSearchPath = (searchPath = "") => searchPath.split(delimiter).filter((directory) => isAbsolute(directory));

/** The options for a shell that can write only to `temp` and `writableDirectory`, and sees only `runPaths` under /run. */
export function listBubblewrapOptions(
	temp: string,
	runPaths: readonly string[],
	{ network, writableDirectory }: Pick<SandboxOptions, "network" | "writableDirectory">,
): string[] {
	const gitPath = `${writableDirectory}/.git`;
	return [
		...["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/run"],
		...runPaths.flatMap((path) => ["--ro-bind-try", path, path]),
		...(writableDirectory ? ["--bind", writableDirectory, writableDirectory, "--ro-bind-try", gitPath, gitPath] : []),
		...["--bind", temp, temp, "--remount-ro", "/run", "--setenv", "TMPDIR", temp],
		...["--unshare-pid", "--unshare-ipc", "--unshare-uts", "--die-with-parent", "--cap-drop", "ALL"],
		...(network ? [] : ["--unshare-net"]),
	];
}

function createBubblewrapSandbox(program: string): Sandbox {
	return {
		name: "bubblewrap",
		async prepare({ cwd, scratchDirectory, searchPath, ...access }) {
			const temp = join(scratchDirectory, "tmp");
			const filter = buildSeccompFilter();
			const filterFile = join(scratchDirectory, "socket-filter");
			if (filter) await writeFile(filterFile, filter);
			const runPaths = listVisibleRunPaths([cwd, ...splitSearchPath(searchPath)]);
			const args = [program, ...listBubblewrapOptions(temp, runPaths, access)];
			const seccompOption = filter ? ` --seccomp 9 9<${quoteShellArgument(filterFile)}` : "";
			return args.map(quoteShellArgument).join(" ") + seccompOption;
		},
		protect(readOnlyPaths, writablePaths) {
			const bind = (option: string, paths: readonly string[]) => paths.flatMap((path) => [option, path, path]);
			const args = [
				program,
				"--dev-bind",
				"/",
				"/",
				...bind("--ro-bind-try", readOnlyPaths),
				...bind("--bind", writablePaths),
			];
			return args.map(quoteShellArgument).join(" ");
		},
	};
}

export type SandboxDetection = { sandbox: Sandbox; reason?: undefined } | { sandbox?: undefined; reason: string };
let detection: Promise<SandboxDetection> | undefined;

/** Detects this machine's sandbox and verifies that it allows reads and blocks writes. The result is cached. */
export function detectSandbox(): Promise<SandboxDetection> {
	detection ??= runSelfTest().then(
		(sandbox) => ({ sandbox }),
		(error) => ({ reason: error.stderr?.trim() || getErrorMessage(error).slice(0, 100) }),
	);
	return detection;
}

/** How to get a sandbox, if `reason` for its absence is AppArmor's restriction of user namespaces. */
export function explainAppArmorRestriction(reason: string): string | undefined {
	const isRestricted = existsSync(APPARMOR_SETTING) && readFileSync(APPARMOR_SETTING, "utf8").trim() === "1";
	if (!APPARMOR_ERROR.test(reason) && !(isRestricted && reason.startsWith("bwrap:"))) return undefined;
	return [
		"Since Ubuntu 24.04, AppArmor denies bubblewrap its user namespace (kernel.apparmor_restrict_unprivileged_userns).",
		"To allow it, save `abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }` as /etc/apparmor.d/bwrap,",
		"run `sudo apparmor_parser -r /etc/apparmor.d/bwrap`, and restart Pi.",
	].join(" ");
}

function findPlatformSandbox(): Sandbox {
	if (process.platform === "darwin") return createSeatbeltSandbox();
	const program = splitSearchPath(process.env.PATH)
		.map((directory) => join(directory, "bwrap"))
		.find((path) => existsSync(path));
	if (process.platform !== "linux" || !program) throw new Error("bubblewrap is not installed");
	return createBubblewrapSandbox(program);
}

async function runSelfTest(): Promise<Sandbox> {
	const sandbox = findPlatformSandbox();
	await using directory = await createTemporaryDirectory(tmpdir());
	const scratchDirectory = directory.path;
	await mkdir(join(scratchDirectory, "tmp"));
	await writeFile(join(scratchDirectory, "readable"), "read\n");
	const prefix = await sandbox.prepare({ cwd: scratchDirectory, scratchDirectory, network: false });
	const command = `${prefix} /bin/sh -c ${quoteShellArgument(SELF_TEST_COMMAND)}`;
	const { stdout } = await promisify(execFile)("/bin/sh", ["-c", command], { cwd: scratchDirectory, timeout: 5000 });
	if (stdout !== "read\n" || existsSync(join(scratchDirectory, "written")))
		throw new Error(`${sandbox.name} failed its self-test`);
	return sandbox;
}
