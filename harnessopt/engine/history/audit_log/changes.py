"""Each change that a log records: who proposed it, the evidence, the verdict and the approval."""

from dataclasses import dataclass, field

from harnessopt.core.nouns import Effect
from harnessopt.core.result import Result
from harnessopt.engine.history.audit_log.records import Log
from harnessopt.harness.deltas import Commit
from harnessopt.harness.seals import MOVES, Entry


class ChangeSummary(Result):
    """One commit that harnessopt made on a branch."""

    kind: str  # landed, reverted, rolled_back or moved
    commit: str
    branch: str
    event: int
    time: float
    run: str | None
    candidate: str | None
    proposer: str | None
    components: list[str]
    evidence: list[int]
    verdict: str | None
    effect: Effect | None
    held: bool  # whether it had to wait for `approve`
    approval: str  # approved, requested or automatic
    by: str | None  # who ran the command: the commit's author, whom its hash pins


@dataclass(eq=False)
class RecordedChange:
    """A move of a branch. One that was cut off has its `landing` alone."""

    log: Log
    landing: Entry
    done: Entry | None = None
    proposed: Entry = field(default_factory=dict)
    judged: Entry = field(default_factory=dict)
    held: bool = False

    @property
    def commit(self) -> str:
        return str(self.landing.get("to"))

    @property
    def ref(self) -> str:
        return str(self.landing.get("ref"))

    @property
    def kind(self) -> str:
        return self.done["kind"] if self.done else "landing"

    @property
    def candidate(self) -> str | None:
        return self.done.get("id") if self.done else None

    @property
    def name(self) -> str:
        run = self.landing["run"]
        what = {"reverted": "a revert", "rolled_back": f"the rollback of {run}"}
        about = f"{self.candidate} of {run}" if self.candidate else what.get(self.kind, run)
        return f"commit {self.commit[:10]}" + (f" ({about})" if about else "")

    def summary(self, commit: Commit | None) -> ChangeSummary:
        """`commit` is its own, if git has it. Raises `ValidationError` if a record is garbled."""
        done = self.done or {}
        approved = done.get("approved", commit and "Approved" in commit.trailers)
        unapproved = "requested" if self.kind == "reverted" else "automatic"
        return ChangeSummary(
            kind=self.kind,
            commit=self.commit,
            branch=self.ref.removeprefix("refs/heads/"),
            event=self.landing["event"],
            time=self.landing["time"],
            run=self.landing["run"] or None,
            candidate=self.candidate,
            proposer=self.proposed.get("proposer") or done.get("side"),
            components=self.proposed.get("components", []),
            evidence=self.proposed.get("evidence", []),
            verdict=self.judged.get("outcome"),
            effect=self.judged.get("effect"),
            held=self.held,
            approval="approved" if approved else unapproved,
            by=commit.author if commit else None,
        )


def changes_in(log: Log) -> list[RecordedChange]:
    changes: dict[str, RecordedChange] = {}
    said: dict[str, Entry] = {}
    for entry in log.entries:
        kind, whose = entry["kind"], f"{entry['run']} {entry.get('id')}"
        said[f"{kind} {whose}"] = entry
        if kind == "landing":
            changes[str(entry.get("to"))] = RecordedChange(log, entry)
        elif kind == "not_landed":
            changes.pop(str(entry.get("commit")), None)
        elif kind in MOVES and (commit := entry.get("commit")):
            lost = {**entry, "to": commit, "ref": "HEAD"}  # if its `landing` was tampered with
            change = changes.setdefault(str(commit), RecordedChange(log, lost))
            change.done, change.held = entry, f"held {whose}" in said
            change.proposed, change.judged = (
                said.get(f"{one} {whose}", {}) for one in ("proposed", "judged")
            )
    return list(changes.values())
