"""What we need to know of a coding agent's command line."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from harnessopt.core.config import ModelConfig
from harnessopt.core.errors import InputError
from harnessopt.core.files import MEGABYTE, read_text
from harnessopt.core.nouns import as_text
from harnessopt.core.text import clip

_OBSERVATION_CHARACTERS = 8000
CACHED_SHARE = 0.1  # of the usual price, for input that the provider has cached


@dataclass(frozen=True, repr=False)
class Login:
    """A copy of the user's login that cannot be renewed: renewing would revoke the original."""

    secrets: Sequence[str]
    hosts: Sequence[str]
    files: Mapping[str, str] = field(default_factory=dict)  # by path in the state folder
    env: Mapping[str, str] = field(default_factory=dict)
    expires: float | None = None  # seconds since the epoch


@dataclass(frozen=True)
class Start:
    """One start of a coding agent."""

    folder: Path  # where it works
    state: Path  # its own settings and caches
    model: ModelConfig | None  # None leaves the choice to it
    url: str | None  # without /v1; None for its maker's own
    token: str | None  # the gateway's; None under a subscription
    steps: int
    plain: bool  # whether to ignore the folder's instructions, skills, hooks and servers

    @property
    def model_name(self) -> str | None:
        """Without its provider. Agents choose prompts and context sizes by it."""
        return self.model.name.rsplit("/", 1)[-1] if self.model else None


@dataclass(frozen=True)
class Launch:
    args: Sequence[str]
    env: Mapping[str, str]
    files: Mapping[str, str] = field(default_factory=dict)  # by path in the state folder


@dataclass
class Account:
    """What a coding agent says that it has done so far."""

    trace: list[dict[str, Any]] = field(default_factory=list)
    answer: str = ""
    problem: str = ""  # from the provider, since the last reply
    crash: str = ""  # its own error, where its log would bury that
    out_of_steps: bool = False
    turns: int = 0  # calls of the model that it has made, or is now bound to make
    tokens_in: float = 0  # cached ones count for less
    tokens_out: float = 0
    cost: float | None = None  # its own estimate
    begun: dict[str, Any] = field(default_factory=dict)  # replies and tool calls, by their ids
    _replies: int = 0

    def reply(self, text: str = "") -> dict[str, Any]:
        tokens = {"input_tokens": None, "output_tokens": None}
        self.trace.append({"kind": "reply", "text": text, "truncated": False, **tokens})
        self._replies += 1
        self.turns, self.problem = max(self.turns, self._replies), ""
        return self.trace[-1]

    def tool(self, name: str, arguments: object, observation: object, **flags: bool) -> None:
        seen = clip(as_text(observation), _OBSERVATION_CHARACTERS)
        event = {"kind": "tool", "name": str(name), "arguments": arguments, "observation": seen}
        self.trace.append(event | {flag: True for flag, raised in flags.items() if raised})
        self.turns = max(self.turns, self._replies + 1)


class Cli(Protocol):
    title: str
    program: str
    package: str  # on npm
    sign_in: str  # how to log in, or to renew a login
    prompt_bytes: int  # of its own instructions and tools, in every request

    def launch(self, start: Start) -> Launch:
        """It reads the task on stdin, and prints what it does as JSON lines."""

    def login(self, model: ModelConfig | None) -> Login | None:
        """Read from where the agent keeps it, which is never written to."""

    def follow(self, record: dict[str, Any], account: Account) -> None:
        """Take in one line of its output. A line of its log comes as `{"log": line}`."""


def read_login(path: Path) -> dict[str, Any]:
    """Empty where there is none. An error never quotes the file."""
    if not path.is_file():
        return {}
    try:
        found = json.loads(read_text(path, MEGABYTE))
    except (ValueError, RecursionError) as error:
        line = getattr(error, "lineno", 1)
        raise InputError(f"{path}:{line}: not valid JSON; log in again") from None
    return found if isinstance(found, dict) else {}


def section(settings: Mapping[str, Any], name: str) -> dict[str, Any]:
    return found if isinstance(found := settings.get(name), dict) else {}


def moment(value: object, per_second: int = 1) -> float | None:
    return value / per_second if isinstance(value, int | float) and value > 0 else None
