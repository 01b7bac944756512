"""What a hosted model's tokens cost, those read from or written to its cache included."""

import contextlib
from typing import Any

from harnessopt.core.config import Price
from harnessopt.models.listing import listed_name, listed_prices, listing, litellm

# Anthropic's multiples of the input rate for writing to its cache, by the entry's life.
_BRIEF_CACHE, _LONG_CACHE = 1.25, 2.0


class Pricing:
    def __init__(self, own: Price | None, route: str, is_claude: bool) -> None:
        self._own, self._route, self._is_claude = own, route, is_claude
        self._usual, self._dearest = (own, own) if own else listed_prices(route)
        usual = self._usual
        self.paid = any(self._dearest.model_dump().values())
        self._read = usual.input if usual.cached_input is None else usual.cached_input
        self._write = usual.input * (_BRIEF_CACHE if is_claude else 1)
        self._write = self._write if usual.cache_write is None else usual.cache_write
        self._long_write = max(self._write, usual.input * (_LONG_CACHE if is_claude else 0))
        self.rewards_caching = is_claude or self._read < usual.input
        self.rewards_caching |= not own and bool(listing(route).get("cache_read_input_token_cost"))

    def usual(self, tokens_in: int, tokens_out: int) -> float:
        return (tokens_in * self._usual.input + tokens_out * self._usual.output) / 1e6

    def worst(self, tokens_in: int, tokens_out: int, *, our_marks: bool, any_marks: bool) -> float:
        """Our marks are for the brief cache. An agent's own may be for the long one."""
        rates = [self._dearest.input, self._read]
        if our_marks or not self._is_claude:  # others write unasked
            rates += [self._write]
        if any_marks and self._own:
            rates += [self._long_write, self._own.input * _LONG_CACHE]
        return (tokens_in * max(rates) + tokens_out * self._dearest.output) / 1e6

    def real(self, usage: dict[str, Any]) -> float:
        tokens_in, tokens_out = usage["prompt_tokens"], usage["completion_tokens"]
        if not self._own:  # listed prices have cache and long-context rates
            with contextlib.suppress(Exception):
                costs = litellm().cost_per_token(
                    model=listed_name(self._route),
                    prompt_tokens=tokens_in,
                    completion_tokens=tokens_out,
                    usage_object=litellm().Usage(**usage),
                )
                if cost := float(sum(costs)):
                    return cost
        details = usage["prompt_tokens_details"]
        read, written = details["cached_tokens"], details["cache_creation_tokens"]
        lifetimes = details.get("cache_creation_token_details") or {}
        long = min(lifetimes.get("ephemeral_1h_input_tokens") or 0, written)
        cached = read * self._read + (written - long) * self._write + long * self._long_write
        return self.usual(max(tokens_in - read - written, 0), tokens_out) + float(cached) / 1e6
