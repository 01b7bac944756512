"""The state of a run, rebuilt from its events. So a resumed run is as an unbroken one would be."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from harnessopt.core.journal.candidate import LINE, NOT_JUDGED, OVERTAKEN, Candidate
from harnessopt.core.journal.event import Event, Stored
from harnessopt.core.journal.events import EditLanded, RolledBack, Stopped
from harnessopt.core.journal.result_events import Lapsed, Pruned, Rebased, Searched, Tested
from harnessopt.core.journal.run_events import (
    Climbed,
    Declined,
    Divided,
    Entered,
    Gated,
    GateMetrics,
    Gating,
    Held,
    Joined,
    Judged,
    NoiseMeasured,
    Observed,
    Proposed,
    Raced,
    Reflected,
    Reflection,
    Released,
    Restacked,
    Resumed,
    ScoreAndCost,
    Seen,
    Skipped,
    Started,
    Swept,
    Turned,
    Weighed,
)
from harnessopt.core.journal.store import Journal, Kind
from harnessopt.core.metrics import EXPENSES
from harnessopt.core.nouns import Verdict

# The events that change a run.
_KINDS = (
    *(Started, Resumed, Rebased, Stopped),
    *(Divided, Observed, Released, Turned, Proposed, Skipped, Entered),
    *(Judged, Raced, Joined, Restacked, Swept, Reflected, Climbed),
    *(NoiseMeasured, Gating, Gated, Weighed, GateMetrics, Held, Declined, EditLanded),
    *(Searched, Pruned, Tested, RolledBack, Lapsed),
)
_NAMES = {one.kind for one in _KINDS}


class Look(NamedTuple):
    """One finished visit of the line to the gate."""

    gating: Gating
    passed: bool


@dataclass
class Run:
    id: str
    settings: Started  # with what `--resume` has changed since
    baseline: str = field(init=False)  # the commit that it started from
    incumbent: str = field(init=False)  # the commit of the current harness, which edits must beat
    incumbent_id: str = field(init=False)  # the candidate that made it, or else the baseline
    stopped: str | None = None  # why its command ended, once it has
    # Proposing.
    candidates: list[Candidate] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    last_proposer: int = -1
    rounds: int = 0  # those whose candidates are known
    entrants: list[Candidate] = field(default_factory=list)  # the last round's, in order
    divided: Divided | None = None  # the fold that teaches the latest round, if any does
    seen: dict[str, Seen] = field(default_factory=dict)  # by train task, along the line
    released: bool = False  # whether proposers may see the withheld tasks
    climbed: str | None = None  # why proposing has ended, once it has
    # The line.
    line: list[Candidate] = field(default_factory=list)  # each is an edit to the one before
    unswept: int = 0  # edits that joined since the last sweep
    tidied: bool = False  # whether none has joined since the idle ones were dropped
    # The gate.
    deterministic: bool | None = None  # whether the model repeats itself, once that is measured
    look: Gating | None = None  # begun and not finished
    looks: list[Look] = field(default_factory=list)  # those that share this `alpha`
    looked_last: str | None = None  # the harness that met the look which ended the search
    landed_in: int = 0  # the round of the latest landing
    weighed: dict[str, ScoreAndCost] = field(default_factory=dict)  # by candidate
    # After the search.
    searched: str | None = None  # why the search ended, once it has
    pruned: Pruned | None = None
    test: Tested | None = None
    rollbacks: list[RolledBack] = field(default_factory=list)  # at most one on each branch
    lapsed: bool = False  # whether the user took its edits out before any test of them

    def __post_init__(self) -> None:
        self.baseline = self.incumbent = self.incumbent_id = self.settings.baseline

    @property
    def tip(self) -> str:
        """The commit that proposers edit: the end of the line."""
        return self.line[-1].commit if self.line else self.incumbent

    @property
    def objective(self) -> str:
        return self.settings.objective

    @property
    def saves(self) -> bool:
        """Whether its objective is to lower an expense."""
        return self.objective in EXPENSES

    @property
    def command(self) -> str:
        """The command that resumes it."""
        return self.settings.command

    @property
    def rolled_back(self) -> bool:
        return bool(self.rollbacks)

    @property
    def prunes_all(self) -> bool:
        """Whether this is `prune`, which searches for nothing and leaves the test sealed."""
        return self.settings.prune == "all"

    @property
    def needs_test(self) -> bool:
        """Whether its kept edits have yet to meet the sealed test, or a higher cap reopens it."""
        if self.incumbent == self.baseline or self.rolled_back or self.prunes_all:
            return False
        test = self.test
        if not test or test.commit != self.incumbent or not test.conclusive:
            return True
        return test.cut_short and not test.verified and test.caps != self.settings.caps

    @property
    def unrepeatable(self) -> list[Candidate]:
        """The candidates that may not be proposed again: all that were not merely overtaken."""
        return [one for one in self.candidates if one.stage != OVERTAKEN or one.declined]

    @property
    def spent_rows(self) -> list[str]:
        """The rows that taught its kept edits, if it has moved rows between splits."""
        return sorted({row for one in self.candidates if one.landed for row in one.teachers})

    def recalls(self, candidate: Candidate) -> bool:
        """Whether this round may use the candidate.

        An unkept one from another fold saw tasks that now validate.
        """
        return candidate.landed or not self.divided or candidate.teachers == self.divided.teachers

    def candidate(self, name: str) -> Candidate:
        return next(one for one in reversed(self.candidates) if one.id == name)

    def follow(self, stored: Stored) -> None:
        """A listener for the journal, which keeps this run up to date."""
        if stored.run == self.id and stored.kind in _NAMES:
            self.apply(stored.event)

    def apply(self, event: Event) -> None:
        """Take one event into account. Each of these passes over those that are not its own."""
        self._apply_to_rounds(event)
        self._apply_to_line(event)
        self._apply_to_gate(event)
        self._apply_to_course(event)

    def _apply_to_rounds(self, event: Event) -> None:
        match event:
            case Divided():
                self.divided = event
            case Observed():
                self._see(event.seen)
            case Released():
                self.released = True
            case Turned():
                self.seen, self.climbed = {}, None
            case Proposed():
                self.last_proposer = event.turn
                self.candidates.append(new := Candidate.of(self.id, event))
                if not event.base:  # it has no siblings to wait for
                    self.entrants = [new]
                    self.rounds += not new.prunes
            case Skipped():
                self.last_proposer = event.turn
                self.skipped.append(event)
                self.rounds += 1
            case Entered():
                self.entrants = list(map(self.candidate, event.ids))
                self.rounds += 1
                for one in self.entrants:
                    one.stage, one.reason = None, NOT_JUDGED
            case Reflected():
                self.candidate(event.id).reflection = Reflection.model_validate(dict(event))
            case Climbed():
                self.climbed = event.stopped

    def _apply_to_line(self, event: Event) -> None:
        match event:
            case Judged():
                (judged := self.candidate(event.id)).take(event.verdict)
                if event.train:
                    judged.train, judged.seen = event.train, event.own or {}
                    self._see(event.parent or {})
            case Raced():
                for name, train in event.train.items():
                    self.candidate(name).train = train
                self._take(event.verdicts)
            case Joined():
                self.line.append(edit := self.candidate(event.id))
                edit.joined, self.tidied = True, False
                self.unswept += 1
                self._see(edit.seen)
            case Restacked():
                for name, position in event.edits.items():
                    vars(self.candidate(name)).update(position)
                if event.line is not None:
                    self._restack(list(map(self.candidate, event.line)))
            case Swept():
                self._see(event.seen or {})
                for name, tasks in (event.broke or {}).items():
                    if probed := (edit := self.candidate(name)).train:
                        changes = probed.changes | dict.fromkeys(tasks, -1.0)
                        edit.train = probed.model_copy(update={"changes": changes})
                self._take(event.verdicts)
                self.tidied = bool(event.tidied)
                self.unswept *= self.tidied  # dropping idle edits looks for no breaks

    def _apply_to_gate(self, event: Event) -> None:
        match event:
            case NoiseMeasured():
                self.deterministic = event.deterministic
            case Gating():
                self.look = event
                for name in event.ids:
                    self.candidate(name).line = event.ids
            case Gated() if look := self.look:
                self.looks.append(Look(look, event.passed))
                self.looked_last = self.candidate(look.ids[-1]).harness if look.last else None
                self.look, self.unswept = None, self.unswept * (not event.passed)
            case Weighed():
                self.weighed |= event.harnesses
            case GateMetrics():
                edit = self.candidate(event.id)
                edit.metrics, edit.confusion = event.metrics, event.confusion
            case Held():
                self.candidate(event.id).held = event.reason
            case Declined():
                self.candidate(event.id).declined = True
            case EditLanded():
                landed = self.candidate(event.id)
                landed.commit, landed.landed = event.commit, True
                landed.parent_commit = event.parent or landed.parent_commit
                self.incumbent, self.incumbent_id = landed.commit, landed.id
                self.line = [one for one in self.line if one is not landed]
                self.landed_in = self.rounds
                self.rollbacks, self.lapsed = [], False  # one approved after either needs a test

    def _apply_to_course(self, event: Event) -> None:
        match event:
            case Resumed():
                if (event.caps, event.rounds) != (self.settings.caps, self.settings.rounds):
                    self._reopen()
                self.settings, self.stopped = event.applied_to(self.settings), None
            case Rebased():
                self.baseline = self.incumbent = self.incumbent_id = event.baseline
            case Searched():
                self.searched = event.stopped
            case Pruned():
                self.pruned = event
            case Tested():
                tested = event.covers or event.commit
                self.test = event.model_copy(update={"commit": tested, "covers": None})
            case RolledBack():
                self.rollbacks.append(event)
            case Lapsed():
                self.lapsed = True
            case Stopped():
                self.stopped = event.stopped

    def _reopen(self) -> None:
        """Let the search go on, since its rounds or its caps have changed."""
        cut_short = any(look.gating.cut_short for look in self.looks[-1:])
        # A finished search that is asked for more starts a new `alpha`.
        self.looks = [] if self.searched and self.looked_last else self.looks
        self.searched = self.pruned = self.climbed = None
        self.looked_last = None if cut_short else self.looked_last

    def _restack(self, line: list[Candidate]) -> None:
        """Replace the line, and forget the rollouts and verdicts that held only for the old one."""
        for gone in (one for one in self.line if one not in line):
            stale = self.seen if gone.large else [*gone.seen, *gone.broke]
            self._see(dict.fromkeys(stale))
        for one in line:
            measured = [name for name in one.line if not self.candidate(name).landed]
            if measured != [each.id for each in line[: len(measured)]]:
                one.verdict, one.stage, one.effect, one.line = "inconclusive", LINE, None, []
                one.metrics = one.confusion = None
                one.reason = "the line has changed since the gate measured it"
                self.looked_last = None
        self.line = line

    def _see(self, rollouts: Mapping[str, Seen | None]) -> None:
        for task, latest in rollouts.items():
            self.seen.pop(task, None)
            if latest:
                self.seen[task] = latest

    def _take(self, verdicts: Mapping[str, Verdict]) -> None:
        for name, verdict in verdicts.items():
            self.candidate(name).take(verdict)


def replayed(journal: Journal, *more: Kind) -> Iterator[tuple[Run, Stored]]:
    """The events of every run, each with the run as it was just before. `more` are other kinds."""
    runs: dict[str, Run] = {}
    for stored in journal.events(*_KINDS, *more):
        if isinstance(stored.event, Started):
            runs[stored.run] = Run(stored.run, stored.event)
        if run := runs.get(stored.run):
            yield run, stored
            run.follow(stored)


def read_runs(journal: Journal) -> list[Run]:
    """Every run, oldest first."""
    return list({run.id: run for run, _ in replayed(journal)}.values())
