"""What a run minimizes when its objective is an expense, and how that is judged."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from harnessopt.core import stats
from harnessopt.core.config import Config
from harnessopt.core.journal.result_events import ExpenseChange
from harnessopt.core.nouns import Rollout, Task
from harnessopt.evaluate.metrics import expenses_of
from harnessopt.models.base import Model

DEFAULT_MARGIN = 0.05


def margin_of(config: Config) -> float:
    """The loss of score that a saving or a removal may hide, however few the tasks."""
    return config.margin or DEFAULT_MARGIN


@dataclass(frozen=True)
class Expense:
    """What a rollout takes, by one measure."""

    objective: str  # one of `EXPENSES`
    model: Model

    @property
    def unit(self) -> str:
        units = {"cost": "dollars" if self.model.paid else "tokens", "latency": "seconds"}
        return units.get(self.objective, self.objective)

    def of(self, rollout: Rollout) -> float:
        name = "tokens" if self.unit == "tokens" else self.objective
        return expenses_of(rollout, self.model).get(name, 0)

    def mean(self, rollouts: Sequence[Rollout]) -> float | None:
        scored = [self.of(one) for one in rollouts if one.score is not None]
        return fmean(scored) if scored else None

    def savings(self, results: Sequence[tuple[Rollout, Rollout]]) -> list[float]:
        """The saving on each pair of rollouts, as a share of the mean expense before."""
        usual = fmean([self.of(before) for before, _ in results] or [0]) or 1
        return [(self.of(before) - self.of(after)) / usual for before, after in results]

    def change(self, share: float) -> str:
        return f"{share:+.0%} in {self.unit}"

    def compared(self, tasks: Sequence[Task], pairs: Sequence[stats.Pair]) -> ExpenseChange:
        """Means for each rollout, and the p-value that the second side is cheaper."""
        both = [(a, b) for a, b in pairs if a is not None and b is not None] or [(0, 0)]
        before, after = (fmean(side) for side in zip(*both, strict=True))
        whole = [(None, None) if None in pair else pair for pair in pairs]
        added = stats.differences(stats.by_group(tasks, whole))
        p = stats.p_value([-one / (before or 1) for one in added])
        change = after / before - 1 if before else float(after > 0)
        return ExpenseChange(unit=self.unit, before=before, after=after, change=change, p=p)
