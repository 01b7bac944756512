"""`gc`: dropping the traces and replies that nothing needs any more. Every event keeps its row."""

import json
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.events import (
    Executed,
    MalformedReply,
    Played,
    RolloutEvent,
    Settled,
    Spared,
)
from harnessopt.core.journal.runs import Run, read_runs
from harnessopt.core.journal.store import Journal
from harnessopt.core.journal.upkeep import ExclusiveJournal
from harnessopt.core.result import CommandResult, Result
from harnessopt.engine.feature import features
from harnessopt.engine.project import Project
from harnessopt.models.budget import TOKENS

VERSION = 1
DROPPED = [{"kind": "dropped", "by": "harnessopt gc"}]  # stands for a trace
_TRACED = (Played, Spared, Executed)
_BATCH = 500  # events to a transaction, so that a nearly full disk can hold its log


@dataclass(frozen=True)
class Needed:
    """What must keep its traces."""

    runs: set[str]  # all that these recorded
    harnesses: set[str]  # their rollouts, whoever paid for them
    events: set[int]

    def covers(self, stored: Stored) -> bool:
        cached = isinstance(stored.event, RolloutEvent) and stored.event.harness in self.harnesses
        return cached or stored.run in self.runs or stored.id in self.events


class DroppedCounts(Result):
    traces: int = 0
    replies: int = 0
    files: int = 0


class GcResult(CommandResult):
    dry_run: bool
    journal: str  # its path
    kept_runs: list[str] = []
    dropped: DroppedCounts = DroppedCounts()
    journal_bytes: int = 0  # before
    freed: int = 0


def gc(directory: Path, keep: int = 1, dry_run: bool = False) -> GcResult:
    """Drop old traces. The latest `keep` runs stay whole, as does any that could be resumed."""
    project, counts = Project(directory, measuring=False), Counter[str]()
    if not (path := project.journal_path).exists():
        return GcResult(dry_run=dry_run, journal=str(path))
    with closing(ExclusiveJournal(path)) as journal:
        needed, before = _needed(project, journal, keep), _size(*journal.files())
        files = list(_spare_files(journal, needed))
        slimmed = _slimmed(journal, needed, counts)
        while batch := list(islice(slimmed, _BATCH)):
            journal.rewrite([] if dry_run else batch)
        freed = _size(*files)
        if not dry_run:
            _remove(files)
            journal.shrink()
            counts["bytes"] = max(before - _size(*journal.files()), 0)
    return GcResult(
        dry_run=dry_run,
        journal=str(path),
        kept_runs=sorted(needed.runs),
        dropped=DroppedCounts(traces=counts["traces"], replies=counts["replies"], files=len(files)),
        journal_bytes=before,
        freed=freed + counts["bytes"],
    )


def _needed(project: Project, journal: Journal, keep: int) -> Needed:
    runs, in_use = read_runs(journal), [one.in_use(journal) for one in features()]
    unfinished = {name for one in in_use for name in one.unfinished}
    latest = runs[-keep:] if keep else [run for run in runs[-1:] if _is_unfinished(run)]
    kept = runs if unfinished else latest
    harnesses = {one.harness for run in kept for one in run.candidates}
    if repository := project.repository:
        starts = (run.baseline for run in kept if repository.resolve(run.baseline))
        harnesses |= {repository.harness(commit).hash for commit in starts}
    if keep:
        harnesses.add(project.working_harness().hash)
    events = {number for run in runs for one in run.candidates for number in one.evidence}
    events |= {number for one in in_use for number in one.events}
    events |= {one.id - 1 for one in journal.events(MalformedReply)}  # the reply, for training
    return Needed({run.id for run in kept} | unfinished, harnesses, events)


def _is_unfinished(run: Run) -> bool:
    """Whether it could be resumed. One that reached its cap may be given a higher one."""
    ended = run.stopped in ("rounds", "exhausted", "alarm") and not run.needs_test
    return not (ended or run.rolled_back)


def _slimmed(journal: Journal, needed: Needed, counts: Counter[str]) -> Iterator[Stored]:
    """The events that are not needed, each without its trace or its reply.

    Scores, outputs, costs and tokens stay, so spend and every verdict can still be added up.
    """
    for event in journal.stream(*_TRACED, Settled):
        data = event.data
        if needed.covers(event) or "collected" in data:
            continue
        slim: dict[str, Any]
        if event.kind != Settled.kind:
            kind, slim = "traces", {"trace": DROPPED}
        elif reply := data.get("reply"):
            kind, slim = "replies", {"reply": {name: reply.get(name) for name in TOKENS}}
        else:
            continue
        slimmed = replace(event, data=data | slim | {"collected": VERSION})
        counts[kind] += 1
        counts["bytes"] += max(len(json.dumps(data)) - len(json.dumps(slimmed.data)), 0)
        yield slimmed


def _spare_files(journal: Journal, needed: Needed) -> Iterator[Path]:
    """Files beside the journal to delete. What `solve` delivered and trained models stay."""
    home = journal.path.parent
    yield from home.glob("report-*.html")
    executions = (one.event for one in journal.stream(Executed) if needed.covers(one))
    used = {name for one in executions for name in one.files.values()}
    yield from (path for path in home.glob("delivered/*") if path.name not in used)
    yield from (path for one in features() for path in one.in_use(journal).spare_files)


def _remove(paths: list[Path]) -> None:
    for path in paths:
        if path.is_symlink() or not path.is_dir():
            path.unlink()
        else:
            shutil.rmtree(path)


def _size(*paths: Path) -> int:
    inside = (one for path in paths if not path.is_symlink() for one in path.rglob("*"))
    return sum(one.lstat().st_size for one in (*paths, *inside) if not one.is_dir())
