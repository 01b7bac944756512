"""Time that several threads may share, counted once."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """The time during which any of several threads was inside `running`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside, self._since, self._total = 0, 0.0, 0.0

    @property
    def seconds(self) -> float:
        with self._lock:
            return self._total + (time.monotonic() - self._since) * bool(self._inside)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._lock:
            self._since = self._since if self._inside else time.monotonic()
            self._inside += 1
        try:
            yield
        finally:
            with self._lock:
                self._inside -= 1
                self._total += (time.monotonic() - self._since) * (not self._inside)
