"""Progress for a callback, read from the journal's events."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from harnessopt.api.errors import in_python_terms
from harnessopt.core.journal.event import Stored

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
    def __init__(self, tell: Callable[[Progress], None]) -> None:
        self._tell, self._cost, self._rollouts = tell, 0.0, 0
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(in_python_terms(text))
        self._say("note", self.notes[-1])

    def watch(self, event: Stored) -> None:
        data = event.data
        for text in data.get("notes", ()):
            self.note(text)
        match event.kind:
            case "note":
                self.note(data["text"])
            case "plan":
                self._cost = data["spent"]["cost"]
                for text in data["warnings"]:
                    self.note(text)
            case "settled":
                self._cost += data["cost"]
            case "phase":
                self._say("phase", data["phase"])
            case "rollout":
                self._rollouts += 1
                self._say("rollout", f"{data['task']}: {data['error'] or data['score']}")
            case "proposed":
                self._say("proposed", f"{data['id']}: {data['rationale']}")
            case "judged":
                self._say("judged", f"{data['id']} {data['outcome']}: {data['reason']}")
            case "landed":
                self._say("landed", data["commit"])

    def _say(self, kind: Kind, text: str) -> None:
        self._tell(Progress(kind, text, self._cost, self._rollouts))
