"""The frozen control: the same search from the same start, with every other side held still."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from harnessopt.core import stats
from harnessopt.core.config import Caps
from harnessopt.core.errors import CapReached
from harnessopt.core.journal.events import Phase
from harnessopt.core.nouns import Rollout, Split, digest
from harnessopt.engine.search import sealed
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.loop import search
from harnessopt.engine.search.scratch import scratch_search
from harnessopt.engine.search.verdicts import measure_noise
from harnessopt.evaluate.evaluator import Evaluator, mean_score
from harnessopt.features.coevolve.episodes import mean_steps, within_cap
from harnessopt.features.coevolve.events import (
    ControlCompared,
    ControlNotCompared,
    ControlSearched,
    ControlTested,
    FrozenControl,
    NotMeasured,
    SideSettings,
    StepsCompared,
)
from harnessopt.features.coevolve.rigging.distiller import Distiller
from harnessopt.features.coevolve.rigging.rigger import choose, observe
from harnessopt.features.coevolve.rigging.validate import sample
from harnessopt.features.coevolve.rounds import learn_from, sampler_of
from harnessopt.features.coevolve.settings import RigConfig
from harnessopt.features.coevolve.side import Toolkit
from harnessopt.features.coevolve.state import CoevolutionState
from harnessopt.harness.branch import message
from harnessopt.harness.snapshot import Harness
from harnessopt.models.budget import Budget, Spend, read_spend
from harnessopt.propose.base import Proposer

_COMPARISON = 0.25  # of the control's share, for the test of the two harnesses
_MORE_ROUNDS = 3  # times the run's own, which the control may go on to while its budget lasts
_LOOKED_AT = 32  # train tasks, for failures to sample again


class FrozenControlAudit:
    """Searches for the control, or reuses an earlier audit's, and compares the run with it."""

    def __init__(
        self, toolkit: Toolkit, proposers: Sequence[Proposer], state: CoevolutionState
    ) -> None:
        self._toolkit, self._proposers, self._state = toolkit, proposers, state
        self.spent = Spend()  # by the search, which the audit's own budget does not count

    def measure(self, changed: Sequence[str]) -> FrozenControl:
        """`changed` names what differs in the project since the run."""
        context, state = self._toolkit.context, self._state
        if not (state.reports and state.moves()):
            return NotMeasured(reason="no other side moved in this run")
        if not context.suites.split("validation"):
            return NotMeasured(reason="with no validation task it could keep no edit")
        if changed:
            return NotMeasured(reason=f"{' and '.join(changed)} changed since the run")
        name = f"{context.run.id}-control-{len(state.reports)}"
        key = digest(name, state.reports[-1].spent.rollouts)
        stored = context.journal.find(key)
        control = stored.read(ControlSearched) if stored else None
        if not (control and context.repository.resolve(control.commit)):
            control = self._search(name)
            context.journal.append(name, control, key=key if control.equal_budget else None)
        return _compared(context, control)

    def _search(self, name: str) -> ControlSearched:
        """Search on a budget of its own, under `name`.

        So it gets no rollout free from the cache, and a later audit goes on from this one.
        """
        context, equal = self._toolkit.context, self._state.reports[-1].spent
        budget = context.budget
        own = Budget(Caps(), budget.journal, name)
        room = (before := read_spend(budget.journal, name)) + budget.left * (1 - _COMPARISON)
        own.limit = replace(room, rollouts=min(room.rollouts, equal.rollouts))
        own.stopping, own.tokens = budget.stopping, budget.tokens
        budget.journal.append(budget.run, Phase(phase="control"))
        evaluator = replace(context.evaluator, budget=own)
        harness, stopped = _frozen_search(self._toolkit, evaluator, self._proposers, self._state)
        self.spent = replace(own.spent - before, minutes=0)  # the audit's clock ran meanwhile
        budget.kept_back += self.spent
        budget.estimated |= own.estimated
        return ControlSearched(
            commit=_commit(context, harness),
            equal_budget=stopped != "cap" or own.spent.rollouts >= equal.rollouts,
            stopped=stopped,
            budget=equal,
            spent=own.spent.recorded(),
        )


def _frozen_search(
    toolkit: Toolkit, evaluator: Evaluator, proposers: Sequence[Proposer], state: CoevolutionState
) -> tuple[Harness, str]:
    """Returns the control's last harness, and why it stopped. `evaluator` has its own budget."""
    audited, suites, run = toolkit.context, evaluator.suites, toolkit.context.run
    unsealed = replace(suites, tasks=[task for task in suites.tasks if task.split != "test"])
    evaluator = replace(evaluator, suites=unsealed, reuse=False)
    start, name, seed = audited.harness(run.baseline), evaluator.budget.run, run.settings.seed
    with scratch_search(evaluator, audited.config, start, name, seed) as context:
        context.leaks = audited.leaks
        own = replace(toolkit, context=context, sampler=sampler_of(evaluator))
        try:
            edits = max(run.settings.extras(SideSettings).edits, 1)
            stopped = _ControlSearch(own, proposers, state, edits).run()
        except CapReached:
            stopped = "cap"
        return context.incumbent, stopped


