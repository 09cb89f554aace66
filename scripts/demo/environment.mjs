import { startMockModelServer } from "../../test/support/mock-model-server.mjs";
import { createProviderConfig, PACKAGE_DIRECTORY, TempHome } from "../../test/support/temp-home.mjs";
import { createDemoResponder } from "./mock-replies.mjs";
import { SAMPLE_FILES } from "./sample-project.mjs";

export const DEMO_ARGS = ["-e", PACKAGE_DIRECTORY, "--no-approve"];

/** Runs `callback` with a temporary home that holds the sample project, and whose only model is the mock. */
export async function withDemoEnvironment({ isPaced, piSettings }, callback) {
	const modelServer = await startMockModelServer(createDemoResponder(isPaced));
	const home = new TempHome({
		providers: { scripted: createProviderConfig(`${modelServer.url}/v1`, undefined, ["scripted"]) },
		files: SAMPLE_FILES,
		piSettings: { defaultModel: "scripted", quietStartup: true, ...piSettings },
	});
	try {
		return await callback(home);
	} finally {
		home.remove();
		modelServer.close();
	}
}
