"""Calling the user's functions, plain or async, from threads that must stay free to give up."""

import asyncio
import inspect
import os
import threading
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from harnessopt.core.errors import InputError, Unscored
from harnessopt.core.secrets import redact
from harnessopt.core.text import one_line

T = TypeVar("T")
_POLL_SECONDS, _UNWIND_SECONDS = 0.2, 2.0
_starting = threading.Lock()


def in_thread(work: Callable[[], T]) -> "Future[T]":
    """Start work on a daemon thread. A pool would hold up exit for a call that hangs."""
    done: Future[T] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result(work())
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return done


def spare_loop() -> asyncio.AbstractEventLoop:
    """The event loop for callers that block. There is one, so async clients outlive a call."""
    with _starting:  # `cache` alone lets the first rollouts start a loop each
        return _started_loop(os.getpid())


@cache
def _started_loop(process: int) -> asyncio.AbstractEventLoop:
    """Start a loop, one for each process: a fork copies the loop and not its thread."""
    loop = asyncio.new_event_loop()
    in_thread(loop.run_forever)
    return loop


class Raised(Exception):
    """The user's function raised its `__cause__`. The text says what, and where."""


@dataclass(frozen=True)
class CallingProgram:
    """The calling program: its functions see its context variables, and await on its loop."""

    loop: Callable[[], asyncio.AbstractEventLoop] = spare_loop
    context: Context = field(default_factory=copy_context)

    def call(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], check: Callable[[], object]
    ) -> Any:
        """Call it. `check` is polled, and raises to give up; a coroutine is cancelled."""
        done = in_thread(lambda: self.context.copy().run(function, *arguments))
        _wait(done, check)
        if not done.exception() and inspect.isawaitable(done.result()):
            done = self._await(done.result(), check)
        if isinstance(error := done.exception(), asyncio.CancelledError):  # as when a loop ends
            raise Unscored("the function was cancelled")
        if error:
            raise Raised(_described(error)) from error
        return done.result()

    def _await(self, pending: Awaitable[Any], check: Callable[[], object]) -> "Future[Any]":
        done: Future[Any] = Future()

        async def run() -> None:
            try:
                done.set_result(await pending)
            except BaseException as error:  # or SystemExit would end the caller's loop
                done.set_exception(error)

        try:
            task = self.context.copy().run(asyncio.run_coroutine_threadsafe, run(), self.loop())
        except RuntimeError:
            raise Unscored("the caller's event loop is closed") from None
        try:
            _wait(done, check)
        except BaseException:
            with suppress(RuntimeError):
                task.cancel()
            wait([done], _UNWIND_SECONDS)
            raise
        return done


def _wait(done: "Future[Any]", check: Callable[[], object]) -> None:
    ended = threading.Event()  # cheaper than `wait`, and every rollout in flight polls here
    done.add_done_callback(lambda _: ended.set())
    while not ended.wait(_POLL_SECONDS):
        check()


def _described(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [one for one in frames if Path(__file__).parents[1] not in Path(one.filename).parents]
    own = [one for one in theirs if one.filename == theirs[0].filename]
    place = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
    return f"{type(error).__name__}{place}: {one_line(redact(str(error)), 400)}"


def require_takes(function: object, name: str, parameters: tuple[str, ...]) -> None:
    """Refuse a function with other parameters, or every task would fail alike and be paid for."""
    wanted = f"{name} must be a function of ({', '.join(parameters)})"
    if not callable(function):
        raise InputError(f"{wanted}, not {type(function).__name__}")
    try:
        inspect.signature(function, follow_wrapped=False).bind(*parameters)
    except TypeError as error:
        raise InputError(f"{wanted}: {error}") from None
    except ValueError:  # it shows no signature
        return
