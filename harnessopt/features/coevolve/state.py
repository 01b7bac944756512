"""A co-evolution, as the journal's events tell it."""

from dataclasses import dataclass, field
from typing import Any

from harnessopt.core.journal.store import Journal

Record = dict[str, Any]


@dataclass
class Round:
    number: int
    begun: Record  # the sides that are awake, and the search's rounds and candidates so far
    moves: dict[str, Record] = field(default_factory=dict)  # by side
    report: Record | None = None


@dataclass
class CoevolutionState:
    start: Record | None = None  # the report from before the first round
    rounds: list[Round] = field(default_factory=list)

    @classmethod
    def read(cls, journal: Journal, run: str) -> "CoevolutionState":
        story = cls()
        for event in journal.events("turned", "moved", "reported", run=run):
            data = event.data
            if event.kind == "turned":
                story.rounds.append(Round(data["round"], data))
            elif event.kind == "moved" and "side" in data:
                story.rounds[-1].moves[data["side"]] = data
            elif event.kind == "reported" and data["round"]:
                story.rounds[-1].report = data
            elif event.kind == "reported":
                story.start = data
        return story

    @property
    def reports(self) -> list[Record]:
        return [one.report for one in self.rounds if one.report]

    def moves(self, side: str | None = None) -> list[Record]:
        return [m for one in self.rounds for name, m in one.moves.items() if side in (None, name)]

    @property
    def written(self) -> frozenset[str]:
        return frozenset(path for move in self.moves() for path in move["files"])

    def made(self, side: str | None = None) -> list[list[list[str]]]:
        """By round: the kind and text of each thing that a side made, or that all did."""
        return [
            [m for name, move in one.moves.items() if side in (None, name) for m in move["made"]]
            for one in self.rounds
        ]
