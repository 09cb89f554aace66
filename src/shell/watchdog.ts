import { spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import type { Socket } from "node:net";

// stdin receives one line when the run ends and another when its directory can be removed. It closes when Pi exits.
const SCRIPT = `
directory=$1 tag=$2
# Signals the tagged processes that pass a test. Rescans after a kill, because a process may have forked.
sweep() {
	signal=$1 test=$2
	for _ in 1 2 3 4 5; do
		killed= spared=
		for limits in $([ -n "$tag" ] && grep -ls "^Max resident set  *$tag " /proc/[0-9]*/limits); do
			pid=\${limits#/proc/} pid=\${pid%/*}
			read -r stat <"/proc/$pid/stat" || continue
			set -- \${stat##*) }
			if [ "$1" = Z ]; then :; elif "$test" "$4" "$5"; then kill -s "$signal" "$pid" && killed=1; else spared=1; fi
		done
		[ -n "$killed" ] && [ "$signal" = KILL ] || break
	done
}
# Prints the command line of a process that passes, because it is about to be killed.
is_commands_session() { [ -e "$directory/sessions/$1" ] && { printf + && tr '\\0\\n' '  ' <"/proc/$pid/cmdline"; echo; :; }; }
has_terminal() { [ "$2" != 0 ]; }
# This Pi may itself be a child's command.
[ -z "$tag" ] || ulimit -S -m "$(ulimit -H -m)"
trap '' PIPE
read _
groups=
# Group -1 would mean every process of the user. A stopped group cannot react while its members are listed and killed.
cd "$directory/groups" && for group in *; do [ "$group" -gt 1 ] && kill -s STOP -- "-$group" && groups="$groups $group"; done
sweep KILL is_commands_session
for group in $groups; do
	[ -n "$tag" ] || ps -A -o pgid= -o args= | sed -n "s/^ *$group /+/p"
	kill -s KILL -- "-$group"
done
echo done
read _
cd / && rm -rf "$directory"
exec >&-
# A daemon, such as a build server, may be serving other runs by now.
[ -n "$spared" ] || exit
read _
# Commands have no terminal, so a process with one indicates a server such as tmux, which the user may be using.
sweep 0 has_terminal
[ -n "$killed" ] || { sweep TERM true; sleep 1; sweep KILL true; }
`;

export interface Watchdog {
	/** Kills the processes that the run's commands left running, except daemons. Resolves to their command lines. */
	sweep(): Promise<string[]>;
	/** Removes the directory. Call after `sweep`. If daemons remain, the watchdog runs until Pi exits. */
	release(): Promise<void>;
}

/**
 * A memory limit in KB, which Linux shows but does not enforce. Unlike a group or a variable, it stays with a
 * command's descendants through `setsid`, `env -i`, a new process title and a PID namespace.
 */
export function createRlimitTag(): number | undefined {
	return process.platform === "linux" ? randomInt(2 ** 40, 2 ** 42) : undefined;
}

/** Starts a shell that cleans up after a run, even if Pi is killed. `rlimitTagKb` is its commands' `ulimit -m`. */
export function startWatchdog(directory: string, rlimitTagKb: number | undefined): Watchdog {
	const args = ["-c", SCRIPT, "pi-deputy-reaper", directory, rlimitTagKb ? String(rlimitTagKb * 1024) : ""];
	const shell = spawn("/bin/sh", args, { detached: true, stdio: ["pipe", "pipe", "ignore"] });
	const exited = new Promise((resolve) => shell.on("error", resolve).stdout.on("close", resolve));
	let output = "";
	const swept = new Promise<void>((resolve) =>
		shell.stdout.setEncoding("utf8").on("data", (chunk) => {
			output += chunk;
			if (/^done$/m.test(output)) resolve();
		}),
	);
	shell.stdin.on("error", () => {}); // `exited` resolves if the watchdog has died.
	return {
		async sweep() {
			shell.stdin.write("\n");
			await Promise.race([swept, exited]);
			return output.match(/(?<=^\+).+/gm) ?? [];
		},
		async release() {
			shell.stdin.write("\n");
			await exited;
			shell.unref();
			// Under Bun, which runs Pi's standalone binary, the stream is not a socket.
			(shell.stdin as Partial<Socket>).unref?.();
		},
	};
}
