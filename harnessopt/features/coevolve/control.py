"""The frozen control: the same search from the same start, with every other side held still."""

import itertools
from collections.abc import Sequence
from dataclasses import asdict, replace
from statistics import fmean
from typing import Any

from harnessopt.core import stats
from harnessopt.core.errors import CapReached
from harnessopt.core.nouns import Rollout, Split, digest
from harnessopt.engine.search import sealed
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.loop import search
from harnessopt.engine.search.scratch import scratch_search
from harnessopt.engine.search.verdicts import measure_noise
from harnessopt.evaluate.evaluator import Evaluator, mean_score
from harnessopt.features.coevolve.episodes import mean_steps, within_cap
from harnessopt.features.coevolve.rigging.rigger import choose, observe
from harnessopt.features.coevolve.rigging.skills import Distiller
from harnessopt.features.coevolve.rigging.validate import sample
from harnessopt.features.coevolve.rounds import learn_from, sampler_of
from harnessopt.features.coevolve.settings import RigConfig
from harnessopt.features.coevolve.side import Turn
from harnessopt.features.coevolve.state import CoevolutionState
from harnessopt.harness.branch import message
from harnessopt.harness.snapshot import Harness
from harnessopt.propose.base import Proposer

_MORE_ROUNDS = 3  # times the run's own, which the control may go on to while its budget lasts
_LOOKED_AT = 32  # train tasks, for failures to sample again


def frozen_search(
    turn: Turn, evaluator: Evaluator, proposers: Sequence[Proposer], story: CoevolutionState
) -> tuple[Harness, str]:
    """Its last harness, and why it stopped. `evaluator` has the control's own budget."""
    audited, suites, run = turn.context, evaluator.suites, turn.context.run
    unsealed = replace(suites, tasks=[task for task in suites.tasks if task.split != "test"])
    evaluator = replace(evaluator, suites=unsealed, reuse=False)
    start, name, seed = audited.harness(run.baseline), evaluator.budget.run, run.settings.seed
    with scratch_search(evaluator, audited.config, start, name, seed) as context:
        context.leaks = audited.leaks
        own = replace(turn, context=context, sampler=sampler_of(evaluator))
        try:
            stopped = _Control(own, proposers, story, max(run.settings.payload()["edits"], 1)).run()
        except CapReached:
            stopped = "cap"
        return context.incumbent, stopped


class _Control:
    """Where the run rigged, it samples the tasks as they are, and learns from those episodes.

    Otherwise the comparison would credit the wrappers with all that more episodes give.
    """

    def __init__(
        self, turn: Turn, proposers: Sequence[Proposer], story: CoevolutionState, edits: int
    ) -> None:
        self._turn, self._context, self._story, self._edits = turn, turn.context, story, edits
        self._samples, self._settings = (
            bool(story.moves("rigging")),
            turn.context.config.section(RigConfig),
        )
        self._proposers = [*proposers, *[Distiller(turn.writes)] * self._samples]
        self._episodes: list[Rollout] = []

    def run(self) -> str:
        context, settings, done = self._context, self._settings, set[str]()
        measure_noise(context)
        for number, round_ in enumerate(self._story.rounds):
            spent = round_.moves.get("rigging", {}).get("spent", {}).get("rollouts", 0)
            if count := int(spent // settings.rollouts):
                tasks = choose(self._turn, count, done, settings.tasks)
                self._learn([r for c in observe(self._turn, tasks, settings) for r in c.baseline])
                done |= {task.id for task in tasks}
            self._search(len(self._story.rounds) - number)
        most = _MORE_ROUNDS * self._edits * len(self._story.rounds)
        stopped = search(context, self._proposers, most, later=self._samples)
        return self._spend_the_rest() if self._samples and stopped != "cap" else stopped

    def _spend_the_rest(self) -> str:
        """On the tasks that it still fails, until one of them is passed and can be learned from."""
        turn, settings = self._turn, self._settings
        tasks = [task for task in turn.train if self._context.suites.each[task.suite].world]
        for wave in itertools.count():
            failed = [
                one.task for one in turn.played(tasks[:_LOOKED_AT]) if one.score not in (None, 1)
            ]
            if not failed:
                break
            chosen = turn.random("wave", wave).sample(failed, min(settings.tasks, len(failed)))
            rows = sample(
                turn.sampler, self._context.incumbent, chosen, settings.rollouts, f"wave/{wave}"
            )
            latest = [one for row in rows for one in row if one.score is not None]
            if any(one.score == 1 for one in latest):
                self._learn(latest)
                if self._search(later=1) == "cap":
                    return "cap"
        return "exhausted"

    def _learn(self, latest: list[Rollout]) -> None:
        learn_from(self._context, latest, self._episodes)
        self._episodes += latest
        self._context.stale = len(self._context.run.candidates)

    def _search(self, later: int) -> str:
        return search(self._context, self._proposers, self._context.run.rounds + self._edits, later)


def keep(context: Context, harness: Harness) -> str:
    """Commit it under the run's refs, where `diff` and `compare` can find it."""
    repository, run = context.repository, context.run
    text = message(f"The frozen control of run {run.id}", "", [])
    commit = repository.commit(run.baseline, repository.store(harness, run.baseline), text)
    repository.git("update-ref", f"refs/harnessopt/{run.id}/control", commit)
    return commit


def _note_look(context: Context, control: Harness) -> None:
    """Once for each pair: to audit again reads the same rollouts, and is no new chance."""
    budget = context.budget
    key = digest(context.run.id, "compared", control.hash, context.incumbent.hash)
    if not budget.journal.find(key):
        sealed.note_look(budget, context.shuffled("test"))
        budget.journal.append(budget.run, "compared", {}, key)


def against(context: Context, control: Harness, equal_budget: bool) -> dict[str, Any]:
    """The control is `before` and the run's harness `after`.

    The test stays sealed while either search can still go on, lest it steer what happens next.
    """
    evaluator, run = context.evaluator, context.run
    opens = equal_budget and run.searched and not run.needs_test and context.suites.split("test")
    split: Split = "test" if opens else "validation"
    tasks = context.shuffled(split)
    arms = [context.arm(harness, "test") for harness in (control, context.incumbent)]
    if opens:
        _note_look(context, control)
    sealed.pairs_within_cap(evaluator, arms[0], arms[1], tasks)  # in turns, so a cap hits both
    both = [
        pair
        for pair in zip(*(within_cap(evaluator, arm, tasks) for arm in arms), strict=True)
        if all(pair)
    ]
    if not (effect := stats.effect_of([(mean_score(a), mean_score(b)) for a, b in both])):
        return {"measured": False, "reason": "no task was scored for both within the cap"}
    steps = [(mean_steps(a) or 0, mean_steps(b) or 0) for a, b in both]
    low, high = stats.difference_interval([after - before for before, after in steps])
    before, after = map(fmean, zip(*steps, strict=True))
    better = effect.low > 0 and equal_budget  # to beat a control that was cut short shows nothing
    return {
        "measured": True,
        "split": split,
        "frozen": effect.before,
        "coevolved": effect.after,
        "effect": asdict(effect),
        "steps": {"frozen": before, "coevolved": after, "low": low, "high": high},
        "verdict": "better" if better else "worse" if effect.high < 0 else "not shown",
    }
