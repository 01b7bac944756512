"""Any model that LiteLLM serves, or any OpenAI-compatible URL."""

import contextlib
import json
import re
from dataclasses import replace
from typing import Any

from harnessopt.core.config import ModelConfig, Price
from harnessopt.models import verbatim
from harnessopt.models.answers import read_answer, usage_of
from harnessopt.models.base import CallFailed, Reply, Request
from harnessopt.models.listing import calls_functions, listed_name, listed_prices, litellm
from harnessopt.models.provider import Provider

# Tokens that a chat template may add beyond the text's own bytes.
_TEMPLATE_TOKENS = 128
_TOOL_TOKENS = 1024  # providers add instructions of their own on how to call tools
_IMAGE_TOKENS = 50_000  # providers scale images down; gpt-4o-mini counts the most for one
# Anthropic's multiples of the input rate for writing to its cache, by the entry's life.
_BRIEF_CACHE, _LONG_CACHE = 1.25, 2.0
_REASONING = re.compile(r"\A\s*<(think|thinking)>.*?(</\1>|\Z)", re.DOTALL)


class HostedModel:
    def __init__(self, config: ModelConfig, max_tokens: int) -> None:
        self.name, self.retries = config.name, config.retries
        self._config, self._max_tokens = config, max_tokens
        self.provider = Provider(config)
        route = self.provider.route
        self._price, self._dearest = (config.price,) * 2 if config.price else listed_prices(route)
        self.paid = bool(self._dearest.input or self._dearest.output)
        self._overrun = 1.0
        self.calls_functions = calls_functions(config, route)
        self.speaks = verbatim.protocol_of(self.provider) if self.calls_functions else "chat"
        self.is_claude = self.provider.name == "anthropic" or "claude" in route

    def prepare(self) -> None:
        self.provider.check_key()

    def cost(self, tokens_in: int, tokens_out: int) -> float:
        return _cost(self._price, tokens_in, tokens_out)

    def worst_cost(self, request: Request) -> float:
        # A token is at least one byte. JSON's punctuation pays for each message's framing.
        relay, options = request.relay, request.relay.options if request.relay else {}
        sent: list[Any] = [*request.messages, *request.tools, *filter(None, [options])]
        size = _TEMPLATE_TOKENS + _TOOL_TOKENS * bool(request.tools or "response_format" in options)
        if relay and self._protocol(request) != "chat":
            sent, size = [relay.body], size + relay.unseen_tokens
        text = json.dumps(sent, ensure_ascii=False).encode("utf-8", "replace")
        size += len(text) + sum(_IMAGE_TOKENS - length for length in _images(request))
        dearer = _LONG_CACHE if self._config.price and b'"cache_control":' in text else 1
        return self._overrun * _cost(self._dearest, size * dearer, self._limit(request))

    def complete(self, request: Request, seconds_left: float) -> Reply:
        protocol, limit = self._protocol(request), self._limit(request)
        if request.relay and protocol != "chat":
            sent = verbatim.body_for(self.provider, request.relay, limit)
            body = verbatim.send(self.provider, request.relay, sent, seconds_left)
        else:
            body = self._chat(request, limit, seconds_left)
        try:
            reply = read_answer(protocol, self.provider.without_key(body))
        except (LookupError, TypeError, AttributeError, ValueError):
            raise CallFailed("the answer is malformed", retry=True, billed=True) from None
        cost = self._real_cost(usage_of(protocol, body)) if reply.input_tokens else None
        if cost and cost > (worst := self.worst_cost(request)) > 0:
            self._overrun *= cost / worst  # the provider bills past our bound, so raise the bound
        if request.relay:
            return replace(reply, cost=cost)
        return replace(reply, cost=cost, text=_REASONING.sub("", reply.text).strip(), body={})

    def close(self) -> None:
        """A request in flight cannot be recalled; it settles or stays reserved."""

    def _protocol(self, request: Request) -> str:
        return self.speaks if request.relay and request.relay.protocol == self.speaks else "chat"

    def _limit(self, request: Request) -> int:
        least = verbatim.LEAST_OUTPUT.get(self.speaks, 1) if request.relay else 1
        return max(request.output_limit(self._max_tokens), least)

    def _chat(self, request: Request, limit: int, seconds_left: float) -> Any:
        ours = {
            "temperature": self._config.temperature,
            "reasoning_effort": self._config.reasoning_effort,
            "tools": list(request.tools) or None,
            "messages": [dict(message) for message in request.messages],
            "max_tokens": limit,
        }
        arguments = dict(request.relay.options if request.relay else {})
        arguments |= {name: value for name, value in ours.items() if value is not None}
        try:
            response = litellm().completion(**arguments, **self.provider.arguments(seconds_left))
            return response.model_dump(include={"choices", "usage"}, exclude_none=True)
        except Exception as error:  # LiteLLM lets errors of many libraries through
            raise self.provider.failure(error) from None

    def _real_cost(self, usage: dict[str, Any]) -> float:
        tokens_in, tokens_out = usage["prompt_tokens"], usage["completion_tokens"]
        if not self._config.price:  # listed prices have cache and long-context rates
            with contextlib.suppress(Exception):
                costs = litellm().cost_per_token(
                    model=listed_name(self.provider.route),
                    prompt_tokens=tokens_in,
                    completion_tokens=tokens_out,
                    usage_object=litellm().Usage(**usage),
                )
                if cost := float(sum(costs)):
                    return cost
        details = usage.get("prompt_tokens_details") or {}
        lifetimes = details.get("cache_creation_token_details") or {}
        long = lifetimes.get("ephemeral_1h_input_tokens") or 0
        brief = details.get("cache_creation_tokens", 0) - long
        surcharge = brief * (_BRIEF_CACHE - 1) + long * (_LONG_CACHE - 1)
        return _cost(self._price, tokens_in + surcharge * self.is_claude, tokens_out)


def _cost(price: Price, tokens_in: float, tokens_out: int) -> float:
    return (tokens_in * price.input + tokens_out * price.output) / 1e6


def _images(request: Request) -> list[int]:
    """The length of each relayed image's data, which is not billed as text."""
    contents = (message.get("content") for message in request.messages if request.relay)
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return [len(p["image_url"]["url"].partition(",")[2]) for p in parts if "image_url" in p]
