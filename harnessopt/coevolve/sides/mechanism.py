"""The optimizer as a harness: its prompt and settings, improved by its own loop.

A rollout of it is a whole small search, and the score is that search's gain for each rollout. Its
train tasks are searches on some suites, and its gate has searches on others.
"""

import json
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from harnessopt.coevolve.apart import apart
from harnessopt.coevolve.side import Move, Side, Stage, Turn
from harnessopt.coevolve.sides.tuning import FOLDER, Knobs, Tuning, harness_in
from harnessopt.core import stats
from harnessopt.core.coevolution import MechanismConfig
from harnessopt.core.config import Config, ScorerConfig, SearchConfig, SuiteConfig
from harnessopt.core.errors import CapReached, Unscored
from harnessopt.core.nouns import Message, Rollout, Score, Split, Task, digest, input_text
from harnessopt.evaluate.evaluator import Evaluator
from harnessopt.harness.snapshot import Harness
from harnessopt.models.base import Caller
from harnessopt.models.meter import Meter
from harnessopt.propose.base import Proposer
from harnessopt.propose.reflective import Reflective
from harnessopt.runtimes.base import Agent, Outcome
from harnessopt.search.loop import search
from harnessopt.suites.custom import CustomScorer
from harnessopt.suites.suite import Suite, Suites

T = TypeVar("T")
_MOST_TASKS = 100  # in one search: 40 to train on, 30 for its gate, and 30 to measure its gain
_SCALE = 4  # no gain scores a half, and no search is short enough to reach 0 or 1
_EDITS = 2  # rounds of edits to the mechanism, in a round


@dataclass(frozen=True)
class Bench:
    """A harness and its suites, for searches to be tried on."""

    name: str
    split: Split  # train for those that tune the mechanism, validation for those that check it
    config: Config
    harness: Harness
    proposers: Sequence[Proposer]
    evaluator: Callable[[Evaluator], Evaluator]  # its own, on the given one's budget


class Mechanism(Side):
    name = "mechanism"

    def __init__(self, settings: MechanismConfig, benches: Sequence[Bench]) -> None:
        self._settings, self._benches = settings, benches

    def tasks(self, files: Harness, suites: Suites) -> list[Task]:
        Tuning.of(harness_in(files), FOLDER)
        return []

    def prepare(self, turn: Turn, stage: Stage, awake: bool) -> None:
        tuning = Tuning.of(harness_in(turn.files))
        stage.search, stage.proposers = (
            tuning.search(stage.search),
            tuning.proposers(stage.proposers),
        )

    def move(self, turn: Turn) -> Move:
        outer, start = turn.context.evaluator, harness_in(turn.files)
        searches = _Searches(outer, self._benches, self._settings)
        evaluator = replace(
            outer,
            runtime=searches,
            suites=searches.suites,
            executor=_InTurn(),
            settings=searches.identity,
            trials=1,
        )
        config = Config(alpha=turn.context.config.alpha, search=SearchConfig(skip_unaffected=False))
        knobs = Knobs(self._benches[0].config.search)
        proposers: list[Proposer] = [knobs, *[Reflective()] * (turn.writes and searches.reflects)]
        with apart(
            evaluator, config, start, f"{outer.budget.run}-mechanism", turn.number
        ) as context:
            stopped = search(context, proposers, _EDITS)
            tuned, tried = context.incumbent, context.run.candidates
        if stopped == "cap" and not tried:
            raise CapReached("rollouts")
        edits = [
            {"reason": one.rationale, "verdict": one.verdict, "stage": one.stage}
            | {"points_per_100_rollouts": _in_points(one.effect)}
            for one in tried
        ]
        files = {
            FOLDER + path: file.data
            for path, file in tuned.files.items()
            if tuned.hash != start.hash
        }
        suites = {
            s: [b.name for b in self._benches if b.split == s] for s in ("train", "validation")
        }
        details = {
            "edits": edits,
            "tuned_on": suites["train"],
            "checked_on": suites["validation"],
            "stopped": stopped,
        }
        kept = sum(one.landed for one in tried)
        return Move(f"Keep {kept} of {len(tried)} edit(s) to the optimizer", files, details=details)


