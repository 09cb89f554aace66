// A real sshd on loopback, with throwaway keys. It runs in a mount namespace with its own /tmp, which hides the project.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import {
	existsSync,
	mkdirSync,
	mkdtempSync,
	readdirSync,
	readFileSync,
	realpathSync,
	rmSync,
	writeFileSync,
} from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir, userInfo } from "node:os";
import { join } from "node:path";
import { waitUntil } from "./pi-process.mjs";

export const SSHD_PATH = "/usr/sbin/sshd";

async function listen(server) {
	await once(server.listen(0, "127.0.0.1"), "listening");
	return server.address().port;
}

export class SshServer {
	directory = realpathSync(mkdtempSync(join(tmpdir(), "deputy-sshd-")));
	/** Where this side sees the machine's temporary directory. */
	remoteTemp = join(this.directory, "tmp");
	#proxies = [];

	static async start() {
		const server = new SshServer();
		await server.#start();
		return server;
	}

	/** The `command` of a machine. `launcher` goes before the `sh` there. */
	createCommand({ port = this.port, key = "client", launcher = [] } = {}) {
		const options = ["IdentitiesOnly=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=INFO"];
		return [
			...["ssh", "-T", "-F", "/dev/null", "-i", join(this.directory, key), "-p", String(port)],
			...options.flatMap((option) => ["-o", option]),
			...[`${userInfo().username}@127.0.0.1`, ...launcher],
		];
	}

	/** A TCP relay that counts the bytes sent to the machine, and can drop or silence its connections. */
	async createProxy() {
		const sockets = [];
		const proxy = { sentBytes: 0, isSilent: false, drop: () => sockets.splice(0).map((socket) => socket.destroy()) };
		const server = createServer({ noDelay: true }, (client) => {
			const upstream = connect({ port: this.port, host: "127.0.0.1", noDelay: true });
			client.on("data", ({ length }) => {
				proxy.sentBytes += length;
			});
			for (const [from, to] of [
				[client, upstream],
				[upstream, client],
			]) {
				sockets.push(from);
				from.on("data", (data) => proxy.isSilent || to.write(data)).on("error", () => {});
				from.on("close", () => proxy.isSilent || to.end());
			}
		});
		proxy.command = this.createCommand({ port: await listen(server) });
		this.#proxies.push(() => [proxy.drop(), server.close()]);
		return proxy;
	}

	/** The processes of sessions on this server. */
	listProcesses() {
		return readdirSync("/proc").flatMap((pid) => {
			try {
				const isRemote = readFileSync(`/proc/${pid}/environ`, "utf8").includes(`MACHINE_ID=${this.directory}\0`);
				return isRemote ? [readFileSync(`/proc/${pid}/cmdline`, "utf8").replaceAll("\0", " ").trim()] : [];
			} catch {
				return [];
			}
		});
	}

	listRunDirectories() {
		const directory = join(this.remoteTemp, `pi-deputy-machine-${userInfo().uid}`);
		return existsSync(directory) ? readdirSync(directory).filter((name) => name !== "cache") : [];
	}

	async stop() {
		for (const close of this.#proxies) close();
		process.kill(Number(readFileSync(join(this.directory, "pid"), "utf8")));
		await once(this.process, "exit");
		rmSync(this.directory, { recursive: true, force: true, maxRetries: 10 });
	}

	async #start() {
		const locate = (name) => join(this.directory, name);
		for (const key of ["host", "client", "unknown"])
			execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f", locate(key)]);
		for (const name of ["tmp", "home"]) mkdirSync(locate(name));
		const probe = createServer();
		this.port = await listen(probe);
		await once(probe.close(), "close");
		writeFileSync(locate("banner"), "Authorized use only.\n");
		const settings = [
			...[`ListenAddress 127.0.0.1:${this.port}`, `HostKey ${locate("host")}`, `PidFile ${locate("pid")}`],
			...[`AuthorizedKeysFile ${locate("client.pub")}`, `Banner ${locate("banner")}`, "StrictModes no", "UsePAM no"],
			...["PasswordAuthentication no", "KbdInteractiveAuthentication no", "KexAlgorithms curve25519-sha256"],
			`SetEnv MACHINE_ID=${this.directory} HOME=${locate("home")}`,
		];
		writeFileSync(locate("config"), `${settings.join("\n")}\n`);
		const mounts = [
			...["--dev-bind", "/", "/", "--tmpfs", "/run", "--dir", "/run/sshd", "--tmpfs", realpathSync(tmpdir())],
			...["--bind", this.remoteTemp, "/tmp", "--bind", this.directory, this.directory],
		];
		const args = [...mounts, "--chdir", "/", "--die-with-parent", SSHD_PATH, "-D", "-e", "-f", locate("config")];
		this.process = spawn("bwrap", args, { stdio: "ignore" });
		await waitUntil(() => existsSync(locate("pid")));
	}
}
