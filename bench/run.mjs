import { parseArgs } from "node:util";
import { runCostSuite } from "./suites/cost.mjs";
import { runFeatureSuite } from "./suites/features.mjs";
import { runInterfaceSuite } from "./suites/interfaces.mjs";
import { runPeerSuite } from "./suites/peers.mjs";
import { describeHardware, logProgress, printBlocks } from "./support/report.mjs";

/** Each suite prints its tables and returns whether any case matched the filter. */
const SUITES = { peers: runPeerSuite, interfaces: runInterfaceSuite, features: runFeatureSuite, cost: runCostSuite };
const USAGE = `Usage: npm run bench -- [${Object.keys(SUITES).join("] [")}] [--rounds N] [--only PATTERN] [--quick]

  --rounds N      Give the median of N rounds. Default: 3 for peers, otherwise 1.
  --only PATTERN  Run the cases whose name matches this regular expression: a package ("deputy"), a
                  feature ("sandbox") or an interface case ("fork, long session, small answers, x32").
  --quick         Use small sizes, to check that the benchmark works.`;

function readOptions() {
	const options = { rounds: { type: "string" }, only: { type: "string" }, quick: { type: "boolean" } };
	const { values, positionals } = parseArgs({ options, allowPositionals: true });
	const unknownSuite = positionals.find((name) => !Object.hasOwn(SUITES, name));
	if (unknownSuite !== undefined) throw new Error(`Unknown suite "${unknownSuite}".`);
	if (!/^[1-9]\d*$/.test(values.rounds ?? "1"))
		throw new Error(`--rounds must be a positive integer, got "${values.rounds}".`);
	const pattern = new RegExp(values.only ?? "", "i");
	return {
		suites: positionals.length > 0 ? positionals : Object.keys(SUITES),
		rounds: values.rounds && Number(values.rounds),
		quick: values.quick,
		filter: (name) => pattern.test(name),
	};
}

function exitWithUsage(message) {
	console.error(`${message}\n\n${USAGE}`);
	process.exit(2);
}

let options;
try {
	options = readOptions();
} catch (error) {
	exitWithUsage(error.message);
}

printBlocks(
	"# Benchmark",
	describeHardware(),
	"The model is scripted and answers at once, so the times are overhead. A delegation is timed from the parent's tool\n" +
		"call to its request that holds every answer. Memory is the resident anonymous memory of Pi and all that it\n" +
		"started, and is read on Linux only. Figures are medians over the rounds.",
);
const suiteResults = [];
for (const name of options.suites) {
	suiteResults.push(await SUITES[name](options));
	logProgress(`${name} finished at ${Math.round(process.uptime())} s`);
}
if (!suiteResults.includes(true)) exitWithUsage("No case matches --only.");
