"""The report's section on trainings."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.events import Stopped
from harnessopt.core.journal.store import Journal
from harnessopt.engine.feature import ReportSection
from harnessopt.features.train.events import (
    Demoted,
    SearchBegun,
    StageBegun,
    StageEnded,
    StageOutcome,
    Stepped,
    TrainingBegun,
)
from harnessopt.models.budget import Spend, read_spend

MOST_TRAININGS = 10
_MOST_POINTS = 200


@dataclass(frozen=True)
class Curve:
    """The loss, or the mean reward where there is one, over a stage's steps."""

    measure: str
    role: str | None
    line: str  # points on a plot 100 by 100
    low: float
    high: float
    first: tuple[int, float]  # a step and its value
    last: tuple[int, float]
    of: int


@dataclass
class ShownStage:
    name: str
    result: StageOutcome | None = None  # None if it has not ended
    steps: dict[int, Stepped] = field(default_factory=dict)

    @property
    def curves(self) -> list[Curve]:
        """One for each role: the Proposer's and the Reflector's rewards are on different scales."""
        steps = self.steps.values()
        roles = dict.fromkeys(step.role for step in steps)
        curves = (_curve([one for one in steps if one.role == role]) for role in roles)
        return list(filter(None, curves))


@dataclass(frozen=True)
class ShownTraining:
    id: str
    time: float
    command: str
    stopped: str | None
    spent: Spend
    stages: list[ShownStage]


def section(journal: Journal) -> ReportSection:
    """The harness's last trainings and its rollbacks, newest first. They belong to no one run."""
    begun = {one.run: one for one in journal.events(TrainingBegun)}
    found: list[ShownTraining | Stored[Demoted]] = [
        *(_training(journal, one) for one in list(begun.values())[-MOST_TRAININGS:]),
        *journal.events(Demoted),
    ]
    found.sort(key=lambda one: -one.time)
    return ReportSection("training", "Training", {"trainings": found} if found else {})


def _training(journal: Journal, begun: Stored[TrainingBegun]) -> ShownTraining:
    stages: dict[str, ShownStage] = {}
    stopped = None
    for stored in journal.events(StageBegun, Stepped, StageEnded, Stopped, run=begun.run):
        match event := stored.event:
            case StageBegun():
                stages.setdefault(event.stage, ShownStage(event.stage))
            case Stepped() if event.loss is not None:
                stages[event.stage].steps[event.step] = event  # one taken again counts once
            case StageEnded():
                stages[event.stage].result = event.result
            case Stopped():
                stopped = event.stopped if stored.id > begun.id else None
    searches = {one.event.run for one in journal.events(SearchBegun, run=begun.run)}
    spent = sum((read_spend(journal, run) for run in (begun.run, *searches)), Spend())
    command = begun.event.command
    return ShownTraining(begun.run, begun.time, command, stopped, spent, list(stages.values()))


def _values(steps: Sequence[Stepped]) -> Iterator[tuple[int, float]]:
    for step in steps:
        given = [step.loss] if step.rewards is None else step.rewards
        if known := [one for one in given if one is not None and math.isfinite(one)]:
            yield step.step, fmean(known)


def _curve(steps: Sequence[Stepped]) -> Curve | None:
    if not (values := sorted(_values(steps))):
        return None
    size = math.ceil(len(values) / _MOST_POINTS)
    groups = (values[start : start + size] for start in range(0, len(values), size))
    means = [(group[-1][0], fmean(value for _, value in group)) for group in groups]
    low, high = (pick(value for _, value in means) for pick in (min, max))
    first, last = means[0][0], means[-1][0]
    line = (
        f"{100 * (step - first) / (last - first or 1):.1f},"
        f"{100 - 100 * (value - low) / (high - low) if high > low else 50:.1f}"
        for step, value in means
    )
    return Curve(
        measure="Loss" if steps[0].rewards is None else "Mean reward",
        role=steps[0].role,
        line=" ".join(line),
        low=low,
        high=high,
        first=values[0],
        last=values[-1],
        of=steps[-1].of,
    )
