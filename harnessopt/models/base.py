"""What a model client is."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from harnessopt.core.nouns import Message


@dataclass(frozen=True)
class Request:
    messages: list[Message]
    shared: int = 0  # how many leading messages are the same for every task
    tools: Sequence[dict[str, Any]] = ()  # in OpenAI's chat format


@dataclass(frozen=True)
class Reply:
    text: str
    truncated: bool
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None  # None when the provider gave no usage
    # Each has an id, a name, and its arguments as the JSON text that the model wrote.
    tool_calls: list[dict[str, str]] = field(default_factory=list)


class CallFailed(Exception):
    """One attempt failed. Without `billed`, the provider certainly did no work."""

    def __init__(
        self,
        message: str,
        *,
        retry: bool = False,
        billed: bool = False,
        fatal: bool = False,
        wait: float = 0,
    ) -> None:
        super().__init__(message)
        self.retry, self.billed, self.fatal, self.wait = retry, billed, fatal, wait


class Model(Protocol):
    name: str
    paid: bool
    retries: int

    def prepare(self) -> None:
        """Fail now if no call could work, and load what the first call needs."""

    def cost(self, tokens_in: int, tokens_out: int) -> float:
        """Dollars at the usual rates."""

    def worst_cost(self, request: Request) -> float:
        """An upper bound in dollars."""

    def complete(self, request: Request, seconds_left: float) -> Reply:
        """Make one attempt. Called from many threads at once."""

    def close(self) -> None:
        """Stop work in progress and free what the model holds."""


class Caller(Protocol):
    def ask(self, role: str, request: Request) -> Reply:
        """A reply from the model that plays this role."""
