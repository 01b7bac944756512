"""Lines of JSON between the process that measures and the one that holds the weights."""

import json
import math
import socket
import time
from dataclasses import dataclass
from typing import Any, Protocol

from harnessopt.core.nouns import Message

_FOREVER = 1e9  # seconds: a socket takes no endless time-out


@dataclass(frozen=True)
class Turn:
    """One reply of the policy."""

    messages: list[Message]
    text: str
    truncated: bool = False


@dataclass(frozen=True)
class Sibling:
    turns: list[Turn]
    reward: float | None  # None leaves it out of its group's mean


class Policy(Protocol):
    def __call__(
        self, prompts: list[list[Message]], limit: int, frozen: bool = False
    ) -> list[Turn]:
        """Samples. The `frozen` policy is a snapshot from some steps ago, and is greedy."""


class Coach(Protocol):
    def group(self, step: int, size: int, policy: Policy) -> tuple[str, list[Sibling]]:
        """A role, and so many answers to one of its prompts, measured. Raises `CapReached`."""


class Link:
    """Past the `deadline`, on the monotonic clock, it raises `TimeoutError`."""

    def __init__(self, connection: socket.socket, deadline: float = math.inf) -> None:
        self._deadline = deadline
        self._connection, self._lines = connection, connection.makefile("rb")

    def send(self, **message: Any) -> None:
        self._connection.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> dict[str, Any]:
        left = self._deadline - time.monotonic()
        self._connection.settimeout(max(left, 0.001) if left < _FOREVER else None)
        if not (line := self._lines.readline()).endswith(b"\n"):
            raise ConnectionError("the other process has ended")
        return dict(json.loads(line))

    def close(self) -> None:
        self._lines.close()
        self._connection.close()
