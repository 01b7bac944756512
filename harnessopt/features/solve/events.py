"""What `solve` stores in the journal."""

from typing import ClassVar

from harnessopt.core.journal.event import Event


class Solved(Event):
    """A task's result was written to its folder."""

    kind: ClassVar[str] = "solved"
    task: str
    output: str | None
