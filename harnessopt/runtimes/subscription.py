"""A coding agent on the user's own login: no gateway, so turns are counted and dollars guessed."""

import contextlib
import re
import time
from functools import cached_property
from typing import NoReturn
from urllib.parse import urlsplit

from harnessopt.core.config import ModelConfig, Price
from harnessopt.core.errors import AgentFailed, InputError, Paused, Unscored
from harnessopt.core.hosts import Host
from harnessopt.core.nouns import as_text
from harnessopt.core.text import one_line
from harnessopt.models.base import CallFailed, Reply, Request
from harnessopt.models.hosted import HostedModel
from harnessopt.models.meter import Meter
from harnessopt.runtimes.clis.base import Account, Cli, Login

TYPICAL_PRICE = Price(input=3, output=15)
_LONG_REPLY_TOKENS = 8192
_EXPIRY_MARGIN = 60
_LIMIT = re.compile(r"(?i)usage.limit|hit your .{0,30}limit|limit.reached|quota|credit balance")
_RATE_LIMIT = re.compile(r"(?i)rate.limit|too many requests|\b429\b")
_SIGNED_OUT = re.compile(
    r"(?i)\b40[13]\b|authenticat|unauthori|/login|(sign|log) in|token.*expired"
)
_TOO_LONG = re.compile(r"(?i)too long|context.(window|length|limit)")


class Subscription:
    """It stands in for a model in plans and estimates, and cannot be called."""

    paid, retries, calls_functions = False, 0, True

    def __init__(self, cli: Cli, model: ModelConfig | None) -> None:
        self._cli, self.settings = cli, model
        self.name = model.name if model else f"{cli.title}'s own choice"

    def prepare(self) -> None:
        try:
            for host in self.hosts(self.login()):
                Host.parse(host)
        except ValueError as error:
            raise InputError(
                f"model.api_base cannot be reached from the sandbox: {error}"
            ) from None

    def login(self) -> Login:
        """Read again for each rollout, since the user's own sessions renew it."""
        cli, login = self._cli, self._cli.login(self.settings)
        if not login:
            raise InputError(f"auth: subscription needs a {cli.title} login; {cli.sign_in}")
        if login.expires and login.expires < time.time() + _EXPIRY_MARGIN:
            raise Paused(f"your {cli.title} login has expired. To renew it, {cli.sign_in}.")
        return login

    def hosts(self, login: Login) -> list[str]:
        if not (self.settings and self.settings.api_base):
            return list(login.hosts)
        return [urlsplit(self.settings.api_base).netloc.rpartition("@")[2]]

    @cached_property
    def _priced(self) -> HostedModel | None:
        with contextlib.suppress(InputError):
            return HostedModel(self.settings, _LONG_REPLY_TOKENS) if self.settings else None
        return None

    def cost(self, tokens_in: int, tokens_out: int) -> float:
        if self._priced:
            return self._priced.cost(tokens_in, tokens_out)
        return (tokens_in * TYPICAL_PRICE.input + tokens_out * TYPICAL_PRICE.output) / 1e6

    def worst_cost(self, request: Request) -> float:
        return self.cost(len(as_text(request.messages)), _LONG_REPLY_TOKENS)

    def complete(self, request: Request, seconds_left: float) -> Reply:
        raise CallFailed(f"a subscription serves only {self._cli.title} itself", fatal=True)

    def close(self) -> None:
        """It holds nothing."""

    def estimate(self, account: Account) -> float:
        if account.cost and not (self.settings and self.settings.price):
            return account.cost
        return self.cost(round(account.tokens_in), round(account.tokens_out))

    def pause_at_limit(self, problem: str) -> None:
        if _LIMIT.search(problem) and not _TOO_LONG.search(problem):
            raise Paused(
                f"{self._cli.title} has reached your plan's usage limit. Resume once it resets. "
                f"It said: {one_line(problem, 400)}"
            )

    def raise_for(self, problem: str) -> NoReturn:
        """For the provider's error that ended a rollout."""
        cli, said = self._cli, one_line(problem, 400)
        self.pause_at_limit(problem)
        if _RATE_LIMIT.search(problem):
            raise Paused(f"{cli.title} is being rate-limited; resume in a few minutes ({said})")
        if _SIGNED_OUT.search(problem):
            raise Paused(f"your {cli.title} login was refused ({said}). To mend it, {cli.sign_in}.")
        raise AgentFailed(said) if _TOO_LONG.search(problem) else Unscored(f"{cli.title}: {said}")


class Turns:
    """Charges each turn to the budget as a call, as soon as it is known to be coming."""

    def __init__(self, meter: Meter, role: str, model: str) -> None:
        self._meter, self._role, self._model = meter, role, model
        self._open: int | None = None
        self.count = 0
        meter.budget.estimated = True

    def count_up_to(self, turns: int) -> None:
        while self.count < turns:
            following = self._meter.budget.reserve(0, False, self._role, self._model)
            self.settle(0)
            self._open = following
            self.count += 1
            self._meter.calls += 1

    def settle(self, cost: float) -> None:
        if self._open is not None:
            self._meter.cost += self._meter.budget.settle(self._open, cost, {"estimated": True})
            self._open = None
