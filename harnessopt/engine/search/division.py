"""Small suites: which rows teach the proposers, which judge at the gate, and advice on that.

In cross-fitting the train and validation rows are dealt into folds. One fold teaches in each round
and all the others judge, so the gate tests the very edit that would land, on rows that had no part
in it. Verdicts are never pooled across folds: those depend on each other, and pooling them keeps
too many useless edits (benchmarks/small_suites.py). A fold that has taught a kept edit has shaped
the current harness, and through it every later edit, so it never judges again.

Rows go by their fingerprints. The test split and the regression suites take no part. Drafts are
model-written cases, which may teach and never judge.
"""

import random
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from harnessopt.core.journal.run_events import Started
from harnessopt.core.nouns import Task, groups_of
from harnessopt.core.small_suite import SmallSuiteConfig
from harnessopt.engine.search.leaks import LeakCheck
from harnessopt.runtimes.retrieval import Index
from harnessopt.suites.scorers import targets
from harnessopt.suites.splits import joined
from harnessopt.suites.suite import Suites
from harnessopt.suites.tasks import fingerprint

MOST_ROWS = 1000  # past this the gate has all that it reads, and each commit lists its teachers
_NEAR = 0.75  # a cosine over rare words, so a template's wording counts for little
NO_SOURCE = "its source is not a train task"
REPEATED = "it repeats a task or another draft"
NEAR_COPY = "it is a near-copy of a held-out task"
# For the advice on small suites.
FOLDS = 4
_FEW, _FEW_FOR_NOISE = 30, 100  # validation tasks
_FEWEST_ROWS = 20  # below this a fold is too small to learn from
_WORTHWHILE = 1.5  # times as many judges


@dataclass(frozen=True)
class Draft:
    """A model-written case."""

    task: Task
    source: str  # the fingerprint of the one task that its writer saw


@dataclass(frozen=True)
class Division:
    """The folds of a suite. Without any, the suite's own splits stand."""

    folds: Sequence[Sequence[str]] = ()  # each with the rows that always teach
    fewest_judges: int = 0  # as many as the gate would have had without it
    drafts: Sequence[Draft] = field(default=(), repr=False)

    @classmethod
    def recorded(cls, settings: Started, drafts: Sequence[Draft]) -> "Division":
        """The division that a run began with."""
        return cls(**dict(settings.division or ()), drafts=drafts)

    def turns(
        self, suites: Suites, spent: Collection[str], first: int = 0
    ) -> Iterator[tuple[int, list[str]]]:
        """The folds that may teach, from the `first` on, each joined by the rows in `spent`."""
        offered = []
        for step in range(len(self.folds)):
            number = (first + step) % len(self.folds)
            teachers = sorted({*spent, *self.folds[number]})
            enough = len(teachers) == len(spent) or judges(suites, teachers) >= self.fewest_judges
            if enough and teachers not in offered:
                offered.append(teachers)
                yield number, teachers

    def suites(self, own: Suites, teachers: Collection[str]) -> Suites:
        """The suites with these rows and their drafts as the train split."""
        divided = _divided(own, teachers)
        if not self.drafts:
            return divided
        drafted = [draft.task for draft in Admission(divided).admitted(self.drafts)]
        return replace(divided, tasks=divided.tasks + drafted)


def _divided(suites: Suites, teachers: Collection[str]) -> Suites:
    if not (teaching := set(teachers)):
        return suites
    tasks = [
        task
        if task.split == "test"
        else replace(task, split="train" if fingerprint(task) in teaching else "validation")
        for task in suites.tasks
    ]
    return replace(suites, tasks=tasks)


def judges(suites: Suites, teachers: Collection[str]) -> int:
    """How many tasks the gate has while these rows teach."""
    teaching, pool = set(teachers), suites.split("train") + suites.split("validation")
    return len(groups_of(task for task in pool if fingerprint(task) not in teaching))


def rows_of(tasks: Sequence[Task]) -> set[str]:
    """The tasks' fingerprints."""
    return set(map(fingerprint, tasks))


def is_small(suites: Suites) -> bool:
    return len(suites.split("train")) + len(suites.split("validation")) <= MOST_ROWS


