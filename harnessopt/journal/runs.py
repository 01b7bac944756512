"""Runs and candidates, as the journal's events tell them."""

from dataclasses import dataclass, field
from typing import Any

from harnessopt.journal.store import Event, Journal

PRUNER = "prune"  # stands as the proposer of a removal
_KINDS = (
    "started",
    "resumed",
    "noise",
    "proposed",
    "skipped",
    "judged",
    "landed",
    "declined",
    "searched",
    "pruned",
    "tested",
    "rolled_back",
    "stopped",
)
UNMEASURED = "unmeasured"  # the stage of an edit that had no suite to face


@dataclass
class Candidate:
    id: str
    run: str
    round: int
    parent: str  # a candidate's id, or the baseline's commit
    parent_commit: str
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

    @property
    def prunes(self) -> bool:
        return self.proposer == PRUNER

    @property
    def awaits_verdict(self) -> bool:
        return self.stage in (None, "cap", "outage") and not self.landed and not self.declined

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
    rolled_back: bool = False
    stopped: str | None = None

    @property
    def rounds(self) -> int:
        return sum(not one.prunes for one in self.candidates) + len(self.skipped)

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

    def candidate(self, name: str) -> Candidate:
        return next(one for one in reversed(self.candidates) if one.id == name)

    def apply(self, event: Event) -> None:
        data = dict(event.data)
        match event.kind:
            case "resumed":
                if any(self.settings[name] != data[name] for name in ("caps", "rounds")):
                    self.searched = self.pruned = None
                self.settings, self.stopped = {**self.settings, **data}, None
            case "searched":
                self.searched = data["stopped"]
            case "noise":
                self.deterministic = data["deterministic"]
            case "proposed":
                self.last_proposer = data.pop("turn")
                self.candidates.append(Candidate(run=self.id, **data))
            case "skipped":
                self.last_proposer = data["turn"]
                self.skipped.append(data)
            case "judged":
                judged = self.candidate(data["id"])
                judged.verdict, judged.stage = data["outcome"], data["stage"]
                judged.reason, judged.effect = data["reason"], data["effect"]
            case "landed":
                landed = self.candidate(data["id"])
                landed.commit, landed.landed = data["commit"], True
                landed.parent_commit = data.get("parent", landed.parent_commit)
                self.incumbent, self.incumbent_id = landed.commit, landed.id
            case "declined":
                self.candidate(data["id"]).declined = True
            case "pruned":
                self.pruned = data
            case "tested":
                self.test = data
            case "rolled_back":
                self.rolled_back = True
            case "stopped":
                self.stopped = data["stopped"]


def read_runs(journal: Journal) -> list[Run]:
    """Every run, oldest first."""
    runs: dict[str, Run] = {}
    for event in journal.events(*_KINDS):
        if event.kind == "started":
            baseline = event.data["baseline"]
            runs[event.run] = Run(event.run, event.data, baseline, baseline, baseline)
        elif event.run in runs:
            runs[event.run].apply(event)
    return list(runs.values())
