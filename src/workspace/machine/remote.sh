# The functions of the `sh` on a machine. It receives this text over stdin, then one request a line (see `serve`).
# A reply is raw bytes with marker lines in between: "$marker NAME VALUE". Only POSIX utilities and git are required.

send_marker() { printf '%s %s %s\n' "$marker" "$1" "${2:-0}"; }

# Linux shows this limit without enforcing it, and descendants keep it through `setsid` and `env -i`.
tag_process() { ulimit -S -m "$rlimit_tag" 2>/dev/null || :; }

list_processes() { grep -ls "^Max resident set  *$((rlimit_tag * 1024)) " /proc/[0-9]*/limits | cut -d/ -f3; }

print_command_lines() { for pid in $(list_processes); do tr '\0\n' '  ' <"/proc/$pid/cmdline" && echo; done; } 2>/dev/null

kill_processes() {
	for group in "$run_directory"/groups/*; do [ -e "$group" ] && kill -s KILL -- "-${group##*/}"; done
	for _ in 1 2 3 4 5; do
		tagged=$(list_processes)
		[ -n "$tagged" ] && kill -s KILL $tagged || break
	done
} 2>/dev/null

clean_up() {
	trap '' HUP PIPE TERM
	kill_processes
	cd / && { rm -rf "$run_directory" || { chmod -R u+rwX "$run_directory" && rm -rf "$run_directory"; }; }
} 2>/dev/null

# Runs in its own session, and cleans up if the server is killed or has received no request for `lease_seconds`.
watch_lease() {
	trap 'age=0' USR1
	trap 'kill $!; exit' USR2
	trap '' HUP
	age=0
	while [ "$age" -lt "$lease_seconds" ] && kill -0 "$server_pid"; do
		sleep 1 &
		if wait $!; then age=$((age + 1)); else kill $!; fi
	done
	kill "$server_pid"
	clean_up
}

create_directories() {
	base=${TMPDIR:-/tmp}
	shared=$base/pi-deputy-machine-$(id -u)
	mkdir -m 700 "$shared" 2>/dev/null
	if [ ! -O "$shared" ] || [ -h "$shared" ]; then shared=$base/pi-deputy-machine-$marker && mkdir -m 700 "$shared" || return; fi
	shared=$(cd "$shared" && pwd -P) || return
	# A resumed child gets the same path, unless its earlier connection is still being cleaned up.
	run_directory=$shared/$1
	mkdir "$run_directory" 2>/dev/null || { run_directory=$shared/$1-$marker && mkdir "$run_directory"; } || return
	mkdir "$run_directory/work" "$run_directory/groups" "$run_directory/tmp"
}

# Requests: `argument TEXT` and `input TEXT` take text with octal escapes, and `upload N` precedes N raw bytes.
serve() {
	command -v git >/dev/null || { echo "git is not installed there" >&2; exit 127; }
	umask 022
	create_directories "$1" || exit
	new_session=$(command -v setsid) || set -m
	# A shell starts a background job with these signals ignored.
	default_signals='env --default-signal=INT,QUIT'
	$default_signals true 2>/dev/null || default_signals=
	printf '%s\n' "$library" "marker=$marker rlimit_tag=$rlimit_tag lease_seconds=$lease_seconds server_pid=$$" watch_lease |
		run_directory=$run_directory $new_session sh >/dev/null 2>&1 &
	watchdog_pid=$!
	trap 'clean_up; kill -s USR2 "$watchdog_pid" 2>/dev/null; send_marker closed 2>/dev/null' EXIT
	trap exit HUP INT PIPE TERM
	send_marker ready
	set --
	while IFS= read -r request; do
		value=${request#* }
		case $request in
		ping | upload\ *) [ -z "$is_watched" ] || kill -s USR1 "$watchdog_pid" 2>/dev/null ;;
		esac
		case $request in
		ping) is_watched=1 && send_marker pong >&2 ;;
		argument\ *\\*) value=$(printf '%b.' "$value") && set -- "$@" "${value%.}" ;;
		argument\ *) set -- "$@" "$value" ;;
		input\ *) inline_input=$value ;;
		upload\ *) receive_upload "$value" ;;
		operation) run_operation "$@" & set -- && inline_input= ;;
		command) start_command "$@" && set -- ;;
		kill\ *) kill -s KILL -- "-$value" "$value" 2>/dev/null ;;
		release\ *) release_command "$value" ;;
		sweep) print_command_lines; kill_processes; send_marker exit ;;
		esac
	done
}

