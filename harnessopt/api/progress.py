"""Progress for a callback, read from the journal's events."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from harnessopt.api.errors import in_python_terms
from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.events import EditLanded, Note, Phase, Played, Settled, WithNotes
from harnessopt.core.journal.run_events import Judged, Planned, Proposed

Kind = Literal["note", "phase", "rollout", "proposed", "judged", "landed"]


@dataclass(frozen=True)
class Progress:
    """One thing that happened, and the totals so far."""

    kind: Kind
    text: str
    cost: float
    rollouts: int  # finished in this call

    def __str__(self) -> str:
        return f"[{self.rollouts} rollouts, ${self.cost:.4f}] {self.kind}: {self.text}"


class Follower:
    """Listens to the journal, and tells the callback."""

    def __init__(self, tell: Callable[[Progress], None]) -> None:
        self._tell, self._cost, self._rollouts = tell, 0.0, 0
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(in_python_terms(text))
        self._say("note", self.notes[-1])

    def watch(self, stored: Stored) -> None:
        for text in stored.read(WithNotes).notes:
            self.note(text)
        match event := stored.event:
            case Note():
                self.note(event.text)
            case Planned():
                self._cost = event.spent.cost
                for text in event.warnings:
                    self.note(text)
            case Settled():
                self._cost += event.cost
            case Phase():
                self._say("phase", event.phase)
            case Played():
                self._rollouts += 1
                self._say("rollout", f"{event.task}: {event.error or event.score}")
            case Proposed():
                self._say("proposed", f"{event.id}: {event.rationale}")
            case Judged():
                self._say("judged", f"{event.id} {event.outcome}: {event.reason}")
            case EditLanded():
                self._say("landed", event.commit)

    def _say(self, kind: Kind, text: str) -> None:
        self._tell(Progress(kind, text, self._cost, self._rollouts))
