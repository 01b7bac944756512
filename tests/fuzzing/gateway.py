"""What an agent sends to the gateway, and what a provider answers. Nothing leaves the process."""

import gzip
import io
import json
from functools import cache
from types import SimpleNamespace

from harnessopt.core.config import ModelConfig
from harnessopt.core.errors import Unscored
from harnessopt.models.base import CallFailed, Rejected
from harnessopt.models.hosted import HostedModel
from harnessopt.runtimes.gateway.server import Gateway
from harnessopt.runtimes.gateway.wire import Connection
from tests.runtimes.gateway.test_gateway_guards import RICH
from tests.support.gateways import BODIES, UPSTREAMS
from tests.support.scripted import PRICE, in_protocol, tool_call

MESSAGE = {"content": "hi", "reasoning_content": "hm", "tool_calls": [tool_call("c", "a", {})]}
USAGE = {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11}
CHAT = {"model": "m", "choices": [{"message": MESSAGE, "finish_reason": "stop"}], "usage": USAGE}
ANSWERS = {"chat": CHAT} | {p: in_protocol(f"/{p}", CHAT) for p in ("messages", "responses")}
MODELS = {name: {"name": route} for name, route in UPSTREAMS.items()}
MODELS["text"] = {"name": "openai/m", "tool_calls": "text"}


class Canned(HostedModel):
    """Both of its ways to a provider give `answers` instead."""

    def __init__(self, name):
        super().__init__(ModelConfig(**MODELS[name], price=PRICE), 64)
        self._transport = SimpleNamespace(post=lambda *_: self.answers[self.speaks])
        self._chat.send = lambda *_: self.answers["chat"]


class Uncapped:
    """In a budget's place. The gateway keeps its earlier bills by it."""


canned = cache(Canned)


def _request(path, body, *headers):
    headers = headers or [f"Content-Length: {len(body)}"]
    return (
        "\r\n".join([f"POST /v1/{path} HTTP/1.1", "x-api-key: k", *headers, "", ""]).encode() + body
    )


def seeds():
    for path, body in (RICH | {"embeddings": {"input": ["a", [1]]}}).items():
        for model in MODELS:
            yield f"request {path} {model}", json.dumps(body | {"stream": model != "text"}).encode()
    for path in BODIES:
        for model, answer in ANSWERS.items():
            if model == "chat" or model == path:
                yield f"answer {path} {model}", json.dumps(answer).encode()
    packed = gzip.compress(json.dumps(BODIES["messages"]).encode(), mtime=0)
    chunked = b"%x;a\r\n%s\r\n0\r\nA: b\r\n\r\n" % (len(packed), packed)
    coded = "Transfer-Encoding: chunked", "Content-Encoding: gzip", "anthropic-beta: a"
    yield "http - chat", _request("messages", chunked, *coded)
    yield "http - chat", b"GET /sk-a/v1/models?a HTTP/1.1\r\nAuthorization: Bearer k\r\n\r\n"


def check(kind, content, folder):
    side, path, name = (*kind.split(" "), "", "")[:3]
    if name not in MODELS or (side != "http" and path not in (*BODIES, "embeddings")):
        return
    (model := canned(name)).answers = ANSWERS
    if side == "answer":
        try:
            model.answers = {protocol: dict(json.loads(content)) for protocol in ANSWERS}
        except (ValueError, TypeError, RecursionError):
            return  # the transport reports it as a failed call
        content = json.dumps(RICH.get(path, {}) | {"stream": True}).encode()
    stopped = _serve(model, content if side == "http" else _request(path, content))
    if stopped and not (side == "answer" and isinstance(stopped, Unscored)):
        raise stopped


def _serve(model, sent):
    def call(called, role, request, wanted):
        if called is not model:
            raise Rejected(called.name, "no embedder is canned", 400)
        assert model.worst_cost(request) > 0
        try:
            return model.complete(request, 9)
        except CallFailed as failure:
            if failure.rejected:
                raise Rejected(model.name, str(failure), failure.rejected) from None
            raise Unscored(str(failure)) from None

    meter = SimpleNamespace(models={"agent": model}, call=call, budget=Uncapped())
    gateway = Gateway(meter, trace=(trace := []))
    gateway.token = "k"
    socket = SimpleNamespace(
        makefile=lambda *_: io.BytesIO(sent), sendall=len, setsockopt=lambda *_: None
    )
    socket.recv = lambda *_: b"P"  # the agent has not hung up
    Connection(socket, ("", 0), SimpleNamespace(serve=gateway._serve))
    json.dumps(trace)
    return gateway._calls.stopped
