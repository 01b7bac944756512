"""Which rows of a small suite teach the proposers, and which judge at the gate.

In cross-fitting the train and validation rows are dealt into folds. One fold teaches in each round
and all the others judge, so the gate tests the very edit that would land, on rows that had no part
in it. Verdicts are never pooled across folds: those depend on each other, and pooling them keeps
too many useless edits (benchmarks/small_suites.py). A fold that has taught a kept edit has shaped
the incumbent, and through it every later edit, so it never judges again.

Rows go by their fingerprints. The test split and the regression suites take no part.
"""

import random
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from harnessopt.core.journal.run_events import Started
from harnessopt.core.nouns import Task
from harnessopt.core.small_suite import SmallSuiteConfig
from harnessopt.engine.search.drafts import Admission, Draft, fingerprint
from harnessopt.suites.suite import Suites

MOST_ROWS = 1000  # past this the gate has all that it reads, and each commit lists its teachers


@dataclass(frozen=True)
class Division:
    """Without folds, the suite's own splits stand."""

    folds: Sequence[Sequence[str]] = ()  # each with the rows that always teach
    fewest_judges: int = 0  # as many as the gate would have had without it
    drafts: Sequence[Draft] = field(default=(), repr=False)

    @classmethod
    def recorded(cls, settings: Started, drafts: Sequence[Draft]) -> "Division":
        """As a run began with it."""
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
        """With these rows and their drafts as the train split."""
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
    return sum(fingerprint(task) not in teaching for task in pool)


def rows_of(tasks: Sequence[Task]) -> set[str]:
    return set(map(fingerprint, tasks))


def is_small(suites: Suites) -> bool:
    return len(suites.split("train")) + len(suites.split("validation")) <= MOST_ROWS


def divide(
    suites: Suites, settings: SmallSuiteConfig, spent: Collection[str], seed: int
) -> Division:
    """`spent` rows have shaped the harness already. The gate never gets fewer judges by it."""
    if not (spent or settings.moves_rows):
        return Division()
    train, validation = rows_of(suites.split("train")), rows_of(suites.split("validation"))
    always = (train | validation) & {*spent}
    plain = Division([sorted(train | always)]) if always - train else Division()
    if not (settings.moves_rows and is_small(suites)):
        return plain
    free = sorted(train - always)
    if settings.folds:
        # A critical validation task vetoes edits in every round, so it must never teach.
        critical = rows_of([task for task in suites.split("validation") if task.critical])
        lent = sorted(validation - always - critical)
        for rows in (free, lent):  # apart, since only train rows have drafts
            random.Random(seed).shuffle(rows)
        dealt = [(free + lent)[start :: settings.folds] for start in range(settings.folds)]
    else:  # whatever the seed, so that drafts and later runs meet the same rows
        dealt = [free[: max((settings.train_rows or 0) - len(always), 0)]]

    usual = judges(suites, train | always)
    folds = [sorted({*always, *fold}) for fold in dealt if fold or always]
    gainful = [fold for fold in folds if judges(suites, fold) > usual]
    return Division(gainful, usual) if gainful else plain
