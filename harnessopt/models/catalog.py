"""What LiteLLM knows of a model: its provider, prices and abilities."""

import logging
import os
import re
import warnings
from functools import cache
from typing import Any

from harnessopt.core.config import ModelConfig, Price
from harnessopt.core.errors import InputError

# OpenAI's own names, whose parameters LiteLLM adapts, and its way to choose a protocol.
_OPENAIS = re.compile(
    r"gpt-(?!oss)|codex|davinci|babbage|computer-use|(^|/)(o\d|ft:|responses/|chat_completions/)",
    re.IGNORECASE,
)


@cache
def litellm() -> Any:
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
    """The name with its provider. An unknown name beside a URL speaks OpenAI's protocol."""
    provider, slash, _ = config.name.partition("/")
    if slash and (provider == "openai" or provider in litellm().provider_list):
        return config.name
    if config.api_base:
        return f"openai/{config.name}"
    try:
        return f"{litellm().get_llm_provider(config.name)[1]}/{config.name}"
    except Exception:
        raise InputError(
            f"no provider is known for the model '{config.name}'. "
            f"Name one, as in openai/{config.name}, or set api_base."
        ) from None


def is_foreign(route: str) -> bool:
    """Whether it is another's model behind OpenAI's protocol, of which LiteLLM knows nothing."""
    return route.startswith("openai/") and not _OPENAIS.search(route)


def listed_name(route: str) -> str:
    """`openai/responses/NAME` is LiteLLM's way to choose a protocol for `openai/NAME`."""
    return route.replace("/responses/", "/", 1)


def listing(route: str, api_base: str | None = None) -> dict[str, Any]:
    """Empty if it is not listed. Of an Ollama model, LiteLLM asks the server at `api_base`."""
    try:
        info = litellm().get_model_info(listed_name(route), api_base=api_base)
    except Exception:
        return {}
    given = {key: value for key, value in info.items() if value is not None}
    return {**litellm().model_cost.get(info["key"], {}), **given}  # `info` leaves some keys out


def base_route(config: ModelConfig, route: str) -> str:
    """The route under which LiteLLM lists the model that this one runs."""
    if not config.base_model:
        return route
    at_provider = f"{route.partition('/')[0]}/{config.base_model}"
    return at_provider if listing(at_provider) else route_of(ModelConfig(name=config.base_model))


def listed_price(listed: dict[str, Any], route: str) -> Price:
    """The usual rates in LiteLLM's list, where a zero means unknown."""
    rate_in, rate_out = (listed.get(f"{side}_cost_per_token") for side in ("input", "output"))
    if not rate_in or not rate_out:
        raise InputError(
            f"no price is known for {route}, so a cap could not be kept. In harness.yaml, give "
            f"USD per million tokens (0 if it is free), under `models` if a flag names it: "
            f"model: {{name: {route}, price: {{input: 1.0, output: 2.0}}}}"
        )
    return Price(input=rate_in * 1e6, output=rate_out * 1e6)
