"""What environments that run the user's code in our process share."""

import json
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, TypeVar

from harnessopt.core.errors import AgentFailed, CapReached, HarnessoptError, Interrupted, Unscored
from harnessopt.core.user_code import place_of
from harnessopt.envs.base import Tool
from harnessopt.envs.box import Box

T = TypeVar("T")
ACT = Tool("act", "Do one thing in the environment.", {"action": "What to do"})
_CALL_SECONDS = 300
_OUR_SIGNALS = (AgentFailed, CapReached, Interrupted, HarnessoptError)  # from `box.run`


def typed(value: Any) -> Any:
    """Turn "3" and "true" into values, since `harness.yaml` keeps every scalar as text."""
    if isinstance(value, dict):
        return {key: typed(child) for key, child in value.items()}
    if isinstance(value, list):
        return list(map(typed, value))
    try:
        scalar = json.loads(value.lower() if value in ("True", "False") else value)
    except (TypeError, ValueError, RecursionError):
        return value
    return scalar if isinstance(scalar, int | float) else value


class Worker:
    """Makes all of an episode's calls into the user's code on one thread.

    Some objects insist on one thread, and we can stop waiting for a call that hangs.
    """

    def __init__(self, box: Box, path: Path) -> None:
        self._box, self._path = box, path
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._jobs, self._stuck = queue.SimpleQueue(), False
        threading.Thread(target=self._serve, daemon=True).start()

    def call(self, name: str, function: Callable[[], T]) -> T:
        result: Future[T] = Future()
        self._jobs.put((function, result))
        self._stuck = True
        for _ in range(_CALL_SECONDS * 10):
            try:
                error = result.exception(0.1)
            except TimeoutError:
                self._box.budget.seconds_left()  # raises at the cap, or on Ctrl-C
                continue
            self._stuck = False
            if error and not isinstance(error, _OUR_SIGNALS):
                raise Unscored(f"{place_of(error, self._path)}: {name}() raised {error!r}")
            return result.result()
        raise Unscored(f"{self._path}: {name}() took over {_CALL_SECONDS} seconds")

    def close(self, last: Callable[[], object]) -> None:
        result: Future[Any] = Future()
        self._jobs.put((last, result))
        self._jobs.put(None)
        wait([result], 0 if self._stuck else 10)

    def _serve(self) -> None:
        for function, result in iter(self._jobs.get, None):
            try:
                result.set_result(function())
            except BaseException as error:
                result.set_exception(error)
