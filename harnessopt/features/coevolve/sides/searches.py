"""How a mechanism is scored: each of its rollouts is a whole small search, on some harness."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from harnessopt.core.config import ScorerConfig, SuiteConfig
from harnessopt.core.nouns import Effect, Message, Score, Task, digest, input_text
from harnessopt.engine.search.scratch import SearchProblem, small_search
from harnessopt.evaluate.evaluator import Evaluator
from harnessopt.features.coevolve.events import SearchYield
from harnessopt.features.coevolve.settings import MechanismConfig
from harnessopt.features.coevolve.sides.tuning import OptimizerTuning, SearchedEdit, SearchOutput
from harnessopt.harness.snapshot import Harness
from harnessopt.models.base import Caller
from harnessopt.models.meter import Meter
from harnessopt.propose.reflective import Reflective
from harnessopt.runtimes.base import Agent, Outcome
from harnessopt.suites.scorers.custom import CustomScorer
from harnessopt.suites.suite import Suite, Suites

T = TypeVar("T")
_SCALE = 4  # no gain scores a half, and no search is short enough to reach 0 or 1


def in_points(effect: Effect) -> SearchYield:
    """Turn the scores of `_Gain` back into points for each 100 rollouts."""
    before, after = ((mean - 0.5) / _SCALE * 100 * 100 for mean in (effect.before, effect.after))
    return SearchYield(searches=effect.tasks, before=before, after=after)


class _Serial:
    """Runs jobs one by one on this thread: a search has threads of its own, and must see Ctrl-C."""

    def run(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        return [job() for job in jobs]


class _Gain(CustomScorer):
    def score(self, task: Task, output: str, meter: Meter) -> Score:
        result = SearchOutput.model_validate(json.loads(output))
        value = min(max(0.5 + _SCALE * result.gain / max(result.rollouts, 1), 0), 1)
        return Score(value, "the search should gain more, in fewer rollouts")


class SearchRuntime:
    """A runtime whose harness is the optimizer's settings, and whose rollout is one search."""

    def __init__(
        self, outer: Evaluator, problems: Sequence[SearchProblem], settings: MechanismConfig
    ) -> None:
        self._rounds, self._own = settings.rounds, {b.name: b.evaluator(outer) for b in problems}
        seeds = range(settings.repeats)
        self._each = {
            f"{problem.name} #{n + 1}": (problem, n) for problem in problems for n in seeds
        }
        self.reflects = any(isinstance(one, Reflective) for b in problems for one in b.proposers)
        tasks = [Task(f"search {name}", name, split=b.split) for name, (b, _) in self._each.items()]
        scorer = _Gain(ScorerConfig(type="exact"), Path(), ())
        suite = Suite(SuiteConfig(path="searches"), Path(), scorer, str(_SCALE), False)
        identity = digest(self._rounds, [self._identity(problem) for problem in problems])
        own = replace(outer, runtime=self, executor=_Serial(), settings=identity, trials=1)
        self.evaluator = replace(own, suites=Suites([suite], tasks, [], []))

    def _identity(self, problem: SearchProblem) -> str:
        own = self._own[problem.name]
        scoring = [suite.cache_key() for suite in own.suites.each]
        return digest(own.settings, scoring, own.suites.tasks, problem.harness.hash, problem.config)

    def reads(self, harness: Harness) -> list[str]:
        return [path for path in harness.files if self.reflects or not path.endswith(".md")]

    def load(self, harness: Harness) -> Agent:
        tuning = OptimizerTuning.of(harness)

        def agent(given: str | list[Message], caller: Caller) -> Outcome:
            return Outcome(self._search(tuning, *self._each[input_text(given)]).to_json(), [])

        return agent

    def _search(self, tuning: OptimizerTuning, problem: SearchProblem, seed: int) -> SearchOutput:
        config = problem.config.model_copy(update={"search": tuning.search(problem.config.search)})
        tuned = replace(problem, config=config, proposers=tuning.proposers(problem.proposers))
        found = small_search(tuned, self._own[problem.name], seed, self._rounds)
        tried = found.run.candidates
        edits = [SearchedEdit(strategy=c.strategy, kept=c.landed, why=c.reason) for c in tried]
        return SearchOutput(gain=found.gain, rollouts=found.rollouts, edits=edits)
