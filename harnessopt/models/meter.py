"""The one way to call a model: replayed if settled, else reserved, retried and recorded."""

import random
from collections.abc import Mapping
from dataclasses import asdict

from harnessopt.core.errors import HarnessoptError, Unscored
from harnessopt.core.nouns import digest
from harnessopt.models.base import CallFailed, Model, Reply, Request
from harnessopt.models.budget import Budget

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 60.0


class Meter:
    """The calls of one rollout or one proposal. The same `scope` replays the same replies."""

    def __init__(
        self, models: Mapping[str, Model], budget: Budget, scope: str, *, rollout: bool = False
    ) -> None:
        self._models, self.budget, self._scope = models, budget, scope
        self._opens_rollout = rollout
        self.cost = 0.0
        self.calls = 0
        self.worst_cost = 0.0

    def ask(self, role: str, request: Request) -> Reply:
        model = self._models[role]
        self.calls += 1
        self.worst_cost = max(self.worst_cost, model.worst_cost(request))
        key = digest(self.budget.run, self._scope, self.calls, role, request.messages)
        if settled := self.budget.journal.find(key):
            self._opens_rollout = False
            self.cost += settled.data["cost"]
            return Reply(**settled.data["reply"])
        failures = 0
        while True:
            try:
                return self._attempt(role, model, request, key)
            except CallFailed as failure:
                if failure.fatal:
                    raise HarnessoptError(f"{model.name}: {failure}") from None
                seconds_left = self.budget.seconds_left()  # our own cut-off is no provider error
                if not failure.retry or failures >= model.retries:
                    raise Unscored(f"{model.name}: {failure}") from None
                backoff = FIRST_BACKOFF * 2 ** min(failures, 10) * random.uniform(0.5, 1)
                pause = min(max(backoff, failure.wait), LONGEST_BACKOFF, seconds_left)
                self.budget.stopping.wait(pause)
                failures += 1

    def _attempt(self, role: str, model: Model, request: Request, key: str) -> Reply:
        worst = model.worst_cost(request)
        reservation = self.budget.reserve(worst, self._opens_rollout, role, model.name)
        self._opens_rollout = False
        try:
            reply = model.complete(request, self.budget.seconds_left())
        except BaseException as error:
            free = isinstance(error, CallFailed) and not error.billed
            self.cost += self.budget.settle(reservation, 0 if free else None, {"error": str(error)})
            raise
        self.cost += self.budget.settle(reservation, reply.cost, {"reply": asdict(reply)}, key)
        return reply
