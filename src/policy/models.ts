import { clampThinkingLevel } from "@earendil-works/pi-ai";
import { findClosestMatches } from "../lib/fuzzy-match.ts";
import { SubagentError } from "../runs/errors.ts";
import { formatModelName, formatModelSpec, type ModelChoice, THINKING_LEVELS, type Thinking } from "../runs/plan.ts";
import type { ModelPreference } from "./model-preferences.ts";
import { inferVendor, isSameModel, type ModelSpec, resolveModelSpec } from "./model-specs.ts";
import { type ChatModel, FROM_CALL, FROM_PARENT, type ParentInfo, type Sourced } from "./request.ts";
import type { Config } from "./roles.ts";
import type { RoleFields } from "./settings.ts";

export interface ModelDecision {
	readonly choice: ModelChoice;
	readonly modelSource: string;
	readonly thinkingSource: string;
	readonly requestedModel?: string;
	readonly requestedThinking?: Thinking;
	/** A provider that appears nowhere in the user's configuration, so its use requires consent. */
	readonly providerRequiringConsent?: string;
}

interface ModelSelection {
	readonly model: ChatModel;
	readonly thinking?: Thinking;
	readonly preference?: ModelPreference;
}

/** Chooses models for one call, within `allowedModels`. */
export class ModelPolicy {
	readonly #config: Config;
	readonly #parent: ParentInfo;
	readonly #notes: string[];
	readonly #allowlists: ModelSpec[][];

	constructor(config: Config, parent: ParentInfo, notes: string[]) {
		this.#config = config;
		this.#parent = parent;
		this.#notes = notes;
		this.#allowlists = config.settings.allowedModels.map((list) => this.#resolveSpecs(list));
	}

	/** `preferences` are ordered by precedence, highest first. */
	selectModel(preferences: readonly ModelPreference[]): ModelDecision {
		const selection = this.#selectPreferred(preferences);
		const requested = this.#getRequestedThinking(preferences, selection);
		const choice = this.#clampThinking(selection.model, requested.value);
		if (choice.thinking !== clampThinkingLevel(selection.model, requested.value)) {
			const levels = this.#getAllowedLevels(selection.model).join(", ");
			const message = `allowedModels permits ${formatModelName(choice)} only with thinking ${levels}.`;
			if (requested.source === FROM_CALL) throw new SubagentError("PERMISSION_DENIED", message);
			this.#notes.push(message);
		}
		const requestedModel = preferences.find((preference) => preference.model)?.model;
		const requiresConsent = selection.preference?.source === FROM_CALL && !this.#isUserConfigured(selection.model);
		return {
			choice,
			modelSource:
				selection.preference?.source ?? (selection.model === this.#parent.model ? FROM_PARENT : "allowedModels"),
			thinkingSource: requested.source,
			requestedModel: requestedModel === formatModelName(choice) ? undefined : requestedModel,
			requestedThinking: requested.value === choice.thinking ? undefined : requested.value,
			providerRequiringConsent: requiresConsent ? selection.model.provider : undefined,
		};
	}

	resolveFallbacks(specs: readonly string[], primary: ModelChoice, purpose = "fallback"): ModelChoice[] {
		return this.#resolveSpecs(specs).flatMap((spec) => {
			const model = this.#findAllowedModel(spec);
			if (!model) this.#notes.push(`The ${purpose} model ${spec.name} is not available or not allowed.`);
			if (!model || formatModelName(model) === formatModelName(primary)) return [];
			return [this.#clampThinking(model, spec.thinking ?? primary.thinking)];
		});
	}

	canUse(choice: ModelChoice): boolean {
		return this.#findAllowedModel(resolveModelSpec(formatModelName(choice), this.#parent)) !== undefined;
	}

	/** Each allowed `provider/id:thinking`, or undefined when nothing is forbidden. */
	listAllowedSpecs(): string[] | undefined {
		const models = this.#allowlists[0]?.flatMap(({ matches }) => matches);
		return models?.flatMap((model) =>
			this.#getAllowedLevels(model).map((level) => formatModelSpec(createModelChoice(model, level))),
		);
	}

