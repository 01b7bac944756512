"""A candidate: one proposed edit, with all that its run has learnt of it."""

from dataclasses import dataclass, field
from typing import Any

from harnessopt.core.journal.run_events import ProbeResult, Proposed, Reflection, Seen
from harnessopt.core.metrics import Change, Confusions
from harnessopt.core.nouns import Effect, Verdict

PRUNER = "prune"  # stands as the proposer of a removal
MERGER = "merge"  # and, in runs stored by 0.3.0, of two edits joined
# Stages of a verdict. The strings are stored and printed, so they keep their old words.
PROBE = "screen"  # its probe showed no gain
LINE = "line"  # its probe did, and it waits for the gate
SWEEP = "sweep"  # it was taken off the line, as harmful or idle
OVERTAKEN = "race"  # another edit left no place for it; it may be proposed again
UNMEASURED = "unmeasured"  # it had no suite to face
NOT_JUDGED = "not judged yet"


@dataclass(eq=False)
class Candidate:
    id: str
    run: str
    round: int
    parent: str  # a candidate's id, or the baseline's commit
    parent_commit: str  # what it edits: the current harness, or the edit beneath it in the line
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
    situation: dict[str, Any] | None = None  # a dumped `Situation`, by which its lesson is filed
    lessons: list[str] = field(default_factory=list)  # those that it follows
    verdict: str = "inconclusive"
    stage: str | None = None
    reason: str = NOT_JUDGED
    effect: Effect | None = None
    metrics: dict[str, Change] | None = None  # these two are on the tasks that the gate ran
    confusion: Confusions | None = None
    landed: bool = False
    declined: bool = False
    # These three differ from `parent` and `components` only where 0.3.0 stacked edits in one.
    base: str = ""
    merged: list[str] = field(default_factory=list)
    own_components: list[str] = field(default_factory=list)
    turn: int = 0  # its proposer's place in the list
    train: ProbeResult | None = None
    reflection: Reflection | None = None
    teachers: list[str] = field(default_factory=list)  # rows' fingerprints, if not the train split
    held: str | None = None  # why it was left for `approve`, though accepted
    line: list[str] = field(default_factory=list)  # the edits that the gate measured with it
    joined: bool = False  # whether it has been on the line
    # By task, what `Run.seen` becomes when it joins the line. None forgets the task.
    seen: dict[str, Seen | None] = field(default_factory=dict)
    written: tuple[str, str] = ("", "")  # its parent commit and its commit, as it was proposed

    def __post_init__(self) -> None:
        self.base = self.base or self.parent
        self.own_components = self.own_components or self.components
        self.written = self.parent_commit, self.commit

    @classmethod
    def of(cls, run: str, proposed: Proposed) -> "Candidate":
        return cls(run=run, **{name: value for name, value in proposed if value is not None})

    def take(self, verdict: Verdict) -> None:
        self.verdict, self.stage = verdict.outcome, verdict.stage
        self.reason, self.effect = verdict.reason, verdict.effect

    @property
    def gain(self) -> float:
        """Its gain on train, as the probe estimated it."""
        return self.train.gain if self.train else 0

    @property
    def net(self) -> float:
        """That gain in tasks, of those that had been observed. A saving has none."""
        return self.train.net or 0 if self.train else 0

    @property
    def large(self) -> bool:
        """Whether that gain is worth the gate by itself."""
        return bool(self.train and self.train.large)

    @property
    def fixed(self) -> list[str]:
        changes = self.train.changes if self.train else {}
        return [task for task, change in changes.items() if change > 0]

    @property
    def broke(self) -> list[str]:
        changes = self.train.changes if self.train else {}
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
        """Whether the user turned it down, or it was vetoed."""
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
