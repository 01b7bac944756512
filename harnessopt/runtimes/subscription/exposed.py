"""`expose_login`: OpenCode calls its provider itself, and is stopped before it could pass the cap.

Its turns are seen only once they have begun, so the cap always has room for two more.
"""

import math
import re
from urllib.parse import urlsplit

from harnessopt.core.errors import AgentFailed, CapReached, InputError, Paused, Unscored
from harnessopt.core.hosts import Host
from harnessopt.core.text import one_line
from harnessopt.models.meter import Meter
from harnessopt.runtimes.clis.base import AgentReport
from harnessopt.runtimes.clis.opencode import HOSTS, named
from harnessopt.runtimes.subscription import Subscription
from harnessopt.runtimes.subscription.signed_in import USAGE_LIMIT, limit_reached, login_refused

# Tokens. OpenCode allows a reply 32,000, and cuts a tool's output to 50 KB.
_REPLY, _GROWTH = 32_000, 50_000
_RATE_LIMIT = re.compile(r"(?i)rate.limit|too many requests|\b429\b")
_SIGNED_OUT = re.compile(
    r"(?i)\b40[13]\b|authenticat|unauthori|/login|(sign|log) in|token.*expired"
)
_TOO_LONG = re.compile(r"(?i)too long|context.(window|length|limit)")


def hosts_for(subscription: Subscription) -> list[str]:
    """The hosts that the sandbox lets an exposed login reach."""
    if not subscription.api_base:
        return HOSTS.get(named(subscription.settings)[0], [])
    try:
        Host.parse(host := urlsplit(subscription.api_base).netloc.rpartition("@")[2])
    except ValueError as error:
        raise InputError(f"model.api_base cannot be reached from the sandbox: {error}") from None
    return [host]


def pause_at_limit(subscription: Subscription, problem: str) -> None:
    """Raise `Paused` if the problem is the plan's usage limit."""
    if USAGE_LIMIT.search(problem) and not _TOO_LONG.search(problem):
        raise Paused(limit_reached(subscription.cli, one_line(problem, 400)))


def error_for(subscription: Subscription, problem: str) -> Exception:
    """The exception for the provider's error that ended a rollout."""
    cli, said = subscription.cli, one_line(problem, 400)
    if _RATE_LIMIT.search(problem):
        return Paused(f"{cli.title} is being rate-limited; resume in a few minutes ({said})")
    if _SIGNED_OUT.search(problem):
        return Paused(login_refused(cli, said))
    return AgentFailed(said) if _TOO_LONG.search(problem) else Unscored(f"{cli.title}: {said}")


class Allowance:
    """The dollars that are reserved for one run of the agent. Each turn counts as a call."""

    def __init__(
        self, subscription: Subscription, meter: Meter, role: str, prompt: int, steps: int
    ) -> None:
        """`prompt` is the most tokens that its first request can hold."""
        self._subscription, self._meter, self._role = subscription, meter, role
        self._prompt, self._counted, self._dollars = prompt, 1, math.inf
        budget, least = meter.budget, self._two_turns(prompt)

        def fit(room: float) -> float:
            self._dollars = max(min(room, least * steps), least)
            return self._dollars

        asked = False, role, subscription.name
        if budget.limit.cost < math.inf:
            self._reservation = budget.reserve(fit(math.inf), *asked, fit)
        else:
            self._reservation = budget.reserve(0, *asked)
        meter.calls += 1

    def check(self, report: AgentReport, steps: int) -> None:
        """Count new turns. Raises `CapReached` unless this turn and one more are paid for."""
        budget = self._meter.budget
        while self._counted < min(report.turns, steps):
            turn = budget.reserve(0, False, self._role, self._subscription.name)
            budget.settle(turn, 0, estimated=True)
            self._counted += 1
            self._meter.calls += 1
        if report.turns > report.finished:
            worst = self._used(report) + self._two_turns(report.context or self._prompt)
            if worst > self._dollars:
                raise CapReached("cost")

    def settle(self, report: AgentReport, *, cut_off: bool) -> None:
        """Charge what was used. A turn that was `cut_off` reports nothing, so counts in full."""
        unseen = self._subscription.cost((report.context or self._prompt) + _GROWTH, _REPLY)
        cost = self._used(report) + unseen * (cut_off and report.turns > report.finished)
        self._meter.cost += self._meter.budget.settle(self._reservation, cost, estimated=True)

    def _used(self, report: AgentReport) -> float:
        return self._subscription.cost(round(report.tokens_in), round(report.tokens_out))

    def _two_turns(self, context: int) -> float:
        first = context + _GROWTH
        return self._subscription.cost(2 * first + _REPLY + _GROWTH, 2 * _REPLY)