# The bytes are consumed even on a full disk. Otherwise they would be read as requests.
receive_upload() {
	error=$( (tag_process && exec head -c "$1") | { cat 2>&1 >>"$run_directory/upload" || { cat >/dev/null; false; }; } 2>&1)
	finish_reply $? "$error"
}

finish_reply() {
	[ "$1" = 0 ] || { send_marker stderr && printf %s "$2"; }
	send_marker exit "$1"
}

run_operation() {
	tag_process
	cd "$run_directory/work" 2>/dev/null
	{ error=$(if [ -n "$inline_input" ]; then printf %b "$inline_input" | "$@"; else "$@"; fi 2>&1 >&3 3>&-); } 3>&1
	finish_reply $? "$error"
} </dev/null

with_upload() {
	"$@" <"$run_directory/upload"
	set -- $?
	discard_upload
	return "$1"
}

discard_upload() { rm -f "$run_directory/upload"; }

# Arguments: the directory, NAME=VALUE pairs, `--` and the argv. `cat` keeps later output of background jobs out of replies.
start_command() {
	{
		[ -n "$new_session" ] || set -m
		(
			tag_process
			cd "$1" || exit
			shift
			while [ "$1" != -- ]; do command export "$1"; shift; done
			shift
			exec $new_session $default_signals "$@"
		) 2>&1 &
		true >"$run_directory/groups/$!"
		send_marker pid $!
		wait $!
		send_marker exit $?
	} </dev/null 2>/dev/null | cat &
	relay_pid=$!
}

release_command() {
	kill "$relay_pid"
	wait "$relay_pid"
	# The kernel may reuse the id of an empty process group.
	kill -s 0 -- "-$1" || rm -f "$run_directory/groups/$1"
	send_marker exit
} 2>/dev/null

describe_machine() { printf '%s\0' "$run_directory" "$HOME" "$(command -v bash || command -v sh)" "$(uname -m)" "$(git version)"; }

# File tools. A failure prints the name of its errno.

fail_with() { echo "$1" >&2 && return 1; }

check_path() { [ -e "$1" ] || fail_with ENOENT; }

read_file() {
	check_path "$1" || return
	if [ -d "$1" ]; then fail_with EISDIR
	elif [ ! -f "$1" ]; then fail_with EINVAL
	elif [ ! -r "$1" ]; then fail_with EACCES
	else cat "$1"; fi
}

write_file() {
	if [ -d "$1" ]; then fail_with EISDIR
	elif [ -p "$1" ]; then fail_with EINVAL
	else { [ -d "${1%/*}/" ] || mkdir -p "${1%/*}"; } && cat >"$1"; fi
}

# Follows every link in an absolute path, also a link to a missing file.
print_real_path() {
	path=$1 suffix= link_count=0
	until [ -d "${path:=/}" ]; do
		if [ -h "$path" ]; then
			[ $((link_count += 1)) -le 40 ] || fail_with ELOOP || return
			target=$(readlink "$path") || return
			case $target in /*) path=$target ;; *) path=${path%/*}/$target ;; esac
		else suffix=/${path##*/}$suffix path=${path%/*}; fi
	done
	cd -P "$path" && printf %s "${PWD%/}$suffix"
}

print_type() { check_path "$1" && if [ -d "$1" ]; then printf directory; else printf file; fi; }

list_directory() {
	check_path "$1" && { [ -d "$1" ] || fail_with ENOTDIR; } && cd "$1" || return
	for entry in * .[!.]* ..?*; do
		if [ -d "$entry" ]; then printf '%s/\0' "$entry"; elif [ -e "$entry" ]; then printf '%s\0' "$entry"; fi
	done
}

# Snapshots and checkpoints use a git directory outside the tree, with no configuration and no filters.

run_git() {
	GIT_DIR=$run_directory/git GIT_WORK_TREE=$run_directory/work GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null \
		GIT_LITERAL_PATHSPECS=1 LC_ALL=C git -c core.excludesFile=/dev/null -c core.ignoreCase=false "$@"
}

# Arguments: the git directory, and the content of its `info/attributes`. The snapshot's objects are SHA-1.
create_repository() {
	GIT_DEFAULT_HASH=sha1 git init -q --template= "$1" && mkdir -p "$1/.git/info" && printf '%s\n' "$2" >"$1/.git/info/attributes"
}

# Each run has hard links to the cached packs, so the cache can be pruned at any time.
link_packs() {
	for index in "$1"/*.idx; do
		[ -f "$index" ] && [ ! -f "$2/${index##*/}" ] || continue
		ln -f "${index%.idx}.pack" "$2" && ln "$index" "$2"
	done 2>/dev/null
	return 0
}

