"""What `transfer` measured, as the journal stores it."""

from typing import ClassVar

from harnessopt.core.journal.event import Event
from harnessopt.engine.results import SpendSummary, WithEffect


class TransferRow(WithEffect):
    """The gain on one model and one suite."""

    model: str
    suite: str
    capped: bool  # whether the cap left some of its tasks out


class Transfer(SpendSummary):
    """What both the event and the command's result hold."""

    before: str  # the commit of the harness that the gain is measured from
    split: str | None
    results: list[TransferRow]
    stopped: str | None


class Transferred(Event, Transfer):
    """A finished `transfer`, kept for the report."""

    kind: ClassVar[str] = "transferred"
    version: int = 1
    harness: str  # the content hash of the one that it measured