class _ControlSearch:
    """The run's rounds again, without the sides.

    Where the run rigged tasks, this samples them unwrapped and learns from those episodes.
    Otherwise the comparison would credit the wrappers with all that more episodes give.
    """

    def __init__(
        self, toolkit: Toolkit, proposers: Sequence[Proposer], state: CoevolutionState, edits: int
    ) -> None:
        self._toolkit, self._context, self._state, self._edits = (
            toolkit,
            toolkit.context,
            state,
            edits,
        )
        self._samples = bool(state.moves("rigging"))
        self._settings = toolkit.context.config.section(RigConfig)
        self._proposers = [*proposers, *[Distiller(toolkit.writes)] * self._samples]
        self._episodes: list[Rollout] = []

    def run(self) -> str:
        context, settings, done = self._context, self._settings, set[str]()
        measure_noise(context)
        for number, round_ in enumerate(self._state.rounds):
            move = round_.moves.get("rigging")
            if move and (count := move.spent.rollouts // settings.rollouts):
                tasks = choose(self._toolkit, count, done, settings.tasks)
                self._learn(
                    [r for c in observe(self._toolkit, tasks, settings) for r in c.baseline]
                )
                done |= {task.id for task in tasks}
            self._search(len(self._state.rounds) - number)
        most = _MORE_ROUNDS * self._edits * len(self._state.rounds)
        stopped = search(context, self._proposers, most, later=self._samples)
        return self._spend_the_rest() if self._samples and stopped != "cap" else stopped

    def _spend_the_rest(self) -> str:
        """Sample the tasks that still fail, until one is passed and can be learned from."""
        toolkit, settings = self._toolkit, self._settings
        tasks = [task for task in toolkit.train if self._context.suites.each[task.suite].world]
        for wave in itertools.count():
            failed = [
                one.task for one in toolkit.played(tasks[:_LOOKED_AT]) if one.score not in (None, 1)
            ]
            if not failed:
                break
            chosen = toolkit.random("wave", wave).sample(failed, min(settings.tasks, len(failed)))
            rows = sample(
                toolkit.sampler, self._context.incumbent, chosen, settings.rollouts, f"wave/{wave}"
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


def _commit(context: Context, harness: Harness) -> str:
    """Commit the control under the run's refs, where `diff` and `compare` can find it."""
    repository, run = context.repository, context.run
    text = message(f"The frozen control of run {run.id}", "", [])
    commit = repository.commit(run.baseline, repository.store(harness, run.baseline), text)
    repository.git("update-ref", f"refs/harnessopt/{run.id}/control", commit)
    return commit


def _note_look(context: Context, control: Harness) -> None:
    """Record the use of the sealed test, once for each pair of harnesses.

    A second audit reads the same rollouts, and so is no new chance to pass.
    """
    budget = context.budget
    key = digest(context.run.id, "compared", control.hash, context.incumbent.hash)
    if not budget.journal.find(key):
        sealed.note_look(budget, context.shuffled("test"))
        budget.journal.append(budget.run, ControlTested(), key=key)


def _compared(context: Context, searched: ControlSearched) -> ControlCompared | ControlNotCompared:
    """Compare the run's harness with the control.

    The test stays sealed while either search can still go on, lest it steer what happens next.
    """
    evaluator, run = context.evaluator, context.run
    control, equal_budget = context.harness(searched.commit), searched.equal_budget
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
    played, scores = [a[0].task for a, _ in both], [(mean_score(a), mean_score(b)) for a, b in both]
    if not (effect := stats.effect_of(stats.by_group(played, scores))):
        reason = "no task was scored for both within the cap"
        return ControlNotCompared(**dict(searched), reason=reason)
    steps = [(mean_steps(a) or 0, mean_steps(b) or 0) for a, b in both]
    low, high = stats.difference_interval(stats.differences(stats.by_group(played, steps)))
    before, after = map(fmean, zip(*steps, strict=True))
    better = effect.low > 0 and equal_budget  # to beat a control that was cut short shows nothing
    return ControlCompared(
        **dict(searched),
        split=split,
        frozen=effect.before,
        coevolved=effect.after,
        effect=effect,
        steps=StepsCompared(frozen=before, coevolved=after, low=low, high=high),
        verdict="better" if better else "worse" if effect.high < 0 else "not shown",
    )