# Arguments: the cache's name, the attributes and a tree. Prints the cached objects, unless they include that whole tree.
open_cache() {
	create_repository "$run_directory" "$2" && mv "$run_directory/.git" "$run_directory/git" && mkdir -p "$shared/cache/$1" || return
	find "$shared/cache" -type f -mtime +6 -exec rm -f {} + 2>/dev/null
	link_packs "$shared/cache/$1" "$run_directory/git/objects/pack"
	if run_git rev-list --objects --quiet "$3" 2>/dev/null; then echo complete
	else run_git cat-file --batch-all-objects --unordered --batch-check='%(objectname)'; fi
}

update_cache() { link_packs "$run_directory/git/objects/pack" "$shared/cache/$1"; }

# Arguments: the attributes, the tree of the files and the tree of HEAD. Gives the child a repository of its own.
check_out() {
	run_git read-tree --reset -u "$2" && create_repository . "$1" && cp -p "$run_directory/git/index" .git/index || return
	printf '%s\n' "$run_directory/git/objects" >.git/objects/info/alternates
	git config user.email >/dev/null || printf '[user]\nname = pi-deputy\nemail = pi-deputy@localhost\n' >>.git/config
	commit=$(run_git -c user.name=pi-deputy -c user.email=pi-deputy@localhost commit-tree -m 'Files as the subagent found them' "$3") &&
		git -c core.hooksPath=/dev/null update-ref HEAD "$commit" &&
		{ [ "$2" = "$3" ] || { git read-tree --reset "$3" && git add --intent-to-add .; }; }
}

# Arguments: `find` tests for directories to skip. Prints three lists with an empty field in between: the modified and
# new paths, the ignored ones, and "BIT ./PATH" for each permission bit of each path whose mode git cannot record.
# The inner braces are escaped so that the outer `find` leaves them alone. The pipe lets both scans run at once.
list_changes() {
	find . \( -name .git "$@" \) -prune -o \( -type f -o -type d \) ! -perm 644 ! -perm 755 ! -perm 664 ! -perm 775 -exec sh -c '
		for bit in 400 200 100 040 020 010 004 002 001; do find "$@" -prune -perm "-$bit" -exec printf "$bit %s\\0" \{\} +; done
	' sh {} + 2>/dev/null | {
		run_git ls-files -z --modified --others --exclude-standard && printf '\0' &&
			run_git ls-files -z --others --ignored --exclude-standard --directory && printf '\0' && cat
	}
}

measure_paths() { du -sk "$@" 2>/dev/null || :; }

find_paths() { find "$@" -exec printf '%s\0' {} + 2>/dev/null || :; }

# Reads paths from stdin.
list_missing_paths() { xargs -0 sh -c 'for path; do [ -e "./$path" ] || [ -h "./$path" ] || printf "%s\0" "$path"; done' sh; }

find_files() { find_paths "$@" \( -type f -o -type l \); }

# BusyBox and some file systems compare whole seconds.
mark_setup_end() { true >"$run_directory/setup-end" && sleep 1; }

# `-cnewer` also sees a file that kept its modification time, as after `mv`, but it is not in POSIX.
find_files_since_setup() {
	stamp=$run_directory/setup-end
	if find "$stamp" -cnewer "$stamp" 2>/dev/null; then find_files "$@" -cnewer "$stamp"
	else find_files "$@" -newer "$stamp"; fi
}

# Reads paths from stdin. Prints "special PATH" or "unreadable PATH" for each one that git cannot stage.
list_unstageable_paths() {
	xargs -0 sh -c 'for path; do
		if [ -h "./$path" ] || [ -d "./$path" ]; then continue
		elif [ -e "./$path" ] && [ ! -f "./$path" ]; then printf "special %s\0" "$path"
		elif [ ! -r "./$path" ]; then printf "unreadable %s\0" "$path"; fi
	done' sh
}

# Reads paths from stdin, and prints the new tree.
stage_paths() { run_git update-index --add --remove --replace -z --stdin && run_git write-tree; }