def divide(
    suites: Suites, settings: SmallSuiteConfig, spent: Collection[str], seed: int
) -> Division:
    """Deal the rows into folds, if that gives the gate more tasks.

    `spent` rows have shaped the harness already, so they always teach.
    """
    if not (spent or settings.moves_rows):
        return Division()
    train = rows_of(suites.split("train"))
    groups = _grouped_rows(suites.split("train") + suites.split("validation"))
    always = {row for group in groups if not group.isdisjoint(spent) for row in group}
    plain = Division([sorted(train | always)]) if always - train else Division()
    if not (settings.moves_rows and is_small(suites)):
        return plain
    groups = [group for group in groups if not group & always]
    free = [group for group in groups if group & train]
    if settings.folds:
        # A critical validation task vetoes edits in every round, so it must never teach.
        critical = rows_of([task for task in suites.split("validation") if task.critical])
        lent = [group for group in groups if not (group & train or group & critical)]
        free = [group - critical for group in free]
        for rows in (free, lent):  # apart, since only train rows have drafts
            random.Random(seed).shuffle(rows)
        dealt = [(free + lent)[start :: settings.folds] for start in range(settings.folds)]
    else:  # whatever the seed, so that drafts and later runs meet the same rows
        dealt = [free[: max((settings.train_rows or 0) - len(always), 0)]]

    usual = judges(suites, train | always)
    folds = [sorted(always.union(*fold)) for fold in dealt if fold or always]
    gainful = [fold for fold in folds if judges(suites, fold) > usual]
    return Division(gainful, usual) if gainful else plain


def _grouped_rows(tasks: Sequence[Task]) -> list[set[str]]:
    """The fingerprints that must stay in one fold, lest a row judge what its twin has taught."""
    rows = sorted(rows_of(tasks))
    place = {row: number for number, row in enumerate(rows)}
    links = ([place[fingerprint(task)] for task in group] for group in groups_of(tasks))
    return sorted(({rows[n] for n in found} for found in joined(len(rows), links)), key=min)


class Admission:
    """Lets drafts in one at a time, under one division of the user's own tasks."""

    def __init__(self, suites: Suites) -> None:
        self._suites, self._leaks = suites, LeakCheck.of(suites)
        self._train = set(map(fingerprint, suites.split("train")))
        self._known = set(self._train)

    @cached_property
    def _index(self) -> Index:
        """The user's tasks, the held-out ones first."""
        return Index([t.text for t in (*self._suites.held_out, *self._suites.split("train"))])

    def refusal(self, draft: Draft) -> str | None:
        """Why the draft is left out, naming no task, or None to let it in."""
        task = draft.task
        if draft.source not in self._train:
            return NO_SOURCE
        if fingerprint(task) in self._known:
            return REPEATED
        likeness = self._index.similarities(task.text)[: len(self._suites.held_out)]
        quotes = any(map(self._leaks.quotes_held_out, [task.text, *targets(task)]))
        if quotes or max(likeness, default=0) >= _NEAR or fingerprint(task) in self._held_out:
            return NEAR_COPY
        self._known.add(fingerprint(task))
        return None

    @cached_property
    def _held_out(self) -> set[str]:
        """Their fingerprints, since an input of symbols alone has no words to be alike by."""
        return set(map(fingerprint, self._suites.held_out))

    def admitted(self, drafts: Iterable[Draft]) -> list[Draft]:
        return [draft for draft in drafts if not self.refusal(draft)]


def folds_may_help(train: int, validation: int) -> bool:
    """Whether folds might give the gate many more tasks, by the sizes alone."""
    rows = train + validation
    enough = rows * (FOLDS - 1) // FOLDS >= validation * _WORTHWHILE
    return validation < _FEW and rows >= _FEWEST_ROWS and enough


def advice_on_folds(judges: int, usual: int) -> list[str]:
    advice = (
        f"With `small_suite: {{folds: {FOLDS}}}` in harness.yaml, up to {judges} tasks would judge "
        f"each edit in place of {usual}, and fewer would teach it."
    )
    return [advice] * (judges >= usual * _WORTHWHILE)


def advice_on_trials(
    trials: int, validation: int, deterministic: bool, rescored: int
) -> str | None:
    """Advice on `trials`. `rescored` tasks scored otherwise on a second try."""
    if deterministic and trials > 1:
        return (
            f"The model gave the same replies twice, so `trials: {trials}` may be paying "
            "for copies. If it always does, `trials: 1` shows as much."
        )
    if rescored and trials == 1 and validation < _FEW_FOR_NOISE:
        return (
            f"The model is noisy: {rescored} task(s) scored differently on a second try. In a "
            "new run, `trials: 3` in harness.yaml would let the gate see smaller gains, for "
            "three times its rollouts."
        )
    return None
