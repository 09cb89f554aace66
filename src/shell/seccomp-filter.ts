const ARCHITECTURES: Record<string, { audit: number; socket: number }> = {
	x64: { audit: 0xc000003e, socket: 41 },
	arm64: { audit: 0xc00000b7, socket: 198 },
};
const [LOAD, IF_EQUAL, IF_AT_LEAST, RETURN] = [0x20, 0x15, 0x35, 0x06];
const [ALLOW, DENY_WITH_EACCES] = [0x7fff0000, 0x0005000d];
const [CALL_NUMBER, ARCHITECTURE, FIRST_ARGUMENT] = [0, 4, 16];
const X32_CALLS = 0x40000000;
const IO_URING_SETUP = 425;
const AF_UNIX = 1;

/**
 * A seccomp program that refuses to create Unix sockets. A read-only mount does not stop `connect`, and Docker, tmux
 * or D-Bus would write on a command's behalf wherever their sockets are.
 */
export function buildSeccompFilter(architectureName: string = process.arch): Buffer | undefined {
	const architecture = ARCHITECTURES[architectureName];
	if (!architecture) return undefined;
	// Each row: operation, rows to skip if true, rows to skip if false, operand.
	const program = [
		[LOAD, 0, 0, ARCHITECTURE],
		[IF_EQUAL, 0, 7, architecture.audit],
		[LOAD, 0, 0, CALL_NUMBER],
		[IF_AT_LEAST, 5, 0, X32_CALLS],
		[IF_EQUAL, 4, 0, IO_URING_SETUP],
		[IF_EQUAL, 0, 2, architecture.socket],
		[LOAD, 0, 0, FIRST_ARGUMENT],
		[IF_EQUAL, 1, 0, AF_UNIX],
		[RETURN, 0, 0, ALLOW],
		[RETURN, 0, 0, DENY_WITH_EACCES],
	] as const;
	const words = program.flatMap(([operation, ifTrue, ifFalse, operand]) => [
		operation | (ifTrue << 16) | (ifFalse << 24),
		operand,
	]);
	return Buffer.from(Uint32Array.from(words).buffer);
}
