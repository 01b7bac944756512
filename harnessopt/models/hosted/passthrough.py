"""Sending a request in its own protocol, so that caching, thinking and custom tools survive."""

import os
from collections.abc import Mapping
from typing import Any

from harnessopt.models.base import Relay
from harnessopt.models.hosted.catalog import listed_name, listing
from harnessopt.models.hosted.provider import ANTHROPIC, OPENAI, Provider

LEAST_THINKING = 1024  # Anthropic refuses a smaller budget
LEAST_OUTPUT = {"responses": 16}  # and OpenAI a smaller limit
_SAMPLING = ("temperature", "top_p")
# A response also repeats its instructions and tools, which would fill the journal.
_ANSWER = ("output", "status", "incomplete_details", "model", "usage")


def protocol_of(provider: Provider) -> str:
    """The richest protocol that the model is known to speak."""
    if provider.name == "anthropic":
        return "messages"
    own = provider.name == "openai" and provider.base() in ("", OPENAI)
    return "responses" if own or provider.route.startswith("openai/responses/") else "chat"


def body_for(provider: Provider, relay: Relay, max_tokens: int) -> dict[str, Any]:
    """The agent's request, with our model, limit and settings."""
    body = {key: value for key, value in relay.body.items() if key not in _SAMPLING}
    body["model"] = listed_name(provider.route).partition("/")[2]
    given = settings_of(provider, relay)
    settings = provider.adapted(given) if given else {}  # the agent may have meant another model
    body |= {key: settings[key] for key in _SAMPLING if key in settings}
    if relay.protocol == "messages":
        return _for_anthropic(provider, body, settings, max_tokens)
    if effort := provider.config.reasoning_effort:
        body["reasoning"] = {**body.get("reasoning", {}), "effort": effort}
    if (listed := listing(provider.route)) and not listed.get("supports_reasoning"):
        body = {key: value for key, value in body.items() if key not in ("reasoning", "include")}
    return body | {"max_output_tokens": max_tokens, "store": False}


def answer_in(given: dict[str, Any], protocol: str) -> dict[str, Any]:
    """The part of a provider's answer that is kept."""
    return {k: given[k] for k in _ANSWER if k in given} if protocol == "responses" else given


def _for_anthropic(
    provider: Provider, body: dict[str, Any], ours: dict[str, Any], max_tokens: int
) -> dict[str, Any]:
    output = dict(body.pop("output_config", {}))
    if provider.config.reasoning_effort:
        body.pop("thinking", None)
        output.pop("effort", None)
    if output := output | ours.pop("output_config", {}):
        body["output_config"] = output
    if "thinking" in ours:
        forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
        body["thinking"] = {} if forced else ours["thinking"]  # the two cannot be combined
    return within_limit(body, max_tokens)


def within_limit(given: Mapping[str, Any], max_tokens: int) -> dict[str, Any]:
    """A Messages request with this output limit, which its thinking budget must stay under."""
    body = dict(given)
    thinking = body.pop("thinking", {})
    if (thinking.get("budget_tokens") or 0) >= max_tokens:
        budget = max_tokens * 3 // 4
        thinking = {**thinking, "budget_tokens": budget} if budget >= LEAST_THINKING else {}
    if thinking.get("type", "disabled") != "disabled":
        body.pop("temperature", None)
    elif edits := body.pop("context_management", {}).get("edits"):
        kept = [edit for edit in edits if not edit["type"].startswith("clear_thinking")]
        body |= {"context_management": {"edits": kept}} if kept else {}
    return body | ({"thinking": thinking} if thinking else {}) | {"max_tokens": max_tokens}


def settings_of(provider: Provider, relay: Relay) -> dict[str, Any]:
    """The agent's sampling and effort, with ours in their place where harness.yaml gives them."""
    tunable = {*_SAMPLING, "reasoning_effort"}
    given = {key: value for key, value in relay.options.items() if key in tunable}
    return given | provider.config.model_dump(include=tunable, exclude_none=True)


def address_of(provider: Provider, protocol: str) -> tuple[str, dict[str, str]]:
    """The URL of Messages or Responses, and the headers that sign in there."""
    key = provider.key() or os.environ.get(f"{provider.name.upper()}_API_KEY")
    if protocol == "responses":
        return f"{provider.base() or OPENAI}/responses", {"authorization": f"Bearer {key}"}
    base = (provider.base() or ANTHROPIC).removesuffix("/messages").removesuffix("/v1")
    token = os.environ.get("ANTHROPIC_AUTH_TOKEN")
    signed = {"x-api-key": key} if key else {"authorization": f"Bearer {token}"}
    return f"{base}/v1/messages", {**signed, "anthropic-version": "2023-06-01"}
