import { existsSync, readdirSync, realpathSync, type Stats, statSync } from "node:fs";
import { basename, dirname, sep } from "node:path";
import { getErrorMessage } from "../lib/errors.ts";
import type { Config, Role, UnreadableFile } from "../policy/roles.ts";
import { type RoleFile, readRoleFile } from "./role-file.ts";
import { statIfExists } from "./text-file.ts";

export interface RoleDirectory {
	readonly path: string;
	readonly scope: Role["scope"];
	/** Warn if it does not exist. */
	readonly isRequired?: boolean;
	/** Set for those of packages and `roleDirectories`. Their authors are unrelated, so a shared name is an accident. */
	readonly isAdded?: boolean;
}

type ErrorHandler = (path: string, error: unknown) => void;

const ROLE_FILE = /\.(md|toml)$/i;
const SKIPPED = /^\.|^node_modules$|^skill\.md$|\.(chain|prompt|instructions)\.md$/i;
const DOCUMENT = /^(readme|changelog|license|contributing|agents|claude)\.md$/i;
/** The coarsest ctime resolution. A directory modified more recently could change again with the same ctime. */
const CTIME_RESOLUTION_MS = 2000;

/** Finds role files. Caches each file and directory listing until its ctime changes. */
export class RoleIndex {
	readonly #roleCache = new Map<string, { size: number; changedMs: number; role: RoleFile }>();
	readonly #listingCache = new Map<string, { realPath: string; changedMs: number; paths: string[] }>();

	/** A role in a later directory overrides one of the same name in an earlier directory. */
	scan(directories: readonly RoleDirectory[], warnings: string[]): Pick<Config, "roles" | "unreadableFiles"> {
		const roles = new Map<string, Role>();
		const unreadableFiles: UnreadableFile[] = [];
		const addUnreadable = (message: string) => unreadableFiles.push({ message, unaffectedRoles: new Set() });
		const onError = (path: string, error: unknown) => {
			const message = `${path} cannot be read: ${getErrorMessage(error)}`;
			warnings.push(message);
			addUnreadable(message);
		};
		const addedNames = new Set<string>();
		for (const { path, scope, isRequired, isAdded } of directories) {
			if (isRequired && !existsSync(path)) warnings.push(`The role directory ${path} does not exist.`);
			const outrankedFiles = [...unreadableFiles];
			const peerNames = isAdded ? addedNames : new Set<string>();
			this.#walkDirectory(path, new Set(), onError, (file, stats) => {
				const role = this.#readRole(file, scope, stats);
				// Plain Markdown is a role only at the top level. In a subdirectory it is a template or a note.
				const isNote = role.format === "plain" && dirname(file) !== path && !role.content.error;
				if (isNote || role.format === "other" || (role.format !== "role" && DOCUMENT.test(basename(file)))) return;
				if (role.format === "unreadable") addUnreadable(role.content.error ?? file);
				const replacedFile = roles.get(role.name)?.file;
				if (peerNames.has(role.name) && replacedFile !== file)
					warnings.push(`${file} replaces ${replacedFile}: both are "${role.name}".`);
				peerNames.add(role.name);
				roles.set(role.name, role);
				for (const { unaffectedRoles } of outrankedFiles) unaffectedRoles.add(role.name);
			});
		}
		return { roles, unreadableFiles };
	}

	#readRole(file: string, scope: Role["scope"], stats: Stats | undefined): RoleFile {
		const cached = this.#roleCache.get(file);
		const isUnchanged = stats && cached?.size === stats.size && cached.changedMs === stats.ctimeMs;
		if (isUnchanged && cached.role.scope === scope) return cached.role;
		const role = readRoleFile(file, scope);
		if (stats) this.#roleCache.set(file, { size: stats.size, changedMs: stats.ctimeMs, role });
		return role;
	}

	#walkDirectory(
		directory: string,
		visited: Set<string>,
		onError: ErrorHandler,
		visit: (file: string, stats?: Stats) => void,
	): void {
		for (const path of this.#listDirectory(directory, visited, onError)) {
			try {
				const stats = statSync(path);
				if (stats.isDirectory()) this.#walkDirectory(path, visited, onError, visit);
				else if (ROLE_FILE.test(path)) visit(path, stats);
			} catch (error) {
				// A dangling symlink still replaces the role that it is named after.
				if (ROLE_FILE.test(path)) visit(path);
				else onError(path, error);
			}
		}
	}

	/** Lists each directory once per scan, however many symlinks point to it. */
	#listDirectory(directory: string, visited: Set<string>, onError: ErrorHandler): string[] {
		try {
			const changedMs = statIfExists(directory)?.ctimeMs;
			if (changedMs === undefined) return [];
			const realPath = realpathSync.native(directory);
			if (visited.has(realPath)) return [];
			visited.add(realPath);
			const cached = this.#listingCache.get(directory);
			if (cached?.realPath === realPath && cached.changedMs === changedMs) return cached.paths;
			const isStable = Date.now() - changedMs > CTIME_RESOLUTION_MS;
			const paths = readdirSync(directory, { withFileTypes: true })
				.filter((entry) => !SKIPPED.test(entry.name) && (!entry.isFile() || ROLE_FILE.test(entry.name)))
				.map(({ name }) => directory + sep + name);
			if (isStable) this.#listingCache.set(directory, { realPath, changedMs, paths });
			return paths;
		} catch (error) {
			onError(directory, error);
			return [];
		}
	}
}
