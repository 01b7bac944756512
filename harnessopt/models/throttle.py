"""How many calls one model is sent at once: fewer when it refuses, more as it answers."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harnessopt.models.base import CallFailed
from harnessopt.models.retries import Flakiness

LONGEST_PAUSE = 60.0
POLL_SECONDS = 0.2
# After n rounds of calls without a refusal, the window has grown by n² / (2 * this). So it stays
# near a limit that it has just met, and is soon wide again once that is lifted.
_CAUTION = 16
_OUTAGE = 3  # times in a row that a call failed, or that every call in flight was refused


class Throttle:
    """Limits the calls in flight to one model. There is no limit until the first refusal."""

    def __init__(self) -> None:
        self.answered = 0
        self.errors, self.doubts = Flakiness(), Flakiness()
        self._window = math.inf
        self._in_flight = self._since_refusal = self._shut_out = 0
        self._paused_until = 0.0
        self._queue: deque[threading.Event] = deque()
        self._lock = threading.Lock()

    @contextmanager
    def turn(self, check: Callable[[], object], backoff: float) -> Iterator[None]:
        """Wait for room, first come first served. `check` is polled, and may raise to leave."""
        self._enter(check)
        try:
            yield
        except BaseException as error:
            with self._leaving():
                if isinstance(error, CallFailed) and error.limited:
                    self._shrink(error.wait, backoff)
                elif isinstance(error, CallFailed) and error.retry and not error.doubtful:
                    self._shut_out += 1
            raise
        with self._leaving():
            self._grow()

    def _enter(self, check: Callable[[], object]) -> None:
        with self._lock:
            if not self._queue and not self._delay():
                self._in_flight += 1
                return
            self._queue.append(woken := threading.Event())
        try:
            while True:
                with self._lock:
                    woken.clear()
                    if not (delay := self._delay() if self._queue[0] is woken else POLL_SECONDS):
                        self._in_flight += 1
                        return
                woken.wait(delay)
                check()
        finally:
            with self._lock:
                self._queue.remove(woken)
                self._wake()

    def _delay(self) -> float:
        """Seconds until it is worth asking again; none if a call may go now."""
        if (pause := self._paused_until - time.monotonic()) > 0:
            return min(pause, POLL_SECONDS)
        # In an outage, calls that went one by one would take hours to use up their retries.
        room = self._in_flight + 1 <= self._window or self._shut_out >= _OUTAGE
        return 0 if room else POLL_SECONDS

    @contextmanager
    def _leaving(self) -> Iterator[None]:
        with self._lock:
            self._in_flight -= 1
            yield
            self._wake()

    def _wake(self) -> None:
        if self._queue:
            self._queue[0].set()

    def _shrink(self, asked_wait: float, backoff: float) -> None:
        """Narrow the window to the calls in flight.

        A refusal comes back fast, so those are about what the provider will take.
        """
        self._since_refusal = 0
        if self._shut_out < _OUTAGE:
            self._window = max(min(self._window - 1, self._in_flight), 1)
            if not self._in_flight:  # no reply will come to set the pace
                asked_wait = asked_wait or backoff
                self._shut_out += 1
        until = time.monotonic() + min(asked_wait, LONGEST_PAUSE)
        self._paused_until = max(self._paused_until, until)

    def _grow(self) -> None:
        self.answered += 1
        self._since_refusal += 1
        self._shut_out = 0
        self._window += min(self._since_refusal / (_CAUTION * self._window**2), 1)
