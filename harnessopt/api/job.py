"""An operation on a thread of its own, for which the caller blocks or awaits."""

import asyncio
import inspect
import threading
import warnings
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, Generic, ParamSpec, TypeVar, get_args

from harnessopt.api.calling import CallingProgram, in_thread, require_takes
from harnessopt.api.errors import UnmeteredWarning, our_errors
from harnessopt.api.progress import Follower, Progress

T = TypeVar("T")
P = ParamSpec("P")
UNMETERED = (
    "The agent is a function in this process. Only the calls that it makes through its `model` "
    "argument are metered, capped and traced."
)


@dataclass(frozen=True)
class Session:
    """What a job's work is given: the calling program, its progress, and its signal to stop."""

    host: CallingProgram
    follower: Follower
    cancelled: threading.Event


@dataclass(frozen=True)
class BackgroundJob(Generic[T]):
    """Work on a thread of its own. However a wait for it ends, it has stopped and can resume."""

    work: Callable[[Session], T]
    progress: Callable[[Progress], object] | None  # called where the caller waits
    unmetered: bool

    def wait(self) -> T:
        inbox: SimpleQueue[Progress | None] = SimpleQueue()
        cancelled = threading.Event()
        done = self._start(CallingProgram(), inbox.put, cancelled)
        try:
            while update := _next(inbox):
                self._report(update)
        except BaseException:
            cancelled.set()
            wait([done])
            raise
        return done.result()

    async def awaited(self) -> T:
        inbox: asyncio.Queue[Progress | None] = asyncio.Queue()
        loop, cancelled = asyncio.get_running_loop(), threading.Event()

        def post(update: Progress | None) -> None:
            try:
                loop.call_soon_threadsafe(inbox.put_nowait, update)
            except RuntimeError:  # the loop was closed under us
                cancelled.set()

        done = self._start(CallingProgram(lambda: loop), post, cancelled)
        try:
            while update := await inbox.get():
                if inspect.isawaitable(pending := self._report(update)):
                    await pending
        except GeneratorExit:
            cancelled.set()
            raise
        except BaseException:
            cancelled.set()
            while not done.done():
                await inbox.get()
            raise
        return done.result()

    def _report(self, update: Progress) -> object:
        return self.progress and self.progress(update)

    def _start(
        self,
        host: CallingProgram,
        post: Callable[[Progress | None], None],
        cancelled: threading.Event,
    ) -> "Future[T]":
        if self.progress:
            require_takes(self.progress, "progress", ("update",))
        follower = Follower(post if self.progress else lambda _: None)
        if self.unmetered:
            warnings.warn(UNMETERED, UnmeteredWarning, _callers_level())
            follower.note(UNMETERED)

        def run() -> T:
            with our_errors():
                return self.work(Session(host, follower, cancelled))

        done = in_thread(run)
        done.add_done_callback(lambda _: post(None))
        return done


def _next(inbox: "SimpleQueue[Progress | None]") -> Progress | None:
    while True:
        with suppress(Empty):
            return inbox.get(timeout=0.2)  # wakes up for a signal that another thread caught


def _callers_level() -> int:
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "harnessopt":
        frame, level = frame.f_back, level + 1
    return level


def blocking(plan: Callable[P, BackgroundJob[T]], name: str) -> Callable[P, T]:
    def function(*arguments: P.args, **options: P.kwargs) -> T:
        return plan(*arguments, **options).wait()

    _describe(function, plan, name)
    return function


def awaitable(
    plan: Callable[P, BackgroundJob[T]], name: str
) -> Callable[P, Coroutine[Any, Any, T]]:
    async def function(*arguments: P.args, **options: P.kwargs) -> T:
        return await plan(*arguments, **options).awaited()

    _describe(function, plan, name)
    return function


def _describe(function: Any, plan: Callable[..., Any], name: str) -> None:
    """Give the function the plan's signature and docstring, for `help`."""
    signature = inspect.signature(plan)
    (result,) = get_args(signature.return_annotation)
    function.__signature__ = signature.replace(return_annotation=result)
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = plan.__module__, plan.__doc__
