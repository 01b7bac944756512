"""The events that follow a run's search: pruning, the sealed test, and what became of it."""

from typing import ClassVar

from harnessopt.core.config import Caps
from harnessopt.core.journal.event import Event
from harnessopt.core.journal.events import Spent
from harnessopt.core.metrics import WithMetrics
from harnessopt.core.nouns import Effect
from harnessopt.core.result import Result


class Searched(Event):
    """The search has ended for this reason."""

    kind: ClassVar[str] = "searched"
    stopped: str


class RemovedPiece(Result):
    kind: str
    path: str
    text: str
    reason: str
    line: int | None


class Removals(Event):
    """What pruning would take out. The `Proposed` that does so comes next."""

    kind: ClassVar[str] = "removals"
    pieces: list[RemovedPiece]
    considered: int


class Contribution(Result):
    """What one kept edit adds to the final harness."""

    optional = ("note",)
    id: str
    effect: Effect | None
    note: str | None = None  # why there is no effect


class Pruned(Event):
    """Pruning is finished for this commit."""

    kind: ClassVar[str] = "pruned"
    commit: str
    contributions: list[Contribution]


class ExpenseChange(Result):
    """The mean expense of a rollout before and after."""

    unit: str
    before: float
    after: float
    change: float  # as a share of `before`
    p: float  # that the second side is cheaper


class Saving(ExpenseChange):
    """The sealed test of a run that minimizes an expense."""

    loss: float  # the most score that may have been lost
    margin: float
    tasks_needed: int | None = None  # to rule out a loss of the margin


class Tested(Event, WithMetrics):
    """The sealed test's result. Its first fields are those of an `Effect`."""

    kind: ClassVar[str] = "tested"
    optional = ("objective", "covers", "by", "metric", "harm", "broken")
    tasks: int
    unscored: int
    before: float
    after: float
    gain: float
    low: float
    high: float
    objective: Saving | None = None
    metric: str | None = None  # what the effect is of, if not the score
    harm: str | None = None  # clear harm to a label or a slice
    broken: list[str] | None = None  # limits of `require`
    verified: bool
    conclusive: bool  # False if too many tasks went unscored
    caps: Caps
    p: float
    threshold: float
    reused: bool  # whether the threshold is stricter, since these tasks were used before
    available: int  # test tasks, of which the cap may have paid for fewer
    commit: str
    fingerprints: list[str]
    spent: Spent
    # A later run tests its own start, and that stands for the edits of this one.
    covers: str | None = None
    by: str | None = None

    @property
    def cut_short(self) -> bool:
        """Whether the cap left some test tasks unplayed."""
        return self.tasks + self.unscored < self.available


class Rebased(Event):
    """The run starts from its rollback of an earlier run's edits."""

    kind: ClassVar[str] = "rebased"
    baseline: str


class Lapsed(Event):
    """The user took the run's edits out before any test of them."""

    kind: ClassVar[str] = "lapsed"