	#selectPreferred(preferences: readonly ModelPreference[]): ModelSelection {
		for (const preference of preferences) {
			if (!preference.model) continue;
			const firstSpec = resolveModelSpec(preference.model, this.#parent);
			const specs = [firstSpec, ...this.#resolveSpecs(preference.modelAlternatives ?? [])];
			const isUsable = (other: ModelSpec) => other.name === "cross-family" || this.#findAllowedModel(other);
			const spec = specs.find(isUsable) ?? firstSpec;
			const name = spec.name.toLowerCase();
			if (name === "inherit") return { ...this.#selectInherited(), thinking: spec.thinking, preference };
			if (name !== "cross-family") return this.#selectNamed(spec, preference);
			const crossFamily = this.#selectCrossFamily();
			if (crossFamily) return { model: crossFamily.model, thinking: spec.thinking ?? crossFamily.thinking, preference };
			this.#notes.push("No model of another vendor is set up for cross-family: list one in reviewModels.");
		}
		return this.#selectInherited();
	}

	#selectNamed(spec: ModelSpec, preference: ModelPreference): ModelSelection {
		const model = this.#findAllowedModel(spec);
		if (model) return { model, thinking: spec.thinking, preference };
		if (spec.matches.length > 0)
			throw this.#createAllowlistError(`${spec.name} (from ${preference.source}) is not allowed.`);
		const message = `The model "${spec.name}" (from ${preference.source}) is not available`;
		const mayInherit = preference.inRoleFile && !spec.name.includes("/");
		if (!mayInherit && this.#config.settings.onMissingModel !== "inherit") {
			const names = this.#parent.available.filter((candidate) => this.#isAllowed(candidate)).map(formatModelName);
			const nearest = findClosestMatches(spec.name, names).join(", ") || "none";
			throw new SubagentError("MODEL_NOT_FOUND", `${message}. Nearest: ${nearest}.`);
		}
		this.#notes.push(`${message}, so the parent's is inherited.`);
		return this.#selectInherited();
	}

	#selectInherited(): ModelSelection {
		const inherited = this.#parent.model;
		if (inherited && this.#isAllowed(inherited)) return { model: inherited };
		const [model] = this.#allowlists.flat().flatMap((spec) => this.#findAllowedModel(spec) ?? []);
		if (model) {
			this.#notes.push(`The parent's model is not in allowedModels, so ${formatModelName(model)} is used.`);
			return { model };
		}
		if (this.#allowlists.length > 0) throw this.#createAllowlistError("No allowed model is available.");
		throw new SubagentError("MODEL_NOT_FOUND", "The parent has no model to pass on. Choose one with /model.");
	}

	#selectCrossFamily(): ModelSelection | undefined {
		const { model: inherited, physicalId, scoped } = this.#parent;
		const candidates = [
			...this.#resolveSpecs([...(this.#config.settings.reviewModels ?? []), ...this.#config.router]),
			...this.#resolveSpecs(scoped.filter((model) => model.provider === inherited?.provider).map(formatModelName)),
		].flatMap(({ matches, thinking }) => matches.map((model) => ({ model, thinking })));
		return candidates.find(({ model }) => inferVendor(model.id) !== inferVendor(physicalId) && this.#isAllowed(model));
	}

	#getRequestedThinking(preferences: readonly ModelPreference[], selection: ModelSelection): Sourced<Thinking> {
		for (const preference of preferences) {
			const level = preference.thinking ?? (preference === selection.preference ? selection.thinking : undefined);
			if (level) return { value: level === "inherit" ? this.#parent.thinking : level, source: preference.source };
		}
		return { value: this.#parent.thinking, source: FROM_PARENT };
	}

	#clampThinking(model: ChatModel, level: Thinking): ModelChoice {
		const levels = this.#getAllowedLevels(model);
		return createModelChoice(model, levels.includes(level) ? level : (levels[0] ?? level));
	}

	/** The thinking levels at which every list permits the model. */
	#getAllowedLevels(model: ChatModel): Thinking[] {
		const entries = this.#allowlists.map((list) =>
			list.filter(({ matches }) => matches.some((match) => isSameModel(match, model))),
		);
		return THINKING_LEVELS.filter((level) =>
			entries.every((list) => list.some(({ thinking }) => (thinking ?? level) === level)),
		);
	}

	#isAllowed(model: ChatModel): boolean {
		return this.#getAllowedLevels(model).length > 0;
	}

	#findAllowedModel({ matches }: ModelSpec): ChatModel | undefined {
		return matches.find((model) => this.#isAllowed(model));
	}

	#isUserConfigured(model: ChatModel): boolean {
		if (model.provider === this.#parent.model?.provider) return true;
		const { allowedModels, reviewModels, fallbackModels, escalationModels, defaultModel, agents } =
			this.#config.settings;
		const roleSpecs = Object.values<RoleFields>(agents ?? {}).flatMap((fields) => [
			fields.model,
			fields.modelAlternatives,
			fields.fallbackModels,
			fields.escalationModels,
		]);
		const specs = [
			allowedModels,
			reviewModels,
			fallbackModels,
			escalationModels,
			defaultModel,
			roleSpecs,
			this.#config.router,
		].flat(2);
		const listed = this.#resolveSpecs(specs.filter((spec) => spec !== undefined)).flatMap(({ matches }) => matches);
		return [...listed, ...this.#parent.scoped].some((candidate) => isSameModel(candidate, model));
	}

	#createAllowlistError(message: string): SubagentError {
		const lists = this.#config.settings.allowedModels.map((list) => `allowedModels: ${list.join(", ") || "empty"}.`);
		return new SubagentError("PERMISSION_DENIED", [message, ...lists].join(" "));
	}

	#resolveSpecs(specs: readonly string[]): ModelSpec[] {
		return specs.map((spec) => resolveModelSpec(spec, this.#parent));
	}
}

function createModelChoice(model: ChatModel, level: Thinking): ModelChoice {
	return { provider: model.provider, id: model.id, thinking: clampThinkingLevel(model, level) };
}
