// Which programs, with which arguments, neither write, execute another program nor use the network.

/** Whether these arguments leave the command read-only. */
type Rule = (args: readonly string[]) => boolean;

/** Stands for any number of words that are not options, such as the matches of a glob. No real argument equals it. */
export const OPERANDS = "\0";

const toSet = (names: string) => new Set(names.split(/\s+/));
const isOption = (arg: string) => arg.startsWith("-") && arg !== "-";

/** Rejects the `short` options anywhere in a cluster, and the `long` options in any abbreviation. */
function denyOptions(short: string, ...long: string[]): Rule {
	return (args) =>
		args.filter(isOption).every((arg) => {
			if (!arg.startsWith("--")) return ![...short].some((letter) => arg.includes(letter));
			const name = arg.slice(2).split("=")[0] ?? "";
			return name === "" || !long.some((option) => option.startsWith(name));
		});
}

/** Tests `pattern` against all arguments, each followed by a space. Whitespace within one counts as `_`. */
function matchArguments(pattern: RegExp): Rule {
	const whole = new RegExp(`^(${pattern.source})$`);
	return (args) => whole.test(args.map((arg) => `${arg.replace(/\s/g, "_")} `).join(""));
}

/** Commands with no option that writes or executes, so any expansion in their arguments is safe. */
export const READ_ONLY_COMMANDS = toSet(
	`basename cat cd cksum cmp column comm cut df diff dirname du echo egrep expr false fgrep fold free grep head hexdump id
	jq ls md5sum nl nproc od paste printenv ps pwd readlink realpath rev seq sha1sum sha256sum sha512sum shasum sleep stat
	strings tac tail tr true type uname uptime wc which whoami`,
);
/** Commands that are allowed only to print their version. */
const VERSIONED_COMMANDS = toSet("bash clang gcc git java make node npm python python3 ruby");
const GIT_READ_COMMANDS = toSet(
	`blame cat-file check-attr check-ignore cherry count-objects describe diff diff-files diff-index diff-tree for-each-ref
	grep log ls-files ls-tree merge-base name-rev range-diff rev-list rev-parse shortlog show show-branch show-ref status`,
);

const isReadOnlyGitLog = denyOptions("", "output", "open-files-in-pager", "ext-diff", "help");
const allowSubcommands =
	(...names: string[]): Rule =>
	([name = "", ...rest]) =>
		names.includes(name) && isReadOnlyGitLog(rest);
/** An operand creates a branch or a tag, unless one of the listing options comes first. */
const isRefListing = matchArguments(
	/((-[arv]+|-n\d*|--(all|remotes|show-current|(sort|format)=\S+)) )*((-l|--(list|contains|points-at|(no-)?merged)) (([^-\s]\S*|-[arv]+|--(sort|format)=\S+) )*)?/,
);
const GIT_LISTING_RULES = new Map<string, Rule>([
	["branch", isRefListing],
	["tag", (args) => isRefListing(args) && !args.some((arg) => /^-[arv]/.test(arg))],
	[
		"config",
		matchArguments(
			/(--(global|local|system|show-origin) )*((--get(-all|-regexp)?|get|--list|list|-l) (([^-\s]\S*|--show-origin) )*|\w+\.[\w.-]+ )/,
		),
	],
	["reflog", (args) => matchArguments(/((-\S+|\d+|HEAD) )*/)(args[0] === "show" ? [] : args) && isReadOnlyGitLog(args)],
	["remote", matchArguments(/(-v )?|get-url (\S+ )+/)],
	["stash", allowSubcommands("list", "show")],
	["submodule", (args) => args.length === 0 || allowSubcommands("status")(args)],
	["symbolic-ref", matchArguments(/((--short|-q) )*[\w/]+ /)],
	["worktree", allowSubcommands("list")],
]);

function isReadOnlyGitCommand([first = "", ...rest]: readonly string[]): boolean {
	if (["--no-pager", "-P", "--no-optional-locks"].includes(first)) return isReadOnlyGitCommand(rest);
	if (first === "-C") return rest[0] !== OPERANDS && isReadOnlyGitCommand(rest.slice(1));
	if (first === "-c")
		return /^(color\.\w+|core\.quotepath)=/i.test(rest[0] ?? "") && isReadOnlyGitCommand(rest.slice(1));
	if (!GIT_READ_COMMANDS.has(first)) return GIT_LISTING_RULES.get(first)?.(rest) ?? false;
	return isReadOnlyGitLog(rest) && (first !== "grep" || denyOptions("O")(rest));
}

