"""A co-evolution's rounds so far, read from the journal."""

from dataclasses import dataclass, field

from harnessopt.core.journal.events import Moved
from harnessopt.core.journal.store import Journal
from harnessopt.features.coevolve.events import Made, RoundBegun, RoundReported, SideMoved


@dataclass
class RoundState:
    begun: RoundBegun
    moves: dict[str, SideMoved] = field(default_factory=dict)  # by side
    report: RoundReported | None = None  # None until it has ended

    @property
    def number(self) -> int:
        return self.begun.round


@dataclass
class CoevolutionState:
    start: RoundReported | None = None  # the report from before the first round
    rounds: list[RoundState] = field(default_factory=list)

    @classmethod
    def read(cls, journal: Journal, run: str) -> "CoevolutionState":
        state = cls()
        for stored in journal.events(RoundBegun, Moved, RoundReported, run=run):
            match event := SideMoved.of(stored) or stored.event:
                case RoundBegun():
                    state.rounds.append(RoundState(event))
                case SideMoved():
                    state.rounds[-1].moves[event.side] = event
                case RoundReported(round=0):
                    state.start = event
                case RoundReported():
                    state.rounds[-1].report = event
        return state

    @property
    def reports(self) -> list[RoundReported]:
        """The reports of the rounds that have ended."""
        return [one.report for one in self.rounds if one.report]

    @property
    def reports_from_start(self) -> list[RoundReported]:
        return [self.start, *self.reports] if self.start else self.reports

    def moves(self, side: str | None = None) -> list[SideMoved]:
        return [m for one in self.rounds for name, m in one.moves.items() if side in (None, name)]

    @property
    def written(self) -> frozenset[str]:
        """The paths that the sides have written."""
        return frozenset(path for move in self.moves() for path in move.files)

    def made(self, side: str | None = None) -> list[list[Made]]:
        """What one side made in each round, or what all did."""
        return [
            [m for name, move in one.moves.items() if side in (None, name) for m in move.made]
            for one in self.rounds
        ]