def _in_points(effect: dict[str, Any] | None) -> dict[str, float] | None:
    return effect and {
        "searches": effect["tasks"],
        **{side: (effect[side] - 0.5) / _SCALE * 100 * 100 for side in ("before", "after")},
    }


class _InTurn:
    """A search has threads of its own, and must see Ctrl-C."""

    def run(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        return [job() for job in jobs]


@dataclass
class _Counting(Evaluator):
    """Counts what a search would pay for alone, though most comes from the cache."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.asked: set[str] = set()

    def _rollout(self, key: str, harness: Harness, agent: Agent, task: Task, trial: int) -> Rollout:
        if not ((event := self._cached(key)) and event.kind == "spared"):
            self.asked.add(key)
        return super()._rollout(key, harness, agent, task, trial)


class _Gain(CustomScorer):
    def score(self, task: Task, output: str, meter: Meter) -> Score:
        result = json.loads(output)
        value = min(max(0.5 + _SCALE * result["gain"] / max(result["rollouts"], 1), 0), 1)
        return Score(value, "the search should gain more, in fewer rollouts")


class _Searches:
    """The runtime: it loads a mechanism as an agent whose one act is to search."""

    def __init__(
        self, outer: Evaluator, benches: Sequence[Bench], settings: MechanismConfig
    ) -> None:
        self._rounds, self._own = settings.rounds, {b.name: b.evaluator(outer) for b in benches}
        self._each = {
            f"{b.name} #{n + 1}": (b, n) for b in benches for n in range(settings.repeats)
        }
        self.reflects = any(isinstance(one, Reflective) for b in benches for one in b.proposers)
        tasks = [Task(f"search {name}", name, split=b.split) for name, (b, _) in self._each.items()]
        scorer = _Gain(ScorerConfig(type="exact"), Path(), ())
        self.suites = Suites(
            [Suite(SuiteConfig(path="searches"), Path(), scorer, "1", False)], tasks, [], []
        )
        played = [
            (e.settings, [s.scoring for s in e.suites.each], e.suites.tasks)
            for e in self._own.values()
        ]
        self.identity = digest(settings, played, [(b.harness.hash, b.config) for b in benches])

    def reads(self, harness: Harness) -> list[str]:
        return [path for path in harness.files if self.reflects or not path.endswith(".md")]

    def load(self, harness: Harness) -> Agent:
        tuning = Tuning.of(harness)

        def agent(given: str | list[Message], caller: Caller) -> Outcome:
            return Outcome(json.dumps(self._search(tuning, *self._each[input_text(given)])), [])

        return agent

    def _search(self, tuning: Tuning, bench: Bench, seed: int) -> dict[str, Any]:
        own = self._own[bench.name]
        tasks = sorted(own.suites.split("train"), key=lambda task: task.id)
        random.Random(seed).shuffle(tasks)
        tasks = tasks[:_MOST_TASKS]
        first, second = len(tasks) * 4 // 10, len(tasks) * 7 // 10
        searched = tasks[:first] + [
            replace(task, split="validation") for task in tasks[first:second]
        ]
        evaluator = _Counting(**{one.name: getattr(own, one.name) for one in fields(own)})
        evaluator.suites = Suites(own.suites.each, searched, [], [])
        config = bench.config.model_copy(update={"search": tuning.search(bench.config.search)})
        with apart(evaluator, config, bench.harness, digest(bench.name, seed)[:8], seed) as context:
            if search(context, tuning.proposers(bench.proposers), self._rounds) == "cap":
                raise CapReached("rollouts")
            rollouts, candidates = len(evaluator.asked), context.run.candidates
            old, new = (context.arm(one, "gain") for one in (bench.harness, context.incumbent))
            changed = context.incumbent.hash != bench.harness.hash
            effect = stats.effect_of(evaluator.pairs(old, new, tasks[second:])) if changed else None
        if changed and not effect:
            raise Unscored(f"no task of {bench.name} could be scored")
        edits = [
            {
                "strategy": c.strategy,
                "kept": c.landed,
                "verdict": c.reason,
                "reason": c.rationale[:200],
            }
            for c in candidates
        ]
        return {"gain": effect.gain if effect else 0, "rollouts": rollouts, "edits": edits}
