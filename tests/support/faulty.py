"""The scripted server, misbehaving as providers do. It simulates faults, and shows no real gain."""

import contextlib
import json
import random
import time
from collections import Counter
from dataclasses import dataclass, field, replace

from tests.support.scripted import PRICE, Handler, Server, in_protocol

OVERFLOW = "This model's maximum context length is 8192 tokens. Please reduce the length."
_ANSWERS = ("choices", "content", "output")


@dataclass(frozen=True)
class Wire:
    """What is sent back."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)
    share: float = 1  # of the body that is sent before the connection is dropped
    stall: str = ""  # until the client gives up: "silent", or "drip" for a space at a time

    @property
    def data(self):
        return self.body if isinstance(self.body, bytes) else json.dumps(self.body).encode()


def _error(status, message="Something went wrong.", **headers):
    return lambda wire: Wire({"error": {"message": message}}, status, headers)


def _saying(text, tokens, cut=False):
    """The answer's text replaced, in any protocol."""

    def fault(wire):
        body = dict(wire.body)
        name = "completion_tokens" if "choices" in body else "output_tokens"
        body["usage"] = {**body["usage"], name: tokens}
        body["usage"].pop("total_tokens", None)
        if "choices" in body:
            message, reason = {"role": "assistant", "content": text}, "length" if cut else "stop"
            body["choices"] = [{"index": 0, "message": message, "finish_reason": reason}]
        elif "content" in body:
            body["content"] = [{"type": "text", "text": text}] * bool(text)
            body["stop_reason"] = "max_tokens" if cut else "end_turn"
        else:
            said = {"type": "message", "content": [{"type": "output_text", "text": text}]}
            body |= {"output": [said] * bool(text), "status": "incomplete" if cut else "completed"}
        return Wire(body)

    return fault


def _without(*keys):
    return lambda wire: Wire({key: value for key, value in wire.body.items() if key not in keys})


# The provider does no work on these, and bills nothing.
REFUSALS = {
    "rate limit": _error(429, "Rate limit reached.", **{"Retry-After": "0.01"}),
    "500": _error(500),
    "502 page": lambda wire: Wire(b"<h1>Bad Gateway</h1>", 502, {"Content-Type": "text/html"}),
    "503": _error(503),
    "529": _error(529, "Overloaded"),
    "overflow": _error(400, OVERFLOW),  # as from one of a router's smaller servers
}
# It does the work and bills it, and the client cannot know how much.
LOSSES = {
    "hang": lambda wire: replace(wire, stall="silent"),
    "drip": lambda wire: replace(wire, stall="drip"),
    "dropped": lambda wire: replace(wire, share=0),
    "cut stream": lambda wire: replace(wire, share=0.5),
    "cut JSON": lambda wire: Wire(wire.data[: len(wire.data) // 2]),
    "no body": lambda wire: Wire(b""),
    "null body": lambda wire: Wire(None),
    "login page": lambda wire: Wire(b"<h1>Sign in</h1>", 200, {"Content-Type": "text/html"}),
    "no answer": _without(*_ANSWERS),
    "error as 200": _error(200),
    "504": _error(504),
    "524": _error(524),
}
# Well formed, with usage, and not what the model said.
SPOILED = {
    "empty": _saying("", 0),
    "blank": _saying("\n", 1),
    "truncated": _saying("A", 1, cut=True),
}
FAILURES = REFUSALS | LOSSES | SPOILED
FAULTS = FAILURES | {"no usage": _without("usage"), "revoked": _error(401, "Incorrect API key.")}


class AtRandom:
    """Fails a share of attempts. The seed decides which, whatever order they come in."""

    def __init__(self, share, seed, faults=tuple(FAILURES)):
        self.share, self.seed, self.faults, self.attempts = share, seed, faults, Counter()

    def __call__(self, request):
        asked = json.dumps([request["model"], request["messages"]])
        self.attempts[asked] += 1
        chance = random.Random(f"{self.seed} {self.attempts[asked]} {asked}")
        return chance.choice(self.faults) if chance.random() < self.share else None


class FaultyServer(Server):
    """`fault` is given each request, and names one of `FAULTS` or none."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass, self.fault, self.faults = FaultyHandler, lambda _: None, []

    def wire(self, request):
        with self.lock:
            self.faults.append(name := self.fault(request))
        if name in REFUSALS or name == "revoked":
            return FAULTS[name](None)
        response, body = self.answer(request)
        if request["path"].endswith(("/messages", "/responses")) and "choices" in body:
            body = in_protocol(request["path"], body)
        wire = Wire(body | response.body, response.status)
        if name in SPOILED:  # the output that it lost is not billed
            with self.lock:
                self.spent -= request.get("max_tokens", 0) * PRICE["output"] / 1e6
        return FAULTS[name](wire) if name else wire


class FaultyHandler(Handler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        wire = self.server.wire(request | {"path": self.path})
        with contextlib.suppress(OSError):
            if wire.stall == "silent":
                self.rfile.read(1)
            elif wire.share:
                self._send(wire)

    def _send(self, wire):
        self.send_response(wire.status)
        length = {} if wire.stall else {"Content-Length": str(len(wire.data))}
        for name, value in {"Content-Type": "application/json", **length, **wire.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        while wire.stall and self.server.fileno() >= 0:
            self.wfile.write(b" ")
            time.sleep(0.02)
        self.wfile.write(wire.data[: int(len(wire.data) * wire.share)])
