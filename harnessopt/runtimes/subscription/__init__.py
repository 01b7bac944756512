"""A coding agent on the user's own login, which the gateway holds and adds to each call."""

import re
import threading
import time
from functools import cached_property

from harnessopt.core.config import ModelConfig, Price
from harnessopt.core.errors import InputError, Paused
from harnessopt.core.nouns import as_text
from harnessopt.models.base import CallFailed, Model, Reply, Request
from harnessopt.models.hosted.catalog import listing
from harnessopt.models.hosted.model import HostedModel
from harnessopt.runtimes.clis.base import Cli, Login, RunProgram
from harnessopt.runtimes.gateway.model_quirks import ANY_PROTOCOL
from harnessopt.runtimes.gateway.protocols.exchange import Exchange
from harnessopt.runtimes.subscription.signed_in import (
    FIRST_LIMIT,
    Backend,
    SignedIn,
    as_the_agent_sent,
)

TYPICAL_PRICE = Price(input=3, output=15)
_EXPIRY_MARGIN = 60


class Subscription:
    """Serves whichever model the agent names. In plans and estimates it stands for a model."""

    paid, retries, calls_functions, speaks = False, 0, True, ANY_PROTOCOL

    def __init__(self, cli: Cli, model: ModelConfig | None, ask: RunProgram, exposed: bool) -> None:
        self.cli, self.settings, self._ask, self.exposed = cli, model, ask, exposed
        self.name = model.name if model else f"{cli.title}'s own choice"
        self.is_claude = "claude" in self.name
        self._models: dict[tuple[str, ...], SignedIn] = {}
        self._lock = threading.Lock()

    def prepare(self) -> None:
        self.login()
        if not self.exposed:
            _ = self._url, self._typical  # now, and not on an agent's clock

    def login(self) -> Login:
        """The user's login, read again for each call since their own sessions renew it."""
        cli, login = self.cli, self.cli.login(self.settings)
        if not login:
            raise InputError(f"auth: subscription needs a {cli.title} login; {cli.sign_in}")
        if login.expires and login.expires < time.time() + _EXPIRY_MARGIN:
            raise Paused(f"your {cli.title} login has expired. To renew it, {cli.sign_in}.")
        return login

    @property
    def api_base(self) -> str:
        """The user's address for the backend, without /v1. Empty for the maker's own."""
        return re.sub(r"(/v1)?/?$", "", (self.settings and self.settings.api_base) or "")

    def serve(self, exchange: Exchange, request: Request) -> tuple[Model, Request]:
        assert request.relay
        login, name, protocol = self.login(), exchange.model, request.relay.protocol
        with self._lock:
            if (key := (login.token, name, protocol)) not in self._models:
                backend = Backend(self._priced(name), self.cli, login, self._url)
                self._models[key] = SignedIn(backend, name, protocol)
            return self._models[key], as_the_agent_sent(exchange, request)

    def cost(self, tokens_in: int, tokens_out: int) -> float:
        return self._typical.cost(tokens_in, tokens_out)

    def worst_cost(self, request: Request) -> float:
        return self.cost(len(as_text(request.messages)), FIRST_LIMIT)

    def complete(self, request: Request, seconds_left: float) -> Reply:
        raise CallFailed(f"a subscription serves only {self.cli.title} itself", fatal=True)

    def close(self) -> None:
        for model in list(self._models.values()):
            model.close()

    @cached_property
    def _url(self) -> str:
        if self.api_base:
            return f"{self.api_base}/v1"
        return self.cli.backend(self.settings, self.login(), self._ask).rstrip("/")

    @cached_property
    def _typical(self) -> HostedModel:
        return HostedModel(self._priced(self.name.rpartition("/")[2]), FIRST_LIMIT)

    def _priced(self, name: str) -> ModelConfig:
        """Settings for this model, at the user's price, or its list price, or a typical one."""
        own = self.settings or ModelConfig(name=name)
        routes = [f"{'anthropic' if 'claude' in name else 'openai'}/{name}"]
        routes += [own.name] * own.name.endswith(f"/{name}")
        listed = next((one for one in routes if listing(one).get("output_cost_per_token")), None)
        price = own.price or (None if listed else TYPICAL_PRICE)
        return own.model_copy(update={"name": listed or routes[0], "price": price})
