"""Which model plays the agent, the proposer and the judge."""

from collections.abc import Iterable
from pathlib import Path

from harnessopt.core.config import Config, ModelConfig
from harnessopt.models.base import Model
from harnessopt.models.embedded import EmbeddedModel, Engine
from harnessopt.models.embeddings import EmbeddingModel
from harnessopt.models.hosted import HostedModel
from harnessopt.models.listing import output_limit_of, route_of
from harnessopt.models.throttle import Throttle

# Output limits where the settings give none: (hosted, embedded).
_MAX_TOKENS = {"agent": (2048, 256), "proposer": (4096, 320), "judge": (1024, 128)}
_MAX_TOKENS["probe"] = _MAX_TOKENS["sampled"] = _MAX_TOKENS["agent"]
_PROPOSER_TEMPERATURE = 0.7
# Outside agents think at length, and write a whole file in one reply.
_OUTSIDE_MAX_TOKENS, _OUTSIDE_TIMEOUT = 16_384, 300
_CODING_AGENTS = ("claude-code", "codex", "opencode")


def _played_outside(config: Config, role: str) -> bool:
    if role == "proposer":
        return any(proposer.type in _CODING_AGENTS for proposer in config.proposers or ())
    return role in ("agent", "probe", "sampled") and config.runtime_settings.type in (
        *_CODING_AGENTS,
        "command",
    )


def _given(config: Config, role: str) -> ModelConfig:
    own = {"agent": config.model, "proposer": config.proposer_model, "judge": config.judge_model}
    if role == "probe":
        return config.probe_model or config.model
    if role == "sampled":  # the agent's, but never greedy: five rollouts would then be one
        greedy = config.model.temperature == 0 or (
            config.model.embedded and not config.model.temperature
        )
        return config.model.model_copy(
            update={"temperature": config.rig.temperature} if greedy else {}
        )
    # The agent's output limit suits its answers, and would cut an edit or a judgement short.
    return own[role] or config.model.model_copy(update={"max_tokens": None, "temperature": None})


def settings_for(config: Config, role: str) -> ModelConfig:
    chosen = _given(config, role)
    defaults: dict[str, float] = {"max_tokens": _MAX_TOKENS[role][chosen.embedded]}
    if role == "proposer" and chosen.embedded:  # greedy, it would repeat a rejected edit
        defaults["temperature"] = _PROPOSER_TEMPERATURE
    if _played_outside(config, role) and not chosen.embedded:
        defaults["max_tokens"] = _OUTSIDE_MAX_TOKENS
        chosen = chosen.model_copy(update={"client": "litellm"})  # its requests need translating
        if "timeout" not in chosen.model_fields_set:
            chosen = chosen.model_copy(update={"timeout": _OUTSIDE_TIMEOUT})
    return chosen.model_copy(
        update={name: value for name, value in defaults.items() if getattr(chosen, name) is None}
    )


def model_named(config: Config, name: str) -> ModelConfig:
    """The settings given for this name, or else those of the agent's model that can carry over."""
    own = config.model
    given = (own, *config.models, config.probe_model, config.proposer_model, config.judge_model)
    if known := next((one for one in given if one and one.name == name), None):
        return known
    kept = {"max_tokens", "temperature"}
    if own.api_base and own.name.rpartition("/")[0] == name.rpartition("/")[0]:
        kept |= {"api_base", "api_key_env", "price", "tool_calls", "timeout", "retries"}
        kept |= {"client", "adaptive", "prompt_cache"}
    return ModelConfig(name=name, **own.model_dump(include=kept, exclude_unset=True))


def build_models(config: Config, roles: Iterable[str], root: Path) -> dict[str, Model]:
    """Clients with known prices. Nothing is downloaded, loaded or called yet."""
    engines: dict[str, Engine] = {}
    throttles: dict[tuple[str | None, ...], Throttle] = {}  # roles may share a rate limit
    models: dict[str, Model] = {}
    for role in roles:
        settings = settings_for(config, role)
        assert settings.max_tokens
        if settings.embedded:
            name = settings.name.removeprefix("local/")
            engine = engines.setdefault(
                name, Engine(str(root / name) if (root / name).is_dir() else name)
            )
            models[role] = EmbeddedModel(settings, settings.max_tokens, engine)
        else:
            limit = settings.max_tokens
            if _played_outside(config, role) and not _given(config, role).max_tokens:
                limit = min(limit, output_limit_of(settings) or limit)
            account = route_of(settings), settings.api_base, settings.api_key_env
            models[role] = HostedModel(settings, limit, throttles.setdefault(account, Throttle()))
    if config.embedding_model:
        models["embedding"] = EmbeddingModel(config.embedding_model)
    return models
