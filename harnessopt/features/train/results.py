"""What the `train` commands return."""

from typing import Any, Literal

from harnessopt.core.nouns import Briefing
from harnessopt.core.result import CommandResult, Interruptible, Result
from harnessopt.engine.results import SpendTotals
from harnessopt.features.train.events import Contested, Promotion, SearchOutcome, StageOutcome
from harnessopt.features.train.versions import Role


class ExportedDatasets(CommandResult):
    out: str
    rows: dict[str, int]  # by dataset
    left_out: dict[str, int]  # edits, by the reason
    notes: list[str]


class LoopOutcome(StageOutcome):
    promotions: list[Promotion]
    editor: str | None  # the version that is promoted now
    model: str | None
    search: SearchOutcome  # the last one

    @property
    def capped(self) -> bool:
        return self.search.capped


class NoWorker(StageOutcome):
    """`train worker` found nothing to learn from."""

    version: None = None
    promoted: Literal[False] = False
    reason: str


class TrainResult(Interruptible, SpendTotals):
    """In its JSON, the keys of `outcome` are among its own."""

    training: str
    command: str
    stopped: Literal["done", "cap", "interrupted"]
    stages: dict[str, StageOutcome]
    outcome: StageOutcome | None  # None if it was stopped before it had one
    minutes: float

    def _arranged(self, fields: dict[str, Any]) -> dict[str, Any]:
        outcome: dict[str, Any] = fields.pop("outcome") or {}
        return outcome | super()._arranged(fields)


class ListedVersion(Result):
    """A version, with what its `Card` says of it."""

    name: str
    model: str
    current: bool
    role: Role
    method: str
    base: str
    training: str
    stage: str
    steps: int
    briefing: Briefing | None
    contest: Contested | None  # its last one


class VersionList(CommandResult):
    editors: list[ListedVersion]
    workers: list[ListedVersion]


class PromotionUndone(CommandResult):
    role: Role
    was: str | None
    current: str | None
    dangling: bool  # whether `harness.yaml` names the promoted version, and none is left
