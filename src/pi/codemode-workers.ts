const PI_DEFAULT = 2;

function addWorkers(count: number): void {
	const workers = (Number(process.env.PI_CODEMODE_MAX_WORKERS) || PI_DEFAULT) + count;
	if (workers === PI_DEFAULT) delete process.env.PI_CODEMODE_MAX_WORKERS;
	else process.env.PI_CODEMODE_MAX_WORKERS = String(workers);
}

/**
 * Pi's script workers are shared by the whole process, so parent scripts that wait for children would starve the
 * children's own scripts. Each child that can script brings its own share.
 */
export function reserveScriptWorkers(): () => void {
	addWorkers(PI_DEFAULT);
	return () => addWorkers(-PI_DEFAULT);
}
