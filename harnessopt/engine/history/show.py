"""`show`: one candidate, one trace, or the traces of a run or a measurement."""

from pathlib import Path
from typing import Any

from harnessopt.core.errors import InputError
from harnessopt.core.journal.rollouts import RolloutRecord
from harnessopt.core.nouns import Message
from harnessopt.core.result import CommandResult, Result
from harnessopt.core.text import clip
from harnessopt.engine.history.archive import Archive, opened
from harnessopt.engine.history.diff import CandidateWithEvidence, FilePatch, diff
from harnessopt.engine.history.revisions import committed_as

_LISTED_CHARACTERS = 200


class TraceSummary(Result):
    """A rollout in a list. `RolloutRecord` explains the fields."""

    trace: int
    task: str
    split: str
    candidate: str
    score: float | None
    error: str | None
    output: str


class WholeTrace(TraceSummary):
    """A rollout with every step."""

    time: str  # when it ended, in UTC
    run: str
    harness: str
    model: str
    trial: int
    feedback: str
    cost: float
    reused: bool
    input: list[Message]
    events: list[dict[str, Any]]


class CandidateDetail(CandidateWithEvidence):
    objective: str  # its run's


class ShownTrace(CommandResult):
    kind: str = "trace"
    id: str
    step: str | None  # such as `17.2`, if only that one was asked for
    trace: WholeTrace


class ShownTraces(CommandResult):
    kind: str = "traces"
    id: str
    traces: list[TraceSummary]


class ShownCandidate(ShownTraces):
    kind: str = "candidate"
    candidate: CandidateDetail
    changes: list[FilePatch]


def show(directory: Path, name: str | None = None) -> ShownTrace | ShownTraces:
    """Whatever the name stands for. By default, the last command that made a rollout."""
    with opened(directory) as archive:
        name = name or archive.latest()
        if event := archive.trace(name):
            return _trace(archive.record(event), name)
        if name not in archive.candidates and (owner := _committed_as(archive, name)):
            name = owner
        traces = list(map(_listed, archive.records(name, outline=True)))
        if name not in archive.candidates:
            return ShownTraces(id=name, traces=traces)
        changed = diff(directory, name)
        edit = next(one for one in changed.candidates if one.id == name)
        candidate = CandidateDetail(**dict(edit), objective=archive.runs[edit.run].objective)
    return ShownCandidate(id=name, candidate=candidate, changes=changed.changes, traces=traces)


def _committed_as(archive: Archive, name: str) -> str | None:
    """The candidate whose commit this hash is. `HEAD` or a branch stands for a whole harness."""
    if len(name) < 7 or not (repository := archive.project.repository):
        return None
    return committed_as(repository, list(archive.runs.values()), name)


def _trace(record: RolloutRecord, name: str) -> ShownTrace:
    step = name if "." in name else None
    if step and all(event["id"] != step for event in record.events):
        raise InputError(
            f"there is no {step}: trace {record.trace} has {len(record.events)} events"
        )
    trace = WholeTrace(**dict(vars(record), time=record.ended), input=record.messages)
    return ShownTrace(id=str(record.trace), step=step, trace=trace)


def _listed(record: RolloutRecord) -> TraceSummary:
    return TraceSummary(**dict(vars(record), output=clip(record.output, _LISTED_CHARACTERS)))
