"""Score against spend: which points there are, and where each lies, in percent of the plot."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from harnessopt.core.stats import TIE, mean_interval
from harnessopt.engine.history.summary import RunSummary
from harnessopt.views.report.spending import TEST, Spending
from harnessopt.views.report.words import money, whole

_MOST_LABELS = 8


@dataclass(frozen=True)
class Point:
    name: str
    kind: str  # start, kept, dropped, test-before or test-after
    split: str
    spent: float
    score: float
    tasks: int
    rival: float | None = None  # the score of the harness that it had to beat, on the same tasks

    @cached_property
    def interval(self) -> tuple[float, float]:
        return mean_interval([min(max(self.score, 0), 1)] * self.tasks)


@dataclass(frozen=True)
class Chart:
    paid: bool
    searched: list[Point]
    tested: list[Point]
    most: float

    def x(self, spent: float) -> float:
        return round(100 * spent / self.most, 2)

    def y(self, score: float) -> float:
        low, *_, high = self.levels
        return round(100 * (high - score) / (high - low), 2)

    def amount(self, spent: float) -> str:
        return money(spent, self.most / 2) if self.paid else whole(spent)

    @cached_property
    def levels(self) -> list[float]:
        """The round scores that label the axis. They span only the bars, so small gains show."""
        points = self.searched + self.tested
        ends = [100 * n for one in points for n in (*one.interval, one.rival) if n is not None]
        low, high = min(ends, default=0), max(ends, default=100)
        step = next((n for n in (1, 2, 5, 10) if high - low <= 5 * n), 20)
        first, last = math.floor(low / step + TIE), math.ceil(high / step - TIE)
        return [n * step / 100 for n in range(first, max(last, first + 1) + 1)]

    @property
    def ticks(self) -> list[tuple[float, str]]:
        power = 10.0 ** math.floor(math.log10(self.most / 4))
        step = next(power * n for n in (1, 2, 5, 10) if self.most / (power * n) <= 4)
        step = step if self.paid else max(step, 1)
        places = [step * n for n in range(int(self.most / step) + 1)]
        return [(one, money(one, 15 * step) if self.paid else whole(one)) for one in places]

    @property
    def line(self) -> list[Point]:
        """The points of the start and of each kept edit."""
        return [one for one in self.searched if one.kind != "dropped"]

    @property
    def labelled(self) -> list[Point]:
        """The points that stand far enough apart to be named."""
        named: list[Point] = []
        for one in self.searched if len(self.searched) <= _MOST_LABELS else self.line:
            if not named or self.x(one.spent - named[-1].spent) >= 100 / _MOST_LABELS:
                named.append(one)
        return named


def chart(summary: RunSummary, spending: Spending) -> Chart:
    """Plot the score against dollars, or against rollouts where the models are free."""
    paid = spending.total.cost > 0
    until = {name: one.cost if paid else one.rollouts for name, one in spending.until.items()}
    search, tested = spending.searched or spending.total, []
    most = max(
        [
            search.cost if paid else search.rollouts,
            *(until.get(one.id, 0) for one in summary.candidates),
        ]
    )
    if test := summary.test:
        tested = [
            Point(side, f"test-{side}", "test", until[TEST], score, test.effect.tasks)
            for side, score in (("before", test.effect.before), ("after", test.effect.after))
        ]
    searched = sorted(_at_gate(summary, until), key=lambda one: one.spent)
    return Chart(paid, searched, tested, most * 1.04 or 1)


def _at_gate(summary: RunSummary, until: Mapping[str, float]) -> Iterator[Point]:
    """The points measured at the gate. A regression suite's scores are on another scale."""
    gated = [(one, one.effect) for one in summary.candidates if one.stage == "gate" and one.effect]
    if of_start := [effect for one, effect in gated if one.base == summary.baseline]:
        widest = max(of_start, key=lambda effect: effect.tasks)
        yield Point("start", "start", "validation", 0, widest.before, widest.tasks)
    for one, effect in gated:
        if one.line[-1:] in ([], [one.id]):  # a line is one point, named for its last edit
            kind, spent = "kept" if one.landed else "dropped", until.get(one.id, 0)
            yield Point(
                one.id, kind, "validation", spent, effect.after, effect.tasks, effect.before
            )
