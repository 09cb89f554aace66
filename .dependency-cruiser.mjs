// From top to bottom. A directory may import itself and the rows below it, but not its neighbours in a row.
const FRONT_ENDS = [["tools", "commands", "api"], ["ui"]];
const INTERNALS = [
	["detach"],
	["delivery", "runner"],
	["drivers"],
	["child"],
	["storage", "workspace", "shell", "providers", "config", "judge"],
	["pi"],
];
const PURE = [["policy"], ["runs"], ["lib"]];
const LAYERS = [["extension"], ...FRONT_ENDS, ["service"], ...INTERNALS, ...PURE];

const matchDirectories = (directories) => `^src/(${directories.flat().join("|")})/`;
const forbid = (name, from, to) => ({ name, severity: "error", from, to });

export default {
	forbidden: [
		forbid("no-cycles", {}, { circular: true }),
		forbid("every-directory-has-a-layer", {}, { path: "^src/.+/", pathNot: matchDirectories(LAYERS) }),
		...LAYERS.flatMap((row, index) =>
			row.map((directory) =>
				forbid(
					`${directory}-imports-only-lower-layers`,
					{ path: matchDirectories([directory]) },
					{ path: "^src/", pathNot: matchDirectories([directory, ...LAYERS.slice(index + 1)]) },
				),
			),
		),
		forbid(
			"front-ends-call-only-the-service",
			{ path: matchDirectories(FRONT_ENDS) },
			{ path: matchDirectories(["service", ...INTERNALS]), dependencyTypesNot: ["type-only"] },
		),
		forbid(
			"session-state-is-private",
			{ pathNot: matchDirectories(["service"]) },
			{ path: "^src/service/session-state" },
		),
		forbid(
			"published-types-reach-only-declarations",
			{ path: "^src/api/types" },
			{ path: "^src/", pathNot: "^src/(policy/parameters|runs/(changes|errors|result-schema))\\.ts", reachable: true },
		),
		forbid(
			"policy-and-runs-do-no-io",
			{ path: matchDirectories(["policy", "runs"]) },
			{ path: "^(node:)?(fs|child_process|net|http)|pi-coding-agent|^src/lib/paths" },
		),
	],
	options: { doNotFollow: { path: "node_modules" }, tsPreCompilationDeps: true },
};
