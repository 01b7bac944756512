"""The messages between a `train` command, which measures, and the process with the weights."""

import json
import math
import socket
import time
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel

from harnessopt.core.nouns import Message
from harnessopt.features.train.settings import GrpoConfig, SftConfig

_FOREVER = 1e9  # seconds: a socket takes no endless time-out


@dataclass(frozen=True)
class PolicyTurn:
    """One reply of the policy."""

    messages: list[Message]
    text: str
    truncated: bool = False


@dataclass(frozen=True)
class Sample:
    """One member of a GRPO group: an answer or a whole episode, and its reward."""

    turns: list[PolicyTurn]
    reward: float | None  # None leaves it out of its group's mean


class Policy(Protocol):
    def __call__(
        self, prompts: list[list[Message]], limit: int, frozen: bool = False
    ) -> list[PolicyTurn]:
        """Sample a reply to each prompt. The `frozen` policy is an earlier snapshot, and greedy."""


class GroupSource(Protocol):
    def group(self, step: int, size: int, policy: Policy) -> tuple[str, list[Sample]]:
        """Measure `size` answers to one prompt, and name their role. Raises `CapReached`."""


class ChannelMessage(BaseModel):
    """The base of what either process sends."""


# From the command to the training process.


class Order(ChannelMessage):
    """What to train. It is the first message."""

    folder: str  # for the checkpoints, and in the end the weights
    base: str  # the folder of the weights to start from
    rank: int
    seed: int
    settings: SftConfig | GrpoConfig
    rows: list[dict[str, Any]] = []  # for SFT, in TRL's format


class Generate(ChannelMessage):
    prompts: list[list[Message]]
    limit: int  # tokens
    frozen: bool
    seconds: float


class GroupPlayed(ChannelMessage):
    samples: list[Sample] | None  # None if the cap leaves no room for a group


class StepAnswer(ChannelMessage):
    stop: bool


# From the training process to the command.


class StepReport(ChannelMessage):
    """One with a `loss` waits for a `StepAnswer`. The first has the `device` instead."""

    step: int
    of: int
    device: str | None = None
    processes: int | None = None
    loss: float | None = None
    advantages: list[float] | None = None


class GroupWanted(ChannelMessage):
    """Its answer is any number of `Generate`, and then a `GroupPlayed`."""

    step: int
    size: int


class Generated(ChannelMessage):
    replies: list[tuple[str, bool]]  # each text, and whether it was cut off


class FitDone(ChannelMessage):
    steps: int
    changed: bool  # whether the weights did


M = TypeVar("M", bound=ChannelMessage)


class Channel:
    """Lines of JSON on a socket. Past the monotonic `deadline` it raises `TimeoutError`."""

    def __init__(self, connection: socket.socket, deadline: float = math.inf) -> None:
        self._deadline = deadline
        self._connection, self._lines = connection, connection.makefile("rb")

    def send(self, message: ChannelMessage) -> None:
        line = json.dumps([type(message).__name__, message.model_dump()])
        self._connection.sendall(line.encode() + b"\n")

    def receive(self, *kinds: type[M]) -> M:
        """Wait for the next message, which must be of one of these kinds."""
        left = self._deadline - time.monotonic()
        self._connection.settimeout(max(left, 0.001) if left < _FOREVER else None)
        if not (line := self._lines.readline()).endswith(b"\n"):
            raise ConnectionError("the other process has ended")
        name, fields = json.loads(line)
        return {kind.__name__: kind for kind in kinds}[name].model_validate(fields)

    def close(self) -> None:
        self._lines.close()
        self._connection.close()
