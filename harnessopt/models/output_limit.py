"""The output limit of a model whose settings give none. It grows until the reply is whole."""

import math
import re

from harnessopt.models.base import CallFailed, Reply, Request

_GROWTH = 4
_LEAST_GROWTH = 1.25  # that is worth paying for the whole reply again
_LEAST, _LEAST_IF_REFUSED = 1024, 256
_TO_ANSWER = 4096
_MOST_REMEMBERED = 16_384  # or one long reply would make every later reservation huge
_ABOUT_THE_LIMIT = re.compile(r"max_?(new|completion|output|)_?tokens|in the completion", re.I)


class OutputLimit:
    """One model's default output limit, shared by its calls. `Attempts` follows one call."""

    def __init__(
        self,
        first: int,
        last: int,
        *,
        own: int | None = None,
        loops_from: int = 0,
        least: int = 0,
        learns: bool = True,
    ) -> None:
        """`own` is the model's limit, and `last` is ours. From `loops_from` tokens on, a reply
        that repeats itself is taken as it is. If it `learns`, `first` follows the replies."""
        self.learns = learns
        self.own, self.last, self.loops_from = own or math.inf, last, loops_from
        self.first = int(min(first, self.own))
        self.least = min(max(least, _LEAST), self.first)  # when the cap has no room for `first`

    def needed(self, tokens: int) -> None:
        """Start later calls high enough for such a reply, so that they are not paid for twice."""
        enough = int(min(2 * tokens, _MOST_REMEMBERED, self.last, self.own))
        self.first, self.least = max(self.first, enough), max(self.least, enough // 2)


class Attempts:
    """The limits that one call tries: larger after a cut, and smaller if the provider refuses."""

    def __init__(self, limit: OutputLimit, request: Request) -> None:
        self._limit = limit
        self._theirs = request.output_limit(10**9)  # an outside agent may set its own
        thinking = request.relay.body.get("thinking") if request.relay else None
        budget = (thinking or {}).get("budget_tokens")  # which a lower limit would cut unseen
        self._to_think = int(min(budget + _TO_ANSWER, limit.own)) if budget else 0
        self._wanted = 0  # until an attempt fails, it follows what other calls have needed
        self._refused, self._refused_anyway = math.inf, False
        self.cut = 0  # the largest limit that was too small

    @property
    def wanted(self) -> int:
        """The limit for the next attempt, if the cap has room."""
        return min(self._wanted or max(self._limit.first, self._to_think), self._theirs)

    @property
    def least(self) -> int:
        """The smallest limit that is worth trying."""
        return min(max(self._limit.least, int(self.cut * _LEAST_GROWTH)), self.wanted)

    def is_our_cut(self, reply: Reply, sent: int) -> bool:
        """Whether our limit cut the reply off, and not the model's own or an endless loop."""
        limit = self._limit
        if not reply.truncated or sent >= min(limit.own, self._theirs):
            return False
        if 0 < (reply.output_tokens or 0) < sent / 2:  # by the server, or by the context's end
            return False
        return not (sent >= limit.loops_from and _repeats(reply.text))

    def grow(self, sent: int) -> bool:
        """Choose a larger limit after a cut. False if there is none to try."""
        self.cut, limit = sent, self._limit
        most = min(limit.own, limit.last, (sent + self._refused) / 2)
        self._wanted = int(min(max(sent * _GROWTH, limit.first), most))
        return self._wanted > sent and self._refused > sent * _LEAST_GROWTH

    def shrink(self, failure: CallFailed, sent: int) -> bool:
        """Choose a smaller limit after a refusal. False if the limit was not the cause."""
        if not (failure.rejected and (self.cut or _ABOUT_THE_LIMIT.search(str(failure)))):
            return False
        smaller = (self.cut + sent) // 2
        if smaller < max(self.cut * _LEAST_GROWTH, _LEAST_IF_REFUSED):
            return False
        self._wanted, self._refused = smaller, sent
        self._refused_anyway = not failure.retry  # whatever the prompt's length
        return True

    def ended(self, reply: Reply, sent: int) -> None:
        """Let the model's later calls start from what this one learned."""
        limit = self._limit
        if self.cut and not reply.truncated and limit.learns:
            limit.needed(reply.output_tokens or self.cut)
        if self._refused_anyway:
            limit.first, limit.least = min(limit.first, sent), min(limit.least, sent)


def _repeats(text: str) -> bool:
    """Whether the second half is one passage three times or more, but for any numbering."""
    tail = re.sub(r"\d", "", text[len(text) // 2 :]) if re.search(r"[^\W\d]", text) else text
    return len(tail) >= 60 and tail.find(tail[: len(tail) * 2 // 3], 1) > 0
