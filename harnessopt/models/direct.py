"""OpenAI's chat completions without LiteLLM, which is slow to import and dear on every call."""

import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from harnessopt.models.catalog import is_foreign, litellm
from harnessopt.models.provider import OPENAI, Provider
from harnessopt.models.transport import Transport

# Variables that change how LiteLLM, or OpenAI's client under it, sends a call.
_LITELLM_SETTINGS = (
    *("SSL_VERIFY", "SSL_CERTIFICATE", "SSL_SECURITY_LEVEL", "SSL_ECDH_CURVE"),
    *("OPENAI_ORGANIZATION", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_CUSTOM_HEADERS"),
    "USE_LITELLM_PROXY",
)


class Direct:
    def __init__(self, provider: Provider, transport: Transport) -> None:
        self._provider, self._transport = provider, transport
        self._model = provider.route.partition("/")[2]
        self._foreign = is_foreign(provider.route)
        self._usable = (
            provider.name == "openai"
            and provider.config.client == "auto"
            and not any(map(os.environ.get, _LITELLM_SETTINGS))
            and "?" not in provider.base()
        )
        self._with_tools = True
        if self._usable and not self._foreign:
            listed = provider.listed
            self._usable = (
                listed.get("mode") == "chat"
                and bool(listed.get("supports_system_messages"))
                and "responses/" not in self._model
            )
            self._with_tools = not listed.get("supports_reasoning")  # some need Responses for them

    def serves(self, with_tools: bool) -> bool:
        """Whether LiteLLM would send just the same."""
        return self._usable and (self._with_tools or not with_tools)

    def send(
        self, settings: Mapping[str, Any], rest: Mapping[str, Any], seconds: float
    ) -> dict[str, Any]:
        """`settings` are adapted to the model, and the `rest` is sent as it is."""
        taken = settings if self._foreign else _as_taken(self._model, **settings)
        messages = [
            {key: value for key, value in message.items() if value is not None}
            for message in rest["messages"]
        ]
        body = {"model": self._model, **taken, **rest, "messages": messages}
        body |= body.pop("extra_body", {})  # as OpenAI's client and LiteLLM take it
        url = f"{self._provider.base() or OPENAI}/chat/completions"
        key = self._provider.key() or os.environ.get("OPENAI_API_KEY")
        answer = self._transport.post(url, {"authorization": f"Bearer {key}"}, body, seconds)
        return {key: answer[key] for key in ("choices", "usage", "service_tier") if key in answer}


@lru_cache
def _as_taken(model: str, **settings: object) -> dict[str, Any]:
    """OpenAI's reasoning models rename the output limit, and refuse a temperature."""
    translate = litellm().utils.get_optional_params
    taken = translate(model, custom_llm_provider="openai", drop_params=True, **settings)
    return {key: taken[key] for key in (*settings, "max_completion_tokens") if key in taken}
