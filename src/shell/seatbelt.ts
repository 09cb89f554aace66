// The macOS sandbox. A profile's last matching rule wins.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { findRepositoryRoot, resolveRealPath } from "../lib/paths.ts";
import { quoteShellArgument } from "../lib/strings.ts";
import type { Sandbox, SandboxOptions } from "./sandbox-interface.ts";

const allowServices = (...names: string[]) =>
	`(allow mach-lookup ${names.map((name) => `(global-name "com.apple.${name}")`).join(" ")})`;
const formatWriteRule = (verb: "allow" | "deny", path: string) =>
	`(${verb} file-write* (subpath ${JSON.stringify(resolveRealPath(path))}))`;
const formatCommand = (profile: readonly string[], ...args: string[]) =>
	["/usr/bin/sandbox-exec", "-p", profile.join(" "), ...args].map(quoteShellArgument).join(" ");

const BASE_RULES = [
	"(version 1) (deny default)",
	"(allow file-read* file-map-executable process-exec process-fork sysctl-read ipc-posix-sem user-preference-read)",
	"(allow signal (target same-sandbox)) (allow process-info* (target same-sandbox))",
	'(allow file-write* file-ioctl (literal "/dev/null") (subpath "/dev/fd"))',
	allowServices("bsd.dirhelper", "system.opendirectoryd.libinfo", "system.opendirectoryd.membership"),
];
const NETWORK_RULES = [
	'(allow system-socket) (allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))',
	allowServices("SecurityServer", "networkd", "ocspd", "trustd.agent"),
	allowServices("SystemConfiguration.DNSConfiguration", "SystemConfiguration.configd"),
];

/** `mktemp`, Apple's `git` and here-documents write to `userTemporaryDirectory`, whatever `TMPDIR` says. */
export function buildReadOnlyProfile(
	{ cwd, scratchDirectory, network, writableDirectory }: SandboxOptions,
	userTemporaryDirectory: string,
): string[] {
	return [
		...BASE_RULES,
		...(network ? NETWORK_RULES : []),
		formatWriteRule("allow", userTemporaryDirectory),
		// That directory may hold the project, and it holds each run's init script, which runs outside the sandbox.
		formatWriteRule("deny", findRepositoryRoot(cwd) ?? cwd),
		'(deny file-write* (regex #"/pi-deputy-"))',
		formatWriteRule("allow", join(scratchDirectory, "tmp")),
		...(writableDirectory
			? [formatWriteRule("allow", writableDirectory), formatWriteRule("deny", join(writableDirectory, ".git"))]
			: []),
	];
}

export function createSeatbeltSandbox(): Sandbox {
	const userTemporaryDirectory = execFileSync("getconf", ["DARWIN_USER_TEMP_DIR"], { encoding: "utf8" }).trim();
	return {
		name: "sandbox-exec",
		prepare: async (options) =>
			formatCommand(
				buildReadOnlyProfile(options, userTemporaryDirectory),
				"env",
				`TMPDIR=${join(options.scratchDirectory, "tmp")}`,
			),
		protect: (readOnlyPaths, writablePaths) =>
			formatCommand([
				"(version 1) (allow default)",
				...readOnlyPaths.map((path) => formatWriteRule("deny", path)),
				...writablePaths.map((path) => formatWriteRule("allow", path)),
			]),
	};
}
