"""Running jobs side by side, and the protocol for playing rollouts in other processes."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from harnessopt.core.nouns import Task
from harnessopt.envs.box import Confinement
from harnessopt.evaluate.play import PlayResult
from harnessopt.harness.snapshot import Harness
from harnessopt.models.meter import Meter
from harnessopt.runtimes.base import Runtime
from harnessopt.suites.suite import Suites

T = TypeVar("T")
_SETTLE_SECONDS = 5.0


class Executor(Protocol):
    def run(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """Results in order. After an error, jobs already begun finish and then it is raised."""


@dataclass(frozen=True)
class Placement:
    """The user's choice of where rollouts are played. An address alone means Ray."""

    executor: str | None = None
    address: str | None = None


@dataclass(frozen=True)
class Site:
    """What workers are started with: all that a rollout takes but its task and its models."""

    runtime: Runtime
    make_runtime: Callable[[Confinement], Runtime]  # can be pickled
    suites: Suites
    confinement: Confinement
    harness: Harness  # the user's own
    address: str | None
    concurrency: int | None  # if the user gave one
    usual_concurrency: int


class Workers(Protocol):
    """Other processes, to which the jobs of this one hand their rollouts."""

    concurrency: int
    description: str  # for the user

    def play(self, harness: Harness, task: Task, meter: Meter) -> tuple[PlayResult, Meter]:
        """What `play.play` gives, and the meter that its calls passed. Called from many threads."""

    def stop(self) -> None:
        """End the rollouts in progress, which then raise `Interrupted`."""


class Threads:
    """Runs jobs on daemon threads. After an error or Ctrl-C it starts nothing new.

    The standard pool would hold up the exit for a call that hangs.
    """

    def __init__(
        self,
        concurrency: int,
        on_interrupt: Callable[[], None],
        cancelled: threading.Event | None = None,
    ) -> None:
        self._concurrency, self._on_interrupt = concurrency, on_interrupt
        self._cancelled = cancelled

    def _raise_if_cancelled(self) -> None:
        """Cancelling stands for Ctrl-C, which reaches no thread but the main one."""
        if self._cancelled and self._cancelled.is_set():
            raise KeyboardInterrupt

    def run(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        waiting, lock = iter(enumerate(jobs)), threading.Lock()
        results: dict[int, T] = {}
        errors: list[BaseException] = []

        def work(done: threading.Event) -> None:
            try:
                while not errors:
                    with lock:
                        if (job := next(waiting, None)) is None:
                            return
                    results[job[0]] = job[1]()
            except BaseException as error:
                errors.append(error)
            finally:
                done.set()

        workers: list[threading.Event] = []
        try:
            self._raise_if_cancelled()
            for _ in range(min(self._concurrency, len(jobs))):
                workers.append(threading.Event())
                threading.Thread(target=work, args=(workers[-1],), daemon=True).start()
            for done in workers:
                while not done.wait(0.2):  # wakes up for a signal that another thread caught
                    self._raise_if_cancelled()
            self._raise_if_cancelled()
        except KeyboardInterrupt as interrupt:
            errors.append(interrupt)
            self._on_interrupt()
            deadline = time.monotonic() + _SETTLE_SECONDS  # calls in flight are paid for
            for done in workers:
                done.wait(max(deadline - time.monotonic(), 0))
            raise
        if errors:
            raise errors[0]
        return [results[number] for number in range(len(jobs))]
