"""The worker's episodes: those to imitate, and groups that the policy plays itself."""

import random
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass, fields, replace
from statistics import fmean
from typing import cast

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.event import Event
from harnessopt.core.nouns import Message, Rollout, Task, digest
from harnessopt.evaluate.evaluator import Arm, Evaluator
from harnessopt.evaluate.play import PlayResult, play
from harnessopt.features.train.channel import Policy, PolicyTurn, Sample
from harnessopt.features.train.data.datasets import LeakGuard, Row, said
from harnessopt.harness.snapshot import Harness
from harnessopt.models.base import Model, Reply, Request
from harnessopt.models.meter import Meter
from harnessopt.runtimes.base import Agent

_GATHER_SECONDS = 0.05
_FLOOR = 0.02  # the weight of a task that always ends the same way


class _Transcript(Event):
    """The key that `Transcribing` adds to a stored rollout."""

    turns: list[PolicyTurn]


class _RecordingMeter(Meter):
    turns: list[PolicyTurn]

    def call(
        self, model: Model, role: str, request: Request, wanted: Callable[[], bool] = lambda: True
    ) -> Reply:
        reply = super().call(model, role, request, wanted)
        if role == "agent":
            self.turns.append(PolicyTurn(list(request.messages), reply.text, reply.truncated))
        return reply


@dataclass
class Transcribing(Evaluator):
    """An evaluator whose rollouts keep every prompt, which a trace does not."""

    @classmethod
    def like(cls, other: Evaluator) -> "Transcribing":
        own = cls(**{one.name: getattr(other, one.name) for one in fields(other)})
        return replace(own, settings=digest(other.settings, "transcribed"))

    def _play(
        self, key: str, harness: Harness, agent: Agent, task: Task
    ) -> tuple[PlayResult, Meter]:
        meter = _RecordingMeter(self.models, self.budget, key, rollout=True)
        meter.turns = []
        result = play(agent, task, self.suites.each[task.suite], meter, self.confinement)
        return cast(PlayResult, {**result, "turns": list(map(asdict, meter.turns))}), meter

    def turns(self, rollout: Rollout) -> list[PolicyTurn]:
        stored = self.journal.get(rollout.id)
        return stored.read(_Transcript).turns if stored else []


def successes(evaluator: Transcribing, rollouts: Sequence[Rollout], guard: LeakGuard) -> list[Row]:
    """A row for each distinct turn of a passed episode, less those whose call was refused."""
    rows: dict[str, Row] = {}
    for rollout in (one for one in rollouts if one.score == 1):
        refused, replies = set[int](), 0
        for event in rollout.trace:
            replies += event["kind"] == "reply"
            refused |= {replies} if event.get("invalid") or event.get("denied") else set()
        for number, turn in enumerate(evaluator.turns(rollout), 1):
            usable = number not in refused and not turn.truncated and guard.allows(turn.text)
            if usable and (prompt := guard.prompt(turn.messages)):
                row = {"prompt": prompt, "completion": said(turn.text)}
                rows[digest(row)] = row
    return list(rows.values())


class _PolicyModel:
    """The policy as the agent's model. Episodes that ask at once are answered in one batch."""

    name, paid, retries, calls_functions = "local/policy", False, 0, False

    def __init__(self, policy: Policy, limit: int) -> None:
        self._policy, self._limit = policy, limit
        self._waiting: list[tuple[list[Message], Future[PolicyTurn]]] = []
        self._batching = threading.Lock()

    def prepare(self) -> None: ...

    def close(self) -> None: ...

    def cost(self, tokens_in: int, tokens_out: int) -> float:
        return 0

    def worst_cost(self, request: Request) -> float:
        return 0

    def complete(self, request: Request, seconds_left: float) -> Reply:
        own = Future[PolicyTurn]()
        self._waiting.append((request.messages, own))
        with self._batching:
            if not own.done():
                time.sleep(_GATHER_SECONDS)
                batch = [self._waiting.pop(0) for _ in range(len(self._waiting))]
                try:
                    turns = self._policy([messages for messages, _ in batch], self._limit)
                    for (_, future), turn in zip(batch, turns, strict=True):
                        future.set_result(turn)
                except BaseException as error:
                    for _, future in batch:
                        future.set_exception(error)
        return Reply(own.result().text, own.result().truncated, None, None, 0)


class WorkerGroups:
    """Plays one task several times for each group, most often a task that ends both ways."""

    def __init__(
        self,
        evaluator: Transcribing,
        harness: Harness,
        known: Sequence[Sequence[Rollout]],
        limit: int,
        seed: int,
    ) -> None:
        self._evaluator, self._harness, self._limit = evaluator, harness, limit
        self._tasks = [trials[0].task for trials in known]
        self._weights = list(map(_weight, known))
        self._random = random.Random(seed)

    def group(self, step: int, size: int, policy: Policy) -> tuple[str, list[Sample]]:
        (number,) = self._random.choices(range(len(self._tasks)), self._weights)
        models: dict[str, Model] = {
            **self._evaluator.models,
            "agent": _PolicyModel(policy, self._limit),
        }
        playing = replace(self._evaluator, models=models)
        # No two groups are played by the same weights, so none may come from the cache.
        arm = Arm(self._harness, f"policy/{time.time_ns()}")
        ((trials,),) = playing.rollouts([arm], [self._tasks[number]], trials=size)
        self._weights[number] = _weight(trials)
        if all(one.error for one in trials):
            raise HarnessoptError(f"episodes can no longer be scored: {trials[0].error}")
        return "worker", [Sample(playing.turns(one), one.score) for one in trials]


def _weight(trials: Sequence[Rollout]) -> float:
    scores = [one.score or 0 for one in trials]
    return _FLOOR + fmean((score - fmean(scores)) ** 2 for score in scores)
