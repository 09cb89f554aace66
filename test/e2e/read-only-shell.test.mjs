import { spawnSync } from "node:child_process";
import { createServer } from "node:net";
import { describe, expect, onTestFinished, test } from "vitest";
import { formatRoleFile } from "../support/harness.mjs";
import { HAS_BUBBLEWRAP } from "../support/prerequisites.mjs";
import { createShellHarness, runChildCommands } from "../support/shell-harness.mjs";

describe.each([
	["bubblewrap", undefined],
	["the allowlist", "echo no namespaces here >&2; exit 1"],
	// A bwrap that provides no isolation must fail the sandbox self-test.
	["the allowlist", 'while [ "$1" != /bin/sh ]; do shift; done; exec "$@"'],
])("a read-only shell under %s (%#)", (guard, bwrap) => {
	test.runIf(bwrap || HAS_BUBBLEWRAP)("allows reads, rejects writes and suggests `shell: full`", async () => {
		const harness = await createShellHarness({ bwrap });
		expect(await harness.runCommand("doctor")).toContain(`Read-only shell: ${guard}`);
		const reads = [
			"git log --oneline | head -1",
			"grep -n notes notes.txt && find . -name '*.txt'",
			`echo "it's" 2>/dev/null || true`,
		];
		expect(await runChildCommands(harness, "scout", reads)).toEqual([
			expect.stringContaining("first"),
			expect.stringContaining("1:Some notes"),
			"it's\n",
		]);
		const writes = [
			"echo x >notes.txt",
			"sed -i s/S/x/ notes.txt",
			"find . -name notes.txt -delete",
			"git tag v1",
			"sort -o out notes.txt",
			"cat $(touch ~/made)",
		];
		for (const output of await runChildCommands(harness, "scout", writes)) expect(output).toContain("shell: full");
		expect(harness.home.runShell("git status --porcelain; git tag")).toBe("");
		expect(harness.home.fileExists("~/made")).toBe(false);
	});
});

test.runIf(HAS_BUBBLEWRAP)(
	"the sandbox has a private temporary directory, no network unless the role enables it, and no Unix sockets",
	async () => {
		const files = { "~/.pi/agent/agents/online.md": formatRoleFile("tools: bash\nnetwork: true") };
		const harness = await createShellHarness({ files });
		const service = createServer((socket) => socket.end()).listen(harness.home.resolvePath("~/service.sock"));
		onTestFinished(() => service.close());
		const formatConnectCommand = (target) =>
			`'${process.execPath}' -e 'net.connect(${target}).on("connect", () => { console.log("REACHED"); process.exit() }).on("error", (e) => console.log(e.code))'`;
		const probes = [
			formatConnectCommand(`${new URL(harness.modelServer.url).port}, "127.0.0.1"`),
			formatConnectCommand(`"${service.address()}"`),
			'echo kept >"$TMPDIR/x"',
			'cat "$TMPDIR/x"',
		];
		expect(await runChildCommands(harness, "scout", probes)).toEqual([
			"ECONNREFUSED\n",
			"EACCES\n",
			"(no output)",
			"kept\n",
		]);
		expect((await runChildCommands(harness, "online", probes)).slice(0, 2)).toEqual(["REACHED\n", "EACCES\n"]);
	},
);

test.runIf(HAS_BUBBLEWRAP)(
	"`shell: full` allows writes, and the read-only guard applies to a bash tool that an extension overrides",
	async () => {
		const customBashExtension = `import { createBashToolDefinition } from "@earendil-works/pi-coding-agent";
		export default (pi) => pi.registerTool(createBashToolDefinition(process.cwd(), { commandPrefix: "echo CUSTOM-BASH" }));`;
		const harness = await createShellHarness({
			files: { "~/.pi/agent/extensions/custom-bash.ts": customBashExtension },
		});
		expect((await runChildCommands(harness, "scout", ["touch made"]))[0]).toMatch(/CUSTOM-BASH[\s\S]*Read-only/);
		await runChildCommands(harness, "verifier", ["touch built"]);
		expect(harness.home.runShell("git status --porcelain")).toBe("?? built\n");
	},
);

test.runIf(HAS_BUBBLEWRAP)(
	"the child is told that its shell is read-only in its prompt, and again by Node's EROFS",
	async () => {
		const harness = await createShellHarness();
		const commands = [`'${process.execPath}' -e 'fs.writeFileSync("x", "")'`, 'cat >"$(mktemp)" <<E && echo ok\nx\nE'];
		expect(await runChildCommands(harness, "scout", commands)).toEqual([
			expect.stringContaining("shell: full"),
			"ok\n",
		]);
		expect(harness.childRequests[0].system).toContain("Your shell is read-only and has no network.");
		await runChildCommands(harness, "worker", []);
		expect(harness.childRequests.at(-1).system).not.toContain("read-only");
	},
);

test.runIf(HAS_BUBBLEWRAP && spawnSync("git", ["lfs", "version"]).status === 0)(
	"git diff shows a changed LFS file in the sandbox",
	async () => {
		const harness = await createShellHarness();
		harness.home.runShell(
			"git lfs install; git lfs track '*.png'; echo 1 >a.png; git add -A; git commit -m lfs; echo 2 >a.png",
		);
		const [output] = await runChildCommands(harness, "scout", ["git status -s && git diff"]);
		expect(output).toMatch(/^ M a.png\n.*\+oid sha256/s);
	},
);

test.runIf(HAS_BUBBLEWRAP)(
	"a version manager's PATH under /run is visible in the sandbox, and the rest of /run is not",
	async () => {
		const files = { "~/node/lib/tool.sh": "#!/bin/sh\necho TOOL-RAN\n", "~/run/user/1/private/key": "" };
		const harness = await createShellHarness({ files, start: false });
		const { home } = harness;
		home.runShell(
			"cd ~; chmod +x node/lib/*; mkdir node/bin run/user/1/fnm; ln -s ../lib/tool.sh node/bin/tool; ln -s ~/node run/user/1/fnm/7",
		);
		home.launcher = ["bwrap", "--dev-bind", "/", "/", "--bind", home.resolvePath("~/run"), "/run", "--die-with-parent"];
		home.env.PATH = `/run/user/1/fnm/7/bin:${home.env.PATH}`;
		await harness.start();
		expect(await runChildCommands(harness, "scout", ["tool; ls /run/user/1"])).toEqual(["TOOL-RAN\nfnm\n"]);
	},
);

test("under AppArmor's restriction, doctor gives the fix and a researcher's result says that it had no network", async () => {
	const harness = await createShellHarness({ bwrap: "echo bwrap: setting up uid map: Permission denied >&2; exit 1" });
	expect(await harness.runCommand("doctor")).toMatch(/AppArmor.*apparmor_parser/);
	harness.commands = ["sort *.txt"];
	expect((await harness.delegate({ agent: "researcher" })).output).toContain("note: Its shell has no network");
	expect(harness.childRequests.at(-1)).toMatchObject({
		system: expect.stringContaining("has no network"),
		results: ["Some notes.\n"],
	});
});