/** The delimiter may not occur in a bracket expression, where GNU and BSD sed read it differently. */
const buildSedPattern = (delimiter: string) =>
	String.raw`(\\.|\[\^?(\[:\w+:\]|[^\][\\^\n${delimiter}])+\]|[^[\\\n${delimiter}])*[${delimiter}]`;
const SED_ADDRESS = String.raw`(\+?\d+|\$|/${buildSedPattern("/")})`;
const SED_SUBSTITUTIONS = [..."/|#"].map(
	(delimiter) => String.raw`s[${delimiter}](${buildSedPattern(delimiter)}){2}[gip\d]*`,
);
const SED_SCRIPT = new RegExp(
	`^((${SED_ADDRESS}(,${SED_ADDRESS})?!?)?([pdq=]|${SED_SUBSTITUTIONS.join("|")})(; *|$))+$`,
);

function isReadOnlySedCommand([first = "", ...rest]: readonly string[]): boolean {
	if (/^-[nEr]+$/.test(first)) return isReadOnlySedCommand(rest);
	const [script = "", ...files] = first === "-e" ? rest : [first, ...rest];
	return SED_SCRIPT.test(script) && (files[0] === "-e" ? isReadOnlySedCommand(files) : !files.some(isOption));
}

function isReadOnlyAwkCommand([first = "", ...rest]: readonly string[]): boolean {
	if (first === "-F" || first === "-v") return rest[0] !== OPERANDS && isReadOnlyAwkCommand(rest.slice(1));
	if (first.startsWith("-F")) return isReadOnlyAwkCommand(rest);
	// A `>` before the first `print` is a comparison. GNU awk opens a connection for a file under /inet.
	const hasEffect = /system|getline|ARGV|SYMTAB|@|\\\n|(?<!\|)\|(?!\|)|print.*>/s.test(first);
	return first !== OPERANDS && !hasEffect && ![first, ...rest].some((arg) => isOption(arg) || arg.startsWith("/inet"));
}

function isReadOnlyXargsCommand([first = "", ...rest]: readonly string[]): boolean {
	if (/^-[nILP]$/.test(first)) return /^(\d+|\{\})$/.test(rest[0] ?? "") && isReadOnlyXargsCommand(rest.slice(1));
	return /^-([0r]+|[nLP]\d+|I\{\})$/.test(first) ? isReadOnlyXargsCommand(rest) : READ_ONLY_COMMANDS.has(first);
}

const isReadOnlyFindArgument = (arg: string, index: number, args: readonly string[]) =>
	arg === "-exec" ? READ_ONLY_COMMANDS.has(args[index + 1] ?? "") : !/^-(execdir|ok|delete|fprint|fls)/.test(arg);

const RULES = new Map<string, Rule>([
	["git", isReadOnlyGitCommand],
	["sed", isReadOnlySedCommand],
	["awk", isReadOnlyAwkCommand],
	["xargs", isReadOnlyXargsCommand],
	["find", (args) => args.every(isReadOnlyFindArgument)],
	["rg", denyOptions("z", "pre", "hostname-bin", "search-zip")],
	["fd", denyOptions("xXl", "exec", "exec-batch", "list-details")],
	["sort", denyOptions("oT", "output", "compress-program", "temporary-directory")],
	["tree", denyOptions("oR")],
	["file", denyOptions("CzZ", "compile", "uncompress")],
	// With -v these evaluate an array subscript, which can run a command.
	["test", denyOptions("vR")],
	["[", denyOptions("vR")],
	["printf", ([format = ""]) => format !== OPERANDS && !isOption(format) && !/%[^a-z%]*n/.test(format)],
	// A second operand would be the output file.
	["uniq", matchArguments(/(-[cdui]+ )*([\w./][\w./-]* )?/)],
	["xxd", matchArguments(/(-[lsc] \d+ )*([\w./][\w./-]* )?/)],
	// Any other operand would set the clock or the host name, or be a command to run.
	["date", matchArguments(/((-[uR]|-I(date|seconds)?|--(utc|iso-8601\S*)|\+\S*|-[dr] [^\0 ]+) )*/)],
	["hostname", matchArguments(/(-s )?/)],
	["env", (args) => args.length === 0],
	["command", ([option = ""]) => /^-[vV]$/.test(option)],
	["timeout", ([duration = "", name = "", ...args]) => /^\d+[sm]?$/.test(duration) && isReadOnlyCommand(name, args)],
]);

export function isReadOnlyCommand(name: string, args: readonly string[]): boolean {
	if (VERSIONED_COMMANDS.has(name) && matchArguments(name === "node" ? /(-v|--version) / : /--version /)(args))
		return true;
	return READ_ONLY_COMMANDS.has(name) || (RULES.get(name)?.(args) ?? false);
}
