"""Runs and candidates, as the journal's events tell them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.store import Journal

PRUNER = "prune"  # stands as the proposer of a removal
MERGER = "merge"  # and, in runs stored by 0.3.0, of two edits joined
# The stages at which an edit can stand on train.
SCREEN = "screen"  # its probe showed no gain
LINE = "line"  # its probe did, and it waits for the gate
SWEEP = "sweep"  # it was taken off the line, as harmful or idle
OVERTAKEN = "race"  # another edit left no place for it; it may be proposed again
_KINDS = (
    "started",
    "resumed",
    "noise",
    "divided",
    "proposed",
    "skipped",
    "entered",
    "observed",
    "released",
    "turned",
    "raced",
    "joined",
    "restacked",
    "swept",
    "climbed",
    "gating",
    "gated",
    "weighed",
    "judged",
    "reflected",
    "held",
    "landed",
    "declined",
    "searched",
    "pruned",
    "tested",
    "rolled_back",
    "rebased",
    "lapsed",
    "stopped",
)
UNMEASURED = "unmeasured"  # the stage of an edit that had no suite to face


class Seen(NamedTuple):
    """The latest that is known of a train task."""

    rollout: int  # the id of its event
    score: float


@dataclass(eq=False)
class Candidate:
    id: str
    run: str
    round: int
    parent: str  # a candidate's id, or the baseline's commit
    parent_commit: str  # what it is an edit to: the incumbent, or the edit beneath it in the line
    commit: str  # under refs/harnessopt/, and on the branch once it has landed
    harness: str  # the content hash
    proposer: str
    strategy: str
    rationale: str
    components: list[str]
    size_change: int
    evidence: list[int]
    predicted: list[str]
    defect: str
    situation: dict[str, Any] | None = None  # by which its lesson is filed
    lessons: list[str] = field(default_factory=list)  # those that it follows
    verdict: str = "inconclusive"
    stage: str | None = None
    reason: str = "not judged yet"
    effect: dict[str, Any] | None = None
    landed: bool = False
    declined: bool = False
    # These three differ from `parent` and `components` only where 0.3.0 stacked edits in one.
    base: str = ""
    merged: list[str] = field(default_factory=list)
    own_components: list[str] = field(default_factory=list)
    turn: int = 0  # its proposer's place in the list
    train: dict[str, Any] | None = None  # from its probe: gain, tasks, and the changes by task
    reflection: dict[str, Any] | None = None  # the Reflector's, with the effect that was measured
    teachers: list[str] = field(default_factory=list)  # rows' fingerprints, if not the train split
    held: str | None = None  # why it was left for `approve`, though accepted
    line: list[str] = field(default_factory=list)  # the edits that the gate measured with it
    joined: bool = False  # whether it has been on the line
    seen: dict[str, Any] = field(default_factory=dict)  # by task, for `Run.seen`; None forgets it
    written: tuple[str, str] = ("", "")  # its parent commit and its commit, as it was proposed

    def __post_init__(self) -> None:
        self.base = self.base or self.parent
        self.own_components = self.own_components or self.components
        self.written = self.parent_commit, self.commit

    def take(self, verdict: dict[str, Any]) -> None:
        self.verdict, self.stage = verdict["outcome"], verdict["stage"]
        self.reason, self.effect = verdict["reason"], verdict["effect"]

    @property
    def gain(self) -> float:
        """On train, as its probe estimated it."""
        return float(self.train["gain"]) if self.train else 0

    @property
    def net(self) -> float:
        """That gain in tasks, of those that had been observed. A saving has none."""
        return float(self.train.get("net", 0)) if self.train else 0

    @property
    def large(self) -> bool:
        """Whether that gain is worth the gate by itself."""
        return bool(self.train and self.train.get("large"))

    @property
    def fixed(self) -> list[str]:
        changes = self.train["changes"] if self.train else {}
        return [task for task, change in changes.items() if change > 0]

    @property
    def broke(self) -> list[str]:
        changes = self.train["changes"] if self.train else {}
        return [task for task, change in changes.items() if change < 0]

    @property
    def out(self) -> bool:
        """Whether it may not stay on the line."""
        return self.verdict == "rejected" or self.declined or self.stage == "unscored"

    @property
    def builds_on(self) -> list[str]:
        """The edits that it holds beside its own, which were not kept alone."""
        return [self.parent] * (self.parent != self.base) + self.merged

    @property
    def barred(self) -> bool:
        """Whether the user turned it down, or a regression suite did."""
        return self.declined or self.stage == "regression"

    @property
    def prunes(self) -> bool:
        return self.proposer == PRUNER

    @property
    def awaits_verdict(self) -> bool:
        """Whether it has yet to be probed or, if it prunes, to meet the gate."""
        return self.stage in (None, "cap", "outage") and not (
            self.landed or self.declined or self.joined
        )

    @property
    def awaits_landing(self) -> bool:
        return self.verdict == "accepted" and not self.landed and not self.declined

    @property
    def waits(self) -> bool:
        """Whether it is unmeasured, and the user has yet to approve it or turn it down."""
        return self.stage == UNMEASURED and not self.landed and not self.declined


@dataclass
class Run:
    id: str
    settings: dict[str, Any]
    baseline: str
    incumbent: str  # the commit that the next candidate must beat
    incumbent_id: str
    candidates: list[Candidate] = field(default_factory=list)
    skipped: list[dict[str, Any]] = field(default_factory=list)
    last_proposer: int = -1
    deterministic: bool | None = None
    searched: str | None = None  # why the search ended, once it has
    pruned: dict[str, Any] | None = None
    test: dict[str, Any] | None = None
    rollbacks: list[dict[str, Any]] = field(default_factory=list)  # at most one on each branch
    lapsed: bool = False  # whether the user took its edits out before any test of them
    stopped: str | None = None
    rounds: int = 0  # those whose entrants are known
    entrants: list[Candidate] = field(default_factory=list)  # of the last round, in queue order
    line: list[Candidate] = field(default_factory=list)  # each is an edit to the one before
    seen: dict[str, Seen] = field(default_factory=dict)  # by train task, along the line
    released: bool = False  # whether proposers may see the withheld tasks
    unswept: int = 0  # edits that joined since the last sweep
    tidied: bool = False  # whether none has joined since the idle ones were dropped
    climbed: str | None = None  # why proposing has ended, once it has
    look: dict[str, Any] | None = None  # at validation, begun and not finished
    looks: list[dict[str, Any]] = field(default_factory=list)  # those that share this `alpha`
    looked_last: str | None = None  # the harness that met the look which ended the search
    landed_in: int = 0  # the round of the latest landing
    weighed: dict[str, dict[str, Any]] = field(default_factory=dict)  # score and cost, by id
    divided: dict[str, Any] | None = None  # the fold that teaches the latest round, if any does

    @property
    def tip(self) -> str:
        """The commit that proposers edit."""
        return self.line[-1].commit if self.line else self.incumbent

    @property
    def objective(self) -> str:
        return str(self.settings.get("objective", "quality"))

    @property
    def command(self) -> str:
        """The one that resumes it."""
        return str(self.settings.get("command", "run"))

    @property
    def rolled_back(self) -> bool:
        return bool(self.rollbacks)

    @property
    def prunes_all(self) -> bool:
        """Whether this is `prune`, which searches for nothing and leaves the test sealed."""
        return self.settings.get("prune") == "all"

    @property
    def needs_test(self) -> bool:
        if self.incumbent == self.baseline or self.rolled_back or self.prunes_all:
            return False
        if not self.test or self.test["commit"] != self.incumbent or not self.test["conclusive"]:
            return True
        cut_short = self.test["tasks"] + self.test["unscored"] < self.test["available"]
        return (
            cut_short and not self.test["verified"] and self.test["caps"] != self.settings["caps"]
        )

    @property
    def unrepeatable(self) -> list[Candidate]:
        """All but those that were only overtaken."""
        return [one for one in self.candidates if one.stage != OVERTAKEN or one.declined]

    @property
    def spent_rows(self) -> list[str]:
        """Those that taught its kept edits, where it has moved rows between splits."""
        return sorted({row for one in self.candidates if one.landed for row in one.teachers})

    def recalls(self, candidate: Candidate) -> bool:
        """Whether it may shape this round. One from another fold came from the round's judges."""
        return (
            candidate.landed or not self.divided or candidate.teachers == self.divided["teachers"]
        )

    def candidate(self, name: str) -> Candidate:
        return next(one for one in reversed(self.candidates) if one.id == name)

    def apply(self, event: Stored) -> None:
        data = dict(event.data)
        match event.kind:
            case "resumed":
                if any(self.settings[name] != data[name] for name in ("caps", "rounds")):
                    cut_short = any(one.get("cut_short") for one in self.looks[-1:])
                    # A finished search that is asked for more starts a new `alpha`.
                    self.looks = [] if self.searched and self.looked_last else self.looks
                    self.searched = self.pruned = self.climbed = None
                    self.looked_last = None if cut_short else self.looked_last
                self.settings, self.stopped = {**self.settings, **data}, None
            case "searched":
                self.searched = data["stopped"]
            case "noise":
                self.deterministic = data["deterministic"]
            case "divided":
                self.divided = data
            case "proposed":
                self.last_proposer = data["turn"]
                data.pop("forecast", None)
                self.candidates.append(new := Candidate(run=self.id, **data))
                if not data.get("base"):  # it has no siblings to wait for
                    self.entrants = [new]
                    self.rounds += not new.prunes
            case "entered":
                self.entrants = list(map(self.candidate, data["ids"]))
                self.rounds += 1
                for one in self.entrants:
                    one.stage, one.reason = None, Candidate.reason
            case "raced":  # by 0.3.0
                for name, train in data["train"].items():
                    self.candidate(name).train = train
                self._take(data["verdicts"])
            case "weighed":
                self.weighed |= data["harnesses"]
            case "skipped":
                self.last_proposer = data["turn"]
                self.skipped.append(data)
                self.rounds += 1
            case "judged":
                (judged := self.candidate(data["id"])).take(data)
                if "train" in data:
                    judged.train, judged.seen = data["train"], data["own"]
                    self._see(data["parent"])
            case "reflected":
                self.candidate(data.pop("id")).reflection = data
            case "held":
                self.candidate(data["id"]).held = data["reason"]
            case "landed":
                landed = self.candidate(data["id"])
                landed.commit, landed.landed = data["commit"], True
                landed.parent_commit = data.get("parent", landed.parent_commit)
                self.incumbent, self.incumbent_id = landed.commit, landed.id
                self.line = [one for one in self.line if one is not landed]
                self.landed_in = self.rounds
                self.rollbacks, self.lapsed = [], False  # one approved after either needs a test
            case "declined":
                self.candidate(data["id"]).declined = True
            case "pruned":
                self.pruned = data
            case "tested":
                # A later run's test is of that run's start, and stands for these edits.
                self.test = data | {"commit": data.pop("covers", data["commit"])}
            case "rolled_back":
                self.rollbacks.append(data)
            case "rebased":  # onto the rollback of an earlier run's edits
                self.baseline = self.incumbent = self.incumbent_id = data["baseline"]
            case "lapsed":
                self.lapsed = True
            case "stopped":
                self.stopped = data["stopped"]
            case _:
                self._climb(event.kind, data)

    def _climb(self, kind: str, data: dict[str, Any]) -> None:
        match kind:
            case "observed":
                self._see(data["seen"])
            case "released":
                self.released = True
            case "turned":  # a co-evolution's sides are about to change the train tasks
                self.seen, self.climbed = {}, None
            case "climbed":
                self.climbed = data["stopped"]
            case "joined":
                self.line.append(edit := self.candidate(data["id"]))
                edit.joined, self.tidied = True, False
                self.unswept += 1
                self._see(edit.seen)
            case "restacked":
                for name, place in data["edits"].items():
                    vars(self.candidate(name)).update(place)
                if "line" in data:
                    self._restack(list(map(self.candidate, data["line"])))
            case "swept":
                self._see(data.get("seen", {}))
                for name, tasks in data.get("broke", {}).items():
                    if train := self.candidate(name).train:
                        changes = train["changes"] | dict.fromkeys(tasks, -1.0)
                        self.candidate(name).train = train | {"changes": changes}
                self._take(data["verdicts"])
                self.tidied = data.get("tidied", False)
                self.unswept *= self.tidied  # dropping idle edits looks for no breaks
            case "gating":
                self.look = data
                for name in data["ids"]:
                    self.candidate(name).line = data["ids"]
            case "gated" if look := self.look:
                self.looks.append(look | {"passed": data["passed"]})
                self.looked_last = self.candidate(look["ids"][-1]).harness if look["last"] else None
                self.look, self.unswept = None, self.unswept * (not data["passed"])

    def _restack(self, line: list[Candidate]) -> None:
        for gone in (one for one in self.line if one not in line):
            stale = self.seen if gone.large else [*gone.seen, *gone.broke]
            self._see(dict.fromkeys(stale))
        for one in line:
            measured = [name for name in one.line if not self.candidate(name).landed]
            if measured != [each.id for each in line[: len(measured)]]:
                one.verdict, one.stage, one.effect, one.line = "inconclusive", LINE, None, []
                one.reason = "the line has changed since the gate measured it"
                self.looked_last = None
        self.line = line

    def _see(self, rollouts: dict[str, Any]) -> None:
        for task, latest in rollouts.items():
            self.seen.pop(task, None)
            if latest:
                self.seen[task] = Seen(*latest)

    def _take(self, verdicts: dict[str, Any]) -> None:
        for name, verdict in verdicts.items():
            self.candidate(name).take(verdict)


def replayed(journal: Journal, *more: str) -> Iterator[tuple[Run, Stored]]:
    """The events of every run, each with the run as it was just before. `more` are other kinds."""
    runs: dict[str, Run] = {}
    for event in journal.events(*_KINDS, *more):
        if event.kind == "started":
            baseline = event.data["baseline"]
            runs[event.run] = Run(event.run, event.data, baseline, baseline, baseline)
        if run := runs.get(event.run):
            yield run, event
            run.apply(event)


def read_runs(journal: Journal) -> list[Run]:
    """Every run, oldest first."""
    return list({run.id: run for run, _ in replayed(journal)}.values())
