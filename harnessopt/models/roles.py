"""Which model plays the agent, the proposer and the judge."""

from collections.abc import Iterable
from pathlib import Path

from harnessopt.core.config import Config, ModelConfig
from harnessopt.models.base import Model
from harnessopt.models.embedded import EmbeddedModel, Engine
from harnessopt.models.hosted import HostedModel

# Output limits where the settings give none: (hosted, embedded).
_MAX_TOKENS = {"agent": (2048, 256), "proposer": (4096, 320), "judge": (1024, 128)}
_PROPOSER_TEMPERATURE = 0.7


def settings_for(config: Config, role: str) -> ModelConfig:
    own = {"agent": config.model, "proposer": config.proposer_model, "judge": config.judge_model}
    # The agent's output limit suits its answers, and would cut an edit or a judgement short.
    chosen = own[role] or config.model.model_copy(update={"max_tokens": None, "temperature": None})
    defaults: dict[str, float] = {"max_tokens": _MAX_TOKENS[role][chosen.embedded]}
    if role == "proposer" and chosen.embedded:  # greedy, it would repeat a rejected edit
        defaults["temperature"] = _PROPOSER_TEMPERATURE
    return chosen.model_copy(
        update={name: value for name, value in defaults.items() if getattr(chosen, name) is None}
    )


def build_models(config: Config, roles: Iterable[str], root: Path) -> dict[str, Model]:
    """Clients with known prices. Nothing is downloaded, loaded or called yet."""
    engines: dict[str, Engine] = {}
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
            models[role] = HostedModel(settings, settings.max_tokens)
    return models
