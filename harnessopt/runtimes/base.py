"""What a runtime is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from harnessopt.core.nouns import Message
from harnessopt.harness.snapshot import Harness
from harnessopt.models.base import Caller


@dataclass(frozen=True)
class Outcome:
    output: str
    trace: list[dict[str, Any]]
    truncated: bool = False


# It is given the task's input and never its target.
Agent = Callable[[str | list[Message], Caller], Outcome]


class Runtime(Protocol):
    def reads(self, harness: Harness) -> list[str]:
        """The files that can change what the agent does."""

    def load(self, harness: Harness) -> Agent:
        """Raises `InputError` for a harness that cannot run."""
