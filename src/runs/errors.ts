export type ErrorCode =
	| "INVALID_ARGUMENT"
	| "INVALID_CONFIG"
	| "DISABLED"
	| "ROLE_NOT_FOUND"
	| "MODEL_NOT_FOUND"
	| "CHILD_NOT_FOUND"
	| "PERMISSION_DENIED"
	| "LIMIT_EXCEEDED"
	| "PREFLIGHT_REJECTED"
	/** The child is not in a state that allows the action, or another process owns it. */
	| "INVALID_STATE"
	| "CANCELLED"
	| "START_FAILED"
	| "CONFLICT"
	| "VERIFICATION_FAILED"
	| "IO_ERROR";

/** A refused request. Compare `code`, because `instanceof` fails on an error from before a reload. */
export class SubagentError extends Error {
	override readonly name = "SubagentError";
	readonly code: ErrorCode;

	constructor(code: ErrorCode, message: string) {
		super(message);
		this.code = code;
	}
}
