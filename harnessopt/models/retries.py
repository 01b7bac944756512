"""Whether a failed attempt is made again. A provider that fails at random gets more tries."""

import math
import random
import threading
from collections import Counter, deque
from typing import Protocol

from harnessopt.models.base import CallFailed

MOST_RETRIES = 20  # that a call may earn; past that, the call itself is at fault
_RISK = 1e-6  # that a sound call uses up its retries by chance
_REMEMBERED = 200


class Flakiness:
    """The share of attempts that failed, among the latest calls that came right in the end.

    Calls that never do are left out, so that a task which always fails earns itself no retries.
    """

    def __init__(self) -> None:
        self._failures: deque[int] = deque(maxlen=_REMEMBERED)
        self._down = False
        self._lock = threading.Lock()

    def came_right(self, failures: int) -> None:
        with self._lock:
            self._failures.append(failures)
            self._down = False

    def gave_up(self) -> None:
        """Grant no extra retries for now: in an outage they would only be slower to notice it."""
        self._down = True

    def retries(self) -> int:
        """How many retries a sound call needs, so as to run out of them almost never."""
        with self._lock:
            failed, calls = sum(self._failures), len(self._failures)
        if self._down or not failed:
            return 0
        return min(int(math.log(_RISK) / math.log(failed / (failed + calls))), MOST_RETRIES)


class ModelHealth(Protocol):
    """How a model has been doing, for all who call it."""

    answered: int
    errors: Flakiness
    doubts: Flakiness


def _kind(doubt: CallFailed) -> object:
    return doubt.rejected or str(doubt)


class Retries:
    """Counts one call's retries. A rate limit uses up none while other calls are answered."""

    def __init__(self, most: int, record: ModelHealth | None) -> None:
        self._most, self._record = most, record
        self._answered = record.answered if record else 0
        self._faults = self._refusals = self._forgiven = self._timeouts = 0
        self._doubts = Counter[object]()  # by kind, since only the same again confirms one

    def allow(self, failure: CallFailed) -> bool:
        """Count this failure, and say whether to try again."""
        record = self._record
        if failure.doubtful:
            allowed = self.doubts_again(failure)
            self._doubts[_kind(failure)] += 1
            return allowed
        if not (failure.limited and record):
            self._faults += 1
        elif record.answered > self._answered and self._forgiven < MOST_RETRIES:
            self._answered, self._refusals = record.answered, 0
            self._forgiven += 1
        else:
            self._refusals += 1
        earned = record.errors.retries() if record and self._most else 0
        allowed = self._faults + self._refusals <= max(self._most, earned)
        self._timeouts += failure.timed_out
        allowed &= self._timeouts <= max(1, earned)  # each is charged, and the next is likely too
        if record and not allowed:
            record.errors.gave_up()
        return failure.retry and allowed

    def doubts_again(self, failure: CallFailed) -> bool:
        """Whether to ask again, as this odd answer could be chance. If not, it is the model's."""
        earned = self._record.doubts.retries() if self._record and self._most else 0
        most = max(min(self._most, 1) if failure.usual else self._most, earned)
        return self._doubts[_kind(failure)] < most

    def came_right(self) -> None:
        if self._record:
            self._record.errors.came_right(self._faults + self._refusals)
            self._record.doubts.came_right(self._doubts.total())

    def backoff(self, first: float) -> float:
        doublings = min(max(self._faults + self._refusals - 1, 0), 10)
        return first * 2.0**doublings * random.uniform(0.5, 1)
