"""The gateway of one rollout: its address, its token, and the paths that it serves."""

import json
import re
import secrets
from collections.abc import Callable
from concurrent.futures import wait
from typing import Self, TypeVar

from harnessopt.core.errors import AgentFailed, Unscored
from harnessopt.models.base import Reply
from harnessopt.models.meter import Meter
from harnessopt.runtimes.gateway.calls import Calls, OutOfSteps, Plan
from harnessopt.runtimes.gateway.chat import Chat
from harnessopt.runtimes.gateway.embeddings import Embeddings
from harnessopt.runtimes.gateway.exchange import Exchange, Json, Refusal
from harnessopt.runtimes.gateway.messages import Messages
from harnessopt.runtimes.gateway.responses import Responses, Stored
from harnessopt.runtimes.gateway.transcript import excuse_in
from harnessopt.runtimes.gateway.wire import Connection, Listener

__all__ = ["Gateway", "OutOfSteps"]

T = TypeVar("T")
PING_SECONDS = 15.0  # until the first ping, an error can still be given its own status
_POSTED = ("/chat/completions", "/responses", "/messages", "/messages/count_tokens", "/embeddings")


class Gateway:
    def __init__(
        self,
        meter: Meter,
        role: str = "agent",
        trace: list[Json] | None = None,
        max_steps: int | None = None,
        plan: Plan | None = None,
    ) -> None:
        self.token = f"sk-harnessopt-{secrets.token_hex(24)}"
        self._trace = [] if trace is None else trace
        self._calls = Calls(meter, role, self._trace, max_steps, plan)
        self._stored: Stored = {}

    def __enter__(self) -> Self:
        self._listener = Listener(self._serve)
        self.port = self._listener.port
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    def __exit__(self, kind: object = None, error: object = None, traceback: object = None) -> None:
        try:
            self._calls.close()
        finally:
            self._listener.close()
        if isinstance(error, AgentFailed) and not isinstance(self._calls.stopped, OutOfSteps):
            self.raise_if_stopped()  # it may have failed waiting for a provider that was down
            if excuse := excuse_in(self._trace):
                raise Unscored(excuse)

    @property
    def env(self) -> dict[str, str]:
        """What the usual clients read. The addresses hold the token, for those with no key."""
        base = f"{self.url}/{self.token}"
        return {
            **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{base}/v1"),
            **dict.fromkeys(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"), base),
            **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), self.token),
        }

    @property
    def last_text(self) -> str:
        return self._calls.last_text

    def raise_if_stopped(self) -> None:
        """Raises what ended the agent's calls: a cap, an outage, an interrupt or `OutOfSteps`."""
        if self._calls.stopped:
            raise self._calls.stopped

    def _serve(self, http: Connection) -> None:
        whole = http.path.partition("?")[0].rstrip("/")
        in_path, _, rest = whole[1:].partition("/") if whole.startswith("/sk-") else ("", "", whole)
        path = re.sub(r"^(/*v1(?=/|$))*/*", "/", rest)
        anthropic = path.startswith("/messages") or "anthropic-version" in http.headers
        try:
            if http.command == "HEAD" or path in ("/", "/api/hello"):  # clients probe without a key
                return http.send_json({})
            self._authenticate(http, in_path)
            if http.command == "GET" and re.match(r"/models(/|$)", path):
                return http.send_json(self._models(listed=path == "/models"))
            if http.command != "POST" or path not in _POSTED:
                served = f"the gateway serves POST {', '.join(_POSTED)} and GET /models"
                raise Refusal(f"{served}, and not {path[:60]}", 405 if path in _POSTED else 404)
            self._post(http, path)
        except Refusal as refusal:
            ours = refusal.status != 401 or self._is_token(in_path)  # and not a stranger's
            if ours and http.command == "POST":  # clients probe with GET
                self._calls.note(refusal)
            http.send_json((Messages if anthropic else Exchange).error(refusal), refusal.status)
        except OSError:
            raise  # the agent hung up
        except Exception as error:  # our own fault, which must not be scored as the agent's
            self._calls.stop(error)
            raise

    def _authenticate(self, http: Connection, in_path: str) -> None:
        bearer = http.headers.get("Authorization", "").partition(" ")[2]
        keys = [
            key for given in (bearer, http.headers.get("x-api-key", "")) if (key := given.strip())
        ]
        if not any(map(self._is_token, keys or [in_path])):
            how = "use the one in OPENAI_API_KEY or ANTHROPIC_API_KEY"
            raise Refusal(f"the key is not this rollout's; {how}", 401, "invalid_api_key")

    def _is_token(self, key: str) -> bool:
        return secrets.compare_digest(key.encode(), self.token.encode())

    def _models(self, *, listed: bool) -> Json:
        """In both vendors' shapes at once."""
        name = self._calls.model.name
        model = {"id": name, "object": "model", "created": 0, "owned_by": "harnessopt"}
        model |= {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
        page = {"object": "list", "has_more": False, "first_id": name, "last_id": name}
        return {**page, "data": [model]} if listed else model

    def _post(self, http: Connection, path: str) -> None:
        exchange = self._read(http, path)
        if path.endswith("/count_tokens"):  # an estimate, as the model may not be Anthropic's
            size = len(json.dumps([exchange.request.messages, exchange.request.tools]))
            http.send_json({"input_tokens": size // 4})
        else:
            self._answer(http, exchange)

    def _read(self, http: Connection, path: str) -> Exchange:
        body = http.read_json()
        exchange: Exchange
        try:
            if path.startswith("/messages"):
                exchange = Messages(body, ",".join(http.headers.get_all("anthropic-beta", [])))
            elif path == "/responses":
                exchange = Responses(body, self._stored)
            else:
                exchange = Embeddings(body) if path == "/embeddings" else Chat(body)
        except KeyError as error:
            raise Refusal(f"`{error.args[0]}` is missing") from None
        except TypeError as error:
            raise Refusal(f"the request is malformed ({error})") from None
        if not exchange.request.messages:
            raise Refusal("the request has no messages")
        exchange.model = exchange.model or self._calls.model.name
        exchange.headers = {name.lower(): value for name, value in http.headers.items()}
        return exchange

    def _answer(self, http: Connection, exchange: Exchange) -> None:
        call, begun = self._calls.begin(exchange, http.hung_up), False
        while not wait([call.reply], PING_SECONDS if exchange.stream else None).done:
            http.send_events(exchange.pings())
            begun = True
        self._calls.deliver(call, http.hung_up)
        result = call.reply.result
        if not exchange.stream:
            return http.send_json(self._written(exchange, result(), lambda answer: answer))
        try:
            http.send_events(self._written(exchange, result(), lambda a: [*exchange.events(a)]))
        except Refusal as refusal:
            if not begun and not exchange.fails_in_stream(refusal):
                raise
            self._calls.note(refusal)
            http.send_events(exchange.failure(refusal))

    def _written(self, exchange: Exchange, reply: Reply, form: Callable[[Json], T]) -> T:
        """A relayed answer may be malformed in a part that only the agent would have read."""
        try:
            return form(exchange.answer(reply))
        except (LookupError, TypeError, AttributeError) as error:
            self._calls.stop(Unscored(f"{self._calls.model.name}: a malformed answer ({error!r})"))
            raise Refusal("the provider's answer is malformed", exchange.stop_status) from None
