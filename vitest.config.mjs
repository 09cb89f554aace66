export default {
	test: {
		include: ["test/**/*.test.mjs"],
		setupFiles: ["test/support/seed.mjs"],
		env: { PI_OFFLINE: "1" },
		unstubEnvs: true,
		testTimeout: 120_000,
		maxWorkers: 3,
	},
};
