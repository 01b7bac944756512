"""What LiteLLM knows of a model: its provider, prices and abilities."""

import json
import logging
import os
import re
import warnings
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harnessopt.core.config import ModelConfig, Price
from harnessopt.core.errors import InputError

# OpenAI's own names, whose parameters LiteLLM adapts, and its way to choose a protocol.
_OPENAIS = re.compile(
    r"gpt-(?!oss)|codex|davinci|babbage|computer-use|(^|/)(o\d|ft:|responses/|chat_completions/)",
    re.IGNORECASE,
)
_LIST_FILE = "model_prices_and_context_window_backup.json"


@cache
def litellm() -> Any:
    """The module. It takes seconds to import, so callers do without it where they can."""
    # Otherwise it fetches two lists from GitHub, and loads any .env file that it finds.
    os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
    warnings.filterwarnings("ignore", category=UserWarning, module="pydantic")  # about its types
    import litellm

    litellm.suppress_debug_info = True
    logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)
    return litellm


def route_of(config: ModelConfig) -> str:
    """The model's name with its provider. An unknown name beside a URL counts as `openai/`."""
    provider, slash, _ = config.name.partition("/")
    if slash and (provider in ("openai", "anthropic") or provider in litellm().provider_list):
        return config.name
    if config.api_base:
        return f"openai/{config.name}"
    if config.name in _anthropics_models():
        return f"anthropic/{config.name}"
    try:
        return f"{litellm().get_llm_provider(config.name)[1]}/{config.name}"
    except Exception:
        raise InputError(
            f"no provider is known for the model '{config.name}'. "
            f"Name one, as in openai/{config.name}, or set api_base."
        ) from None


def is_foreign(route: str) -> bool:
    """Whether the model only speaks OpenAI's protocol, so that LiteLLM knows nothing of it."""
    return route.startswith("openai/") and not _OPENAIS.search(route)


def listed_name(route: str) -> str:
    """The name in LiteLLM's list. `openai/responses/NAME` only chooses a protocol."""
    return route.replace("/responses/", "/", 1)


def listing(route: str, api_base: str | None = None) -> dict[str, Any]:
    """The model's entry in LiteLLM's list, or else empty.

    Of an Ollama model, LiteLLM asks the server at `api_base`.
    """
    provider, _, name = route.partition("/")
    if provider == "anthropic" and name in _anthropics_models():
        return _anthropics_models()[name]
    try:
        info = litellm().get_model_info(listed_name(route), api_base=api_base)
    except Exception:
        return {}
    given = {key: value for key, value in info.items() if value is not None}
    return {**litellm().model_cost.get(info["key"], {}), **given}  # `info` leaves some keys out


@cache
def _anthropics_models() -> dict[str, dict[str, Any]]:
    """Their entries by name, read from LiteLLM's file without importing it.

    Empty if the user has LiteLLM fetch a newer list, or if the file is not found.
    """
    spec = find_spec("litellm")
    local = os.environ.get("LITELLM_LOCAL_MODEL_COST_MAP", "true").lower() == "true"
    file = Path(spec.origin).with_name(_LIST_FILE) if spec and spec.origin else None
    entries = json.loads(file.read_bytes()) if local and file and file.is_file() else {}
    return {
        k: entry for k, entry in entries.items() if entry.get("litellm_provider") == "anthropic"
    }


def adapted_settings(route: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Chat settings as this model's provider names them, less those that it would refuse."""
    return dict(json.loads(_adapted(listed_name(route), json.dumps(settings))))


@lru_cache(256)
def _adapted(route: str, settings: str) -> str:
    """In JSON, so that settings can be a key and no caller can change what is cached."""
    provider, _, model = route.partition("/")
    adapt = litellm().utils.get_optional_params
    taken = adapt(model, custom_llm_provider=provider, drop_params=True, **json.loads(settings))
    return json.dumps(taken)


def base_route(config: ModelConfig, route: str) -> str:
    """The route under which LiteLLM lists the model that this one runs."""
    if not config.base_model:
        return route
    at_provider = f"{route.partition('/')[0]}/{config.base_model}"
    return at_provider if listing(at_provider) else route_of(ModelConfig(name=config.base_model))


def listed_price(listed: dict[str, Any], route: str) -> Price:
    """The usual rates in this entry of LiteLLM's list. A zero there means unknown."""
    rate_in, rate_out = (listed.get(f"{side}_cost_per_token") for side in ("input", "output"))
    if not rate_in or not rate_out:
        raise InputError(
            f"no price is known for {route}, so a cap could not be kept. In harness.yaml, give "
            f"USD per million tokens (0 if it is free), under `models` if a flag names it: "
            f"model: {{name: {route}, price: {{input: 1.0, output: 2.0}}}}"
        )
    return Price(input=rate_in * 1e6, output=rate_out * 1e6)
