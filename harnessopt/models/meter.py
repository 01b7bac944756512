"""The one way to call a model: replayed if settled, else reserved, retried and recorded."""

import random
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext

from harnessopt.core.errors import HarnessoptError, Unscored
from harnessopt.core.nouns import digest
from harnessopt.core.stopwatch import Stopwatch
from harnessopt.models.base import CallFailed, Model, Rejected, Reply, Request
from harnessopt.models.budget import Budget

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 60.0
_MOST_FORGIVEN = 20  # refusals of one call; past that, the call itself is at fault


class _Retries:
    """One call's. Rate limits use up none while the model is answering other calls."""

    def __init__(self, model: Model) -> None:
        self._most, self._throttle = model.retries, getattr(model, "throttle", None)
        self._answered = self._throttle.answered if self._throttle else 0
        self._faults = self._refusals = self._forgiven = 0

    def allow(self, failure: CallFailed) -> bool:
        if not (failure.limited and self._throttle):
            self._faults += 1
        elif self._throttle.answered > self._answered and self._forgiven < _MOST_FORGIVEN:
            self._answered, self._refusals = self._throttle.answered, 0
            self._forgiven += 1
        else:
            self._refusals += 1
        return failure.retry and self._faults + self._refusals <= self._most

    def backoff(self) -> float:
        doublings = min(max(self._faults + self._refusals - 1, 0), 10)
        return FIRST_BACKOFF * 2.0**doublings * random.uniform(0.5, 1)


class Meter:
    """The calls of one rollout or one proposal. The same `scope` replays the same replies."""

    def __init__(
        self, models: Mapping[str, Model], budget: Budget, scope: str, *, rollout: bool = False
    ) -> None:
        self.models, self.budget, self.scope = models, budget, scope
        self._opens_rollout = rollout
        self.cost = 0.0
        self.calls = 0
        self.worst_cost = 0.0
        self._lock = threading.Lock()  # an outside agent may make several calls at once
        self._waiting, self._waited = Stopwatch(), 0.0

    @property
    def waited(self) -> float:
        """Seconds that were not the agent's doing: queues, back-offs and failed attempts."""
        with self._lock:
            return self._waited + self._waiting.seconds

    def open_rollout(self) -> None:
        """Count the rollout now, and not at its first call."""
        if self._opens_rollout:
            self.budget.open_rollout(digest(self.budget.run, self.scope, "opened"))
            self._opens_rollout = False

    def again(self) -> "Meter":
        """For another try, which replays the settled calls and is not counted a second time."""
        return Meter(self.models, self.budget, self.scope, rollout=self._opens_rollout)

    def ask(self, role: str, request: Request) -> Reply:
        return self.call(self.models[role], role, request)

    def call(
        self, model: Model, role: str, request: Request, wanted: Callable[[], bool] = lambda: True
    ) -> Reply:
        """No attempt is sent once the reply is no longer `wanted`."""
        rest: list[object] = [request.tools] if request.tools else []
        rest += [model.name, request.relay.protocol, request.relay.options] if request.relay else []
        worst = model.worst_cost(request)
        with self._lock:
            self.calls += 1
            self.worst_cost = max(self.worst_cost, worst)
            key = digest(self.budget.run, self.scope, self.calls, role, request.messages, *rest)
        if settled := self.budget.journal.find(key):
            self._opens_rollout = False
            self._charge(settled.data["cost"])
            return Reply(**settled.data["reply"])
        retries = _Retries(model)
        while True:
            try:
                return self._attempt(role, model, request, key, wanted)
            except CallFailed as failure:
                if failure.fatal:
                    raise HarnessoptError(f"{model.name}: {failure}") from None
                seconds_left = self.budget.seconds_left()  # our own cut-off is no provider error
                if failure.rejected:
                    raise Rejected(model.name, str(failure), failure.rejected) from None
                if not wanted() or not retries.allow(failure):
                    raise Unscored(f"{model.name}: {failure}") from None
                pause = min(max(retries.backoff(), failure.wait), LONGEST_BACKOFF, seconds_left)
                with self._waiting.running():
                    self.budget.stopping.wait(pause)

    def _attempt(
        self, role: str, model: Model, request: Request, key: str, wanted: Callable[[], bool]
    ) -> Reply:
        def check() -> None:
            self.budget.seconds_left()
            if not wanted():
                raise CallFailed("the agent had ended")

        with ExitStack() as stack:
            if turn := getattr(model, "turn", None):
                with self._waiting.running():
                    stack.enter_context(turn(request, check, FIRST_BACKOFF))
            return self._send(role, model, request, key, wanted)

    def _send(
        self, role: str, model: Model, request: Request, key: str, wanted: Callable[[], bool]
    ) -> Reply:
        worst = model.worst_cost(request)
        with self._waiting.running():
            reservation = self.budget.reserve(worst, self._opens_rollout, role, model.name)
        self._opens_rollout = False
        began, queued = time.monotonic(), model.name.startswith("local/")  # behind other rollouts
        try:
            if not wanted():
                raise CallFailed("the agent had ended")
            with self._waiting.running() if queued else nullcontext():
                reply = model.complete(request, self.budget.seconds_left())
        except BaseException as error:
            free = isinstance(error, CallFailed) and not error.billed
            charge = self.budget.settle(reservation, 0 if free else None, {"error": str(error)})
            self._charge(charge, waited=(time.monotonic() - began) * (not queued))
            raise
        self._charge(self.budget.settle(reservation, reply.cost, {"reply": vars(reply)}, key))
        return reply

    def _charge(self, cost: float, waited: float = 0) -> None:
        with self._lock:
            self.cost += cost
            self._waited += waited
