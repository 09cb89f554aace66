/** The environment variables that tie git to one repository. Git sets them for its hooks, aliases and `rebase --exec`. */
export const GIT_REPOSITORY_VARIABLES = [
	"GIT_DIR",
	"GIT_COMMON_DIR",
	"GIT_WORK_TREE",
	"GIT_INDEX_FILE",
	"GIT_OBJECT_DIRECTORY",
	"GIT_QUARANTINE_PATH",
	"GIT_SHALLOW_FILE",
	"GIT_GRAFT_FILE",
	"GIT_CONFIG",
];
