"""Helping a provider's prompt cache: where a prefix ends, and who pays to write it."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from harnessopt.core.nouns import Message, as_text, digest
from harnessopt.models.base import Request
from harnessopt.models.throttle import POLL_SECONDS

_LEAST_CHARACTERS = 2048  # providers cache nothing under some 512 to 4,096 tokens
_LIFE_SECONDS = 300.0  # of an entry that is not read
_WRITE_SECONDS = 5.0  # an entry can be read once the reply has begun


def breakpoints(request: Request) -> set[int]:
    """The places of the messages that end a prefix which a later call will send again."""
    ends = {request.shared, len(request.messages) * request.continues} - {0}
    return {end - 1 for end in ends if _long(request, end)}


def marked(messages: Sequence[Message], places: set[int]) -> list[Message]:
    """The messages, with a cache mark on those at these places.

    Claude caches only up to a mark. From each, it looks back for an earlier call's entry.
    """
    return [_marked(one) if place in places else one for place, one in enumerate(messages)]


def _marked(message: Message) -> Message:
    content, mark = message.get("content"), {"cache_control": {"type": "ephemeral"}}
    if not isinstance(content, str) or not content.strip():  # a mark on no text is refused
        return message
    if message["role"] == "tool":
        return message | mark
    return message | {"content": [{"type": "text", "text": content, **mark}]}


def _long(request: Request, end: int) -> bool:
    parts = [*request.tools, *(one.get("content") or one for one in request.messages[:end])]
    return sum(len(as_text(part)) for part in parts) >= _LEAST_CHARACTERS


class CacheWarmer:
    """Lets the first call with a shared prefix go alone, or else all in flight would miss."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[threading.Event, float]] = {}
        self._lock = threading.Lock()

    @contextmanager
    def turn(self, request: Request, check: Callable[[], object]) -> Iterator[None]:
        if not (request.shared and _long(request, request.shared)):
            yield
            return
        written, first = self._entry(digest(request.tools, request.messages[: request.shared]))
        deadline = time.monotonic() + _WRITE_SECONDS
        while not first and time.monotonic() < deadline and not written.wait(POLL_SECONDS):
            check()
        try:
            yield
        finally:
            written.set()

    def _entry(self, prefix: str) -> tuple[threading.Event, bool]:
        with self._lock:
            now = time.monotonic()
            written, used = self._seen.get(prefix, (None, now))
            if first := not written or now - used > _LIFE_SECONDS:
                self._seen = {k: v for k, v in self._seen.items() if now - v[1] <= _LIFE_SECONDS}
            written = written if written and not first else threading.Event()
            self._seen[prefix] = written, now
            return written, first
