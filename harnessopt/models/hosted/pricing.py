"""What a hosted model's tokens cost, those read from or written to its cache included."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from harnessopt.models.hosted.catalog import listed_name, listed_price, litellm
from harnessopt.models.hosted.provider import Provider

# Anthropic's multiples of the input rate for writing to its cache, by the entry's life.
_BRIEF_CACHE, _LONG_CACHE = 1.25, 2.0
# The listed rates of the standard service tier, which is the only one that we ask for.
_RATE = re.compile(
    r"(?P<kind>input_cost_per_token|cache_creation_input_token_cost|"
    r"output_cost_per(_reasoning)?_token)(?P<long>_above_\d+hr)?(_above_(?P<past>\d+)k_tokens)?"
)
_CACHE_RATES = (
    "cache_read_input_token_cost",
    "cache_creation_input_token_cost",
    "cache_creation_input_token_cost_above_1hr",
)
_DOLLARS_A_TICK = 1e-10  # xAI's unit


class Pricing:
    """One model's rates: the user's `price`, or else those in LiteLLM's list."""

    def __init__(self, provider: Provider) -> None:
        self._provider, is_claude = provider, provider.is_claude
        own = self._own = provider.config.price
        listed = {} if own else provider.listed
        usual = self._usual = own or listed_price(listed, provider.known_as)
        self.paid = any(usual.model_dump().values())
        self._read = usual.input if usual.cached_input is None else usual.cached_input
        self._write = usual.input * (_BRIEF_CACHE if is_claude else 1)
        self._write = self._write if usual.cache_write is None else usual.cache_write
        self._long_write = max(self._write, usual.input * (_LONG_CACHE if is_claude else 0))
        self._rates = list(_rates(listed))
        self._flat_up_to = -1.0  # input tokens, up to which the rates above are the listed ones
        if provider.known_as.startswith("anthropic/") and _has_cache_rates(listed):
            self._read, self._write, self._long_write = (listed[key] * 1e6 for key in _CACHE_RATES)
            tiers = (1000 * int(name["past"]) for name, _ in self._rates if name["past"])
            self._flat_up_to = min(tiers, default=math.inf)
        self._uplift, self._fee = _uplift(provider, listed), _fee(provider, listed)
        self.rewards_caching = is_claude or self._read < usual.input
        self.rewards_caching |= bool(listed.get("cache_read_input_token_cost"))

    def usual(self, tokens_in: int, tokens_out: int) -> float:
        return (tokens_in * self._usual.input + tokens_out * self._usual.output) / 1e6

    def worst(self, tokens_in: int, tokens_out: int, *, marked: bool, long_lived: bool) -> float:
        """The dollars at the dearest rates that such a request can incur.

        It may be `marked` for caching, and ask for a `long_lived` entry.
        """
        writes = marked or not self._provider.is_claude  # others write unasked
        rates_in, rates_out = [self._usual.input, self._read], [self._usual.output]
        rates_in += [self._write] * writes + [self._usual.input * _LONG_CACHE] * long_lived
        for name, rate in self._rates:
            if tokens_in <= 1000 * int(name["past"] or 0) or (name["long"] and not long_lived):
                continue
            if name["kind"].startswith("output"):
                rates_out.append(rate)
            elif name["kind"].startswith("input") or writes:
                rates_in.append(rate)
        tokens = (tokens_in * max(rates_in) + tokens_out * max(rates_out)) / 1e6
        return tokens * self._uplift + self._fee

    def real(self, usage: dict[str, Any]) -> float:
        """The dollars that a call with this usage cost."""
        flat = usage["prompt_tokens"] <= self._flat_up_to and "service_tier" not in usage
        listed = 0 if flat or self._own else self._as_listed(usage)
        cost = (listed or self._as_given(usage)) * self._uplift + self._fee
        return max(cost, self._as_billed(usage))

    def _as_listed(self, usage: dict[str, Any]) -> float:
        """The cost by LiteLLM, which knows the rates for long contexts and an account's tier."""
        counts = {key: value for key, value in usage.items() if "tokens" in key}
        with contextlib.suppress(Exception):
            costs = litellm().cost_per_token(
                model=listed_name(self._provider.known_as),
                prompt_tokens=usage["prompt_tokens"],
                completion_tokens=usage["completion_tokens"],
                usage_object=litellm().Usage(**counts),
                service_tier=usage.get("service_tier"),
            )
            return float(sum(costs))
        return 0

    def _as_given(self, usage: dict[str, Any]) -> float:
        """The cost at the model's flat rates."""
        tokens_in, details = usage["prompt_tokens"], usage["prompt_tokens_details"]
        read, written = details["cached_tokens"], details["cache_creation_tokens"]
        lifetimes = details.get("cache_creation_token_details") or {}
        long = min(lifetimes.get("ephemeral_1h_input_tokens") or 0, written)
        cached = read * self._read + (written - long) * self._write + long * self._long_write
        fresh = max(tokens_in - read - written, 0)
        return self.usual(fresh, usage["completion_tokens"]) + float(cached) / 1e6

    def _as_billed(self, usage: dict[str, Any]) -> float:
        """What the provider says that it charged. Only some are known to say it in dollars."""
        provider, cost = self._provider, usage.get("cost")
        if isinstance(ticks := usage.get("cost_in_usd_ticks"), int):
            cost = ticks * _DOLLARS_A_TICK
        elif (
            provider.name not in ("openrouter", "perplexity")
            and "openrouter" not in provider.base()
        ):
            return 0
        cost = cost.get("total_cost") if isinstance(cost, dict) else cost
        return float(cost) if isinstance(cost, int | float) and 0 < cost < 1e6 else 0


def _has_cache_rates(listed: dict[str, Any]) -> bool:
    """Whether all of them are listed, with no change of price announced."""
    return all(map(listed.get, _CACHE_RATES)) and not listed.get("scheduled_pricing")


def _rates(listed: dict[str, Any]) -> Iterator[tuple[re.Match[str], float]]:
    """Each listed rate in dollars per million tokens, with those of an announced price rise."""
    for prices in (listed, *(listed.get("scheduled_pricing") or ())):
        for key, rate in prices.items():
            if (name := _RATE.fullmatch(key)) and rate:
                yield name, rate * 1e6


def _uplift(provider: Provider, listed: dict[str, Any]) -> float:
    """The factor by which a regional endpoint costs more."""
    if provider.name == "vertex_ai":
        location = provider.config.params.get("vertex_location") or os.getenv("VERTEXAI_LOCATION")
        key = "" if location == "global" else "regional_endpoint_uplift_multiplier"
    else:
        region = (urlsplit(provider.base()).hostname or "").removesuffix(".api.openai.com")
        key = f"regional_processing_uplift_multiplier_{region}"
        key = "fedramp_uplift_multiplier" if region == "gov" else key
    return float(listed.get(key) or 1)


def _fee(provider: Provider, listed: dict[str, Any]) -> float:
    """The dollars that each call adds, as with a model that always searches the web."""
    searches = provider.name == "perplexity" or "-search-" in provider.known_as
    by_size = listed.get("search_context_cost_per_query") if searches else None
    return float(listed.get("input_cost_per_request") or max((by_size or {}).values(), default=0))
