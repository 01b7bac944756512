"""The driver's workers: starting them, sharing them out, and replacing those that are lost."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

import ray
from ray.cloudpickle import register_pickle_by_value
from ray.exceptions import RayError, RayTaskError

from harnessopt.core.errors import HarnessoptError, Interrupted
from harnessopt.core.text import one_line
from harnessopt.evaluate.ray import actor
from harnessopt.evaluate.ray.project_bundle import ProjectBundle
from harnessopt.evaluate.ray.worker import CLOSING_SECONDS, HARNESSES_KEPT
from harnessopt.harness.snapshot import Harness

T = TypeVar("T")
PATIENCE_SECONDS = 180.0  # with no worker at all
_STRAGGLER_SECONDS = 20.0  # for the rest, once one is ready: other jobs may hold their CPUs
_STARTS = 3
_SPARE_THREADS = 3  # for `live`, and for answers and orders while every rollout waits


class Lost(Exception):
    """The worker's process or node is gone."""


@dataclass(eq=False)
class Seat:
    """One worker, and how many rollouts it is playing."""

    actor: Any
    load: int = 0
    reported_lost: bool = False  # whether the user has been told of its loss


class Pool:
    """The workers. No thread blocks inside Ray, where a shutdown would end the process."""

    def __init__(self, concurrency: int, cpus: int) -> None:
        self.concurrency, self._size = concurrency, max(min(concurrency, cpus), 1)
        self._share = math.ceil(concurrency / self._size)
        self._ready: list[Seat] = []
        self._refusals: list[str] = []
        self._harnesses: dict[str, Any] = {}
        self._stopped = self._closed = False
        self._changed, self._in_ray = threading.Condition(), threading.Lock()

    def __len__(self) -> int:
        return len(self._ready)

    def start(self, bundle: ProjectBundle) -> None:
        """Returns once the workers have checked themselves. Raises if any refuses."""
        register_pickle_by_value(actor)
        threads = self._share + _SPARE_THREADS
        self._kind = ray.remote(num_cpus=1, max_concurrency=threads, scheduling_strategy="SPREAD")(
            actor.RayActor
        )
        self._opening = actor.installed_version(), [ray.put(bundle)]
        for _ in range(self._size):
            threading.Thread(target=self._keep_one, daemon=True).start()
        with self._changed:
            self._await_any()
            self._changed.wait_for(
                lambda: self._refusals or len(self) == self._size, _STRAGGLER_SECONDS
            )
            if self._refusals:
                raise HarnessoptError(self._refusals[0])

    @contextmanager
    def seat(self, alone: bool = False) -> Iterator[Seat]:
        """A place on the least busy worker. For `alone`, wait until its other rollouts end."""
        weight = self._share if alone else 1
        with self._changed:
            while not (seat := self._take(weight)):
                self._changed.wait(1)
        try:
            yield seat
        finally:
            with self._changed:
                seat.load -= weight
                self._changed.notify_all()

    def send(self, seat: Seat, method: str, *arguments: Any) -> "Future[Any]":
        return self._future(lambda: seat.actor.call.remote(method, *arguments))

    def call(self, seat: Seat, method: str, *arguments: Any) -> Any:
        return self._result(seat, self.send(seat, method, *arguments))

    def shipped(self, harness: Harness) -> Any:
        """The harness's reference in Ray's store, from which each worker fetches it once."""

        def put() -> Any:
            stored = self._harnesses.pop(harness.hash, None) or ray.put(harness)
            recent = list(self._harnesses.items())[1 - HARNESSES_KEPT :]
            self._harnesses = dict([*recent, (harness.hash, stored)])
            return stored

        return self._unless_closed(put)

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        for seat in list(self._ready):
            self.send(seat, "stop")

    def close(self) -> None:
        """Let the workers clean up. Ray itself ends them when the driver leaves."""
        try:
            self.stop()
            for order in ("close", "clear"):
                wait([self.send(seat, order) for seat in list(self._ready)], CLOSING_SECONDS + 1)
        finally:
            with self._in_ray:
                self._closed = True

    def _take(self, weight: int) -> Seat | None:
        if (seat := self._await_any()).load >= self._share:
            return None
        seat.load += weight
        self._changed.wait_for(lambda: seat.load <= self._share)
        return seat if seat in self._ready else None

    def _await_any(self) -> Seat:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (self._ready or self._stopped):
            if len(self._refusals) == self._size or time.monotonic() > deadline:
                none = f"Ray had no CPU free for a worker in {PATIENCE_SECONDS:g} seconds"
                raise HarnessoptError(next(iter(self._refusals), none))
            self._changed.wait(0.2)
        if self._stopped:
            raise Interrupted
        return min(self._ready, key=lambda seat: seat.load)

    def _keep_one(self) -> None:
        """Keep one worker running, for as long as one can be started."""
        try:
            while True:
                seat = self._started()
                with self._changed:
                    self._ready.append(seat)
                    self._changed.notify_all()
                with suppress(Lost):
                    self._result(seat, self._future(seat.actor.live.remote))
        except Exception as error:
            with self._changed:
                self._refusals.append(str(error))
                self._changed.notify_all()

    def _started(self) -> Seat:
        for _ in range(_STARTS):
            seat = Seat(self._unless_closed(self._kind.remote))
            try:
                opened = self._future(partial(seat.actor.open.remote, *self._opening))
                if refusal := self._result(seat, opened):
                    raise HarnessoptError(refusal)
                return seat
            except Lost as lost:
                cause = lost
        raise HarnessoptError(f"a Ray worker died {_STARTS} times while starting: {cause}")

    def _result(self, seat: Seat, future: "Future[T]") -> T:
        try:
            return future.result()
        except RayTaskError as error:
            raise HarnessoptError(f"a Ray worker failed: {error.cause!r}") from None
        except RayError as error:
            with self._changed:
                self._ready = [other for other in self._ready if other is not seat]
                self._changed.notify_all()
            self._unless_closed(lambda: ray.kill(seat.actor))  # it may only be cut off
            raise Lost(one_line(str(error), 300)) from None

    def _future(self, submit: Callable[[], Any]) -> "Future[Any]":
        return self._unless_closed(lambda: cast("Future[Any]", submit().future()))

    def _unless_closed(self, use_ray: Callable[[], T]) -> T:
        with self._in_ray:
            if self._closed:
                raise Interrupted
            return use_ray()
