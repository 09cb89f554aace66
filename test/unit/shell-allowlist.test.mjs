import { spawnSync } from "node:child_process";
import { mkdtempDisposableSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { checkReadOnlyCommand } from "../../src/policy/shell-allowlist.ts";

const splitCommands = (text) => text.trim().split(/\n| {3,}/);
const READ_COMMANDS = splitCommands(`
rg x *.md   rg -n 'a|b' src/*.{ts,js}   grep -r x --include=*.ts .   rg --glob=*.md x   ls *.md 2>/dev/null
date   date -u +%F   date -d yesterday '+%Y %m'   hostname   env   printenv HOME   nproc   ps aux
git remote get-url origin   git remote -v   git branch -a   git branch --list 'feat*'   git tag -l 'v*' --sort=-v:refname
git config user.name   git config --global --get-regexp alias   git stash show -p   git reflog -n 5   git submodule status
git symbolic-ref --short HEAD   git -c color.ui=false log -3   git diff HEAD~1 -- 'a b'   git log -- *.ts   git --version
git diff $(git merge-base HEAD main)   git check-ignore -v dist   git worktree list --porcelain   git show HEAD@{1}:a
echo $HOME   echo "$PWD"   cd "$(git rev-parse --show-toplevel)"   wc -l $(git ls-files)   diff <(sort a) <(sort b)
sed -n 1,9p f   sed -n '/^a/,/^b/p' f   sed -E 's/[[:space:]]+$//g' f   sed -e 's|a/b|c|' -e 1d f   sed -n '1,5p;9p' f
awk '{print $1}' f   awk -F: 'NR>1 || $2 {print $2}' f   sort -u   uniq -c f   LC_ALL=C sort f   xxd -l 64 f
find . -name '*.ts'   find . -type f -exec wc -l {} +   xargs -0 -n 1 grep x   node -v   python3 --version   command -v node
[ -f a ]   (cd src && ls)   for f in *.md; do wc -l "$f"; done   if test -d a; then ls a; fi   timeout 5 rg x   jq . <<< '{}'
`);
const UNSAFE_COMMANDS = splitCommands(`
rm x   echo >f   ls &   ./ls   (rm x)   ls >&f   { ls; } >f   ls '   X=1 ls   PATH=. ls   PAGER=rm git log   cat </dev/tcp/a/1
cat $(rm x)   cat <(rm x)   cat "$(rm x)"   cat {a,$(rm x)}   cat [$(rm x)]   cat <<< $(rm x)   echo $((x=1))   ls >(rm x)
for PATH in .; do ls; done   for f in $(rm x); do ls; done   if ls; then ls; else rm x; fi   echo $(sort *)
find . -delete   find . -exec rm {} +   find . -execdir cat {} +   find $X   xargs rm   xargs sort   xargs -a f -n 1 cat
git commit   git -c a=b log   git diff --output=f   git log --out f   git diff --out{put,x}=f   git diff $(cat f)   git -C a* log
git branch x   git branch -D x   git branch --list -d x   git tag v1   git tag -a v1   git grep -O x   git remote add a b
git config a.b c   git config a.b ''   git config --unset a.b   git config --get a.b --unset   git stash   git reflog expire
git symbolic-ref HEAD refs/heads/x   git submodule update   git stash show --output=f   git worktree prune
sort -uo f   sort --o=f   sort -*   rg --pre rm x   uniq a b   uniq a/*   xxd a b   date 01010000   date -s now   date -d a*
sed -n 1p -i f   sed -n '1wf' f   sed -i s/a/b/ f   sed 's/a/b/w f'   sed 's/a/b/e'   sed 's/[/]/g;s/w f/x/'   sed -e 1p -e 1wf
awk '{print > "f"}'   awk 'BEGIN{system("rm x")}'   awk '{print | "sh"}'   awk -f script   awk -i inplace 1 f   awk *
env rm x   command rm x   timeout 5 rm x   hostname x   node -e 1   node --version x.js   printf -v x y   printf *
`);

test.each(READ_COMMANDS)("the allowlist accepts %s", (command) => {
	expect(checkReadOnlyCommand(command).violation).toBeUndefined();
});

test.each([...UNSAFE_COMMANDS, "cat `rm x`", `echo \${x:=1}`, "cat <<E\n$(rm x)\nE\n"])(
	"the allowlist refuses %s",
	(command) => {
		expect(checkReadOnlyCommand(command).violation).toBeDefined();
	},
);

test("one unsafe command refuses a whole list or pipeline", async () => {
	const [read, unsafe] = [READ_COMMANDS, UNSAFE_COMMANDS.filter((command) => command !== "ls '")].map((list) =>
		fc.constantFrom(...list),
	);
	await fc.assert(
		fc.property(read, read, unsafe, fc.constantFrom(" | ", " && ", " || ", "; ", "\n"), (a, b, write, separator) => {
			expect(checkReadOnlyCommand(a + separator + b).violation).toBeUndefined();
			expect(checkReadOnlyCommand(a + separator + write).violation).toBeDefined();
			expect(checkReadOnlyCommand(write + separator + b).violation).toBeDefined();
		}),
	);
});

test("a glob cannot pass a file name as an option", () => {
	using directory = mkdtempDisposableSync(join(tmpdir(), "deputy-glob-"));
	const runGuarded = (command) =>
		spawnSync("bash", ["-c", checkReadOnlyCommand(command).guardedCommand], { cwd: directory.path, encoding: "utf8" });
	writeFileSync(join(directory.path, "a.md"), "b\na\n");
	expect(runGuarded("echo é && sort *.md 2>&1 | head -1; sort -r *.md").stdout).toBe("é\na\nb\na\n");
	writeFileSync(join(directory.path, "-oa.md"), "");
	expect(runGuarded("sort *.md").stderr).toContain("Start the glob with ./");
	expect(readFileSync(join(directory.path, "a.md"), "utf8")).toBe("b\na\n");
});
