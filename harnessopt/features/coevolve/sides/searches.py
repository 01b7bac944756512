"""How a mechanism is scored: each of its rollouts is a whole small search, on some bench."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from harnessopt.core.config import ScorerConfig, SuiteConfig
from harnessopt.core.nouns import Effect, Message, Score, Task, digest, input_text
from harnessopt.engine.search.scratch import Bench, small_search
from harnessopt.evaluate.evaluator import Evaluator
from harnessopt.features.coevolve.settings import MechanismConfig
from harnessopt.features.coevolve.sides.tuning import Tuning
from harnessopt.harness.snapshot import Harness
from harnessopt.models.base import Caller
from harnessopt.models.meter import Meter
from harnessopt.propose.reflective import Reflective
from harnessopt.runtimes.base import Agent, Outcome
from harnessopt.suites.scorers.custom import CustomScorer
from harnessopt.suites.suite import Suite, Suites

T = TypeVar("T")
_SCALE = 4  # no gain scores a half, and no search is short enough to reach 0 or 1


def in_points(effect: Effect | None) -> dict[str, float] | None:
    if not effect:
        return None
    sides = {"before": effect.before, "after": effect.after}
    points = {side: (mean - 0.5) / _SCALE * 100 * 100 for side, mean in sides.items()}
    return {"searches": effect.tasks, **points}


class _InTurn:
    """A search has threads of its own, and must see Ctrl-C."""

    def run(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        return [job() for job in jobs]


class _Gain(CustomScorer):
    def score(self, task: Task, output: str, meter: Meter) -> Score:
        result = json.loads(output)
        value = min(max(0.5 + _SCALE * result["gain"] / max(result["rollouts"], 1), 0), 1)
        return Score(value, "the search should gain more, in fewer rollouts")


class Searches:
    """The runtime: it loads a mechanism as an agent whose one act is to search."""

    def __init__(
        self, outer: Evaluator, benches: Sequence[Bench], settings: MechanismConfig
    ) -> None:
        self._rounds, self._own = settings.rounds, {b.name: b.evaluator(outer) for b in benches}
        seeds = range(settings.repeats)
        self._each = {f"{bench.name} #{n + 1}": (bench, n) for bench in benches for n in seeds}
        self.reflects = any(isinstance(one, Reflective) for b in benches for one in b.proposers)
        tasks = [Task(f"search {name}", name, split=b.split) for name, (b, _) in self._each.items()]
        scorer = _Gain(ScorerConfig(type="exact"), Path(), ())
        suite = Suite(SuiteConfig(path="searches"), Path(), scorer, str(_SCALE), False)
        identity = digest(self._rounds, [self._identity(bench) for bench in benches])
        own = replace(outer, runtime=self, executor=_InTurn(), settings=identity, trials=1)
        self.evaluator = replace(own, suites=Suites([suite], tasks, [], []))

    def _identity(self, bench: Bench) -> str:
        own = self._own[bench.name]
        scoring = [suite.scoring for suite in own.suites.each]
        return digest(own.settings, scoring, own.suites.tasks, bench.harness.hash, bench.config)

    def reads(self, harness: Harness) -> list[str]:
        return [path for path in harness.files if self.reflects or not path.endswith(".md")]

    def load(self, harness: Harness) -> Agent:
        tuning = Tuning.of(harness)

        def agent(given: str | list[Message], caller: Caller) -> Outcome:
            return Outcome(json.dumps(self._search(tuning, *self._each[input_text(given)])), [])

        return agent

    def _search(self, tuning: Tuning, bench: Bench, seed: int) -> dict[str, Any]:
        config = bench.config.model_copy(update={"search": tuning.search(bench.config.search)})
        tuned = replace(bench, config=config, proposers=tuning.proposers(bench.proposers))
        found = small_search(tuned, self._own[bench.name], seed, self._rounds)
        tried = found.run.candidates
        edits = [{"strategy": c.strategy, "kept": c.landed, "why": c.reason} for c in tried]
        return {"gain": found.gain, "rollouts": found.rollouts, "edits": edits}
