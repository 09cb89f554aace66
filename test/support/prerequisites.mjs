// Tests that need one of these are skipped without it. `.ci/run` installs them.
import { spawnSync } from "node:child_process";

const canExecute = (program, ...args) => spawnSync(program, args).status === 0;

export const HAS_TMUX = canExecute("tmux", "-V");
export const HAS_BUBBLEWRAP = canExecute("bwrap", "--unshare-all", "--ro-bind", "/", "/", "true");
export const HAS_SSHD = HAS_BUBBLEWRAP && canExecute("test", "-x", "/usr/sbin/sshd") && canExecute("ssh", "-V");
export const HAS_GIT_LFS = canExecute("git-lfs", "version");
export const HAS_GIT_CRYPT = canExecute("git-crypt", "--version");
export const HAS_PYTHON = canExecute("python3", "-c", "import venv");
