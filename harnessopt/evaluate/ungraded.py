"""Refusing a score where the judge graded only some of the outputs.

An outage strikes tasks at random. A judge is mostly cut off where it has faults to explain, so the
outputs that it did grade are the better ones, and their mean says little.
"""

import threading
from collections.abc import Collection, Sequence

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.events import RolloutEvent
from harnessopt.suites.scorers.judge import NO_GRADE

MOST_UNGRADED = 0.02  # of the outputs, and so the most by which a score can flatter


def no_score(errors: Sequence[str], outputs: int) -> str:
    return (
        f"{len(errors)} of {outputs} outputs could not be scored, and the others may be the better "
        f"ones, so there is no score: {errors[0]}"
    )


class Ungraded:
    """Which of a command's rollouts have a score, and which the judge gave none."""

    def __init__(self) -> None:
        self._outcomes: dict[str, tuple[str, str | None]] = {}  # a task and an error, by key
        self._any = False
        self._lock = threading.Lock()

    def note(self, key: str, event: RolloutEvent) -> None:
        if not event.error or event.error.startswith(NO_GRADE):
            with self._lock:
                self._outcomes[key] = event.task, event.error
                self._any |= bool(event.error)

    def fault(self, tasks: Collection[str] | None = None, fewest: int = 1) -> str | None:
        """Why no score can be given for the tasks with these ids, or for all, if none can."""
        with self._lock:
            outcomes = list(self._outcomes.values()) if self._any else []
        outputs = [error for task, error in outcomes if tasks is None or task in tasks]
        errors = list(filter(None, outputs))
        if len(errors) < fewest or len(errors) <= MOST_UNGRADED * len(outputs):
            return None
        return no_score(errors, len(outputs))

    def require_few(self, tasks: Collection[str] | None = None, fewest: int = 1) -> None:
        if fault := self.fault(tasks, fewest):
            raise HarnessoptError(fault)
