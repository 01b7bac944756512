"""`prune`: a run that only removes."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from harnessopt.core.journal.result_events import Removals, RemovedPiece
from harnessopt.core.journal.run_events import Proposed
from harnessopt.core.journal.store import Journal
from harnessopt.core.nouns import COMPONENTS
from harnessopt.core.result import Result
from harnessopt.engine.history.summary import RunResult
from harnessopt.engine.project import Project, Watcher
from harnessopt.engine.results import outage
from harnessopt.engine.run.options import RunOptions
from harnessopt.engine.run.run import run
from harnessopt.engine.search.prune import find_overlaps
from harnessopt.harness.pieces import pieces_of


class ComponentSize(Result):
    """In bytes."""

    before: int
    after: int
    limit: int


class PruneResult(RunResult):
    removed: list[RemovedPiece]
    not_removed: list[RemovedPiece]  # those that seemed needless on train, and did not land
    # The places of two pieces that are still there, and seem to repeat or contradict each other.
    repeats: list[tuple[str, str]]
    contradictions: list[tuple[str, str]]
    sizes: dict[str, ComponentSize]


def prune(directory: Path, options: RunOptions, watch: Watcher | None = None) -> PruneResult:
    """Carry out a run of no rounds that may prune any piece, and report what went."""
    result = run(directory, replace(options, rounds=0, prune="all"), watch)
    project = Project(directory, measuring=False)
    with project.journal() as journal:
        pieces = _pieces_by_candidate(journal, result.run)
        if not result.candidates:  # an outage must not read as "nothing is idle"
            result.error = result.error or outage(journal, result.run)
    # One candidate removes what runs added, and the next the user's own.
    landed = [one for one in result.candidates if one.landed]
    repository = project.require_repository()
    before = repository.harness(result.baseline)
    after = repository.harness(landed[-1].commit) if landed else before
    left = find_overlaps(pieces_of(after))
    return PruneResult(
        **dict(result),
        removed=[piece for one in landed for piece in pieces[one.id]],
        not_removed=[
            piece for one in result.candidates if not one.landed for piece in pieces[one.id]
        ],
        repeats=[(one.place, other.place) for one, other in left.repeats.items()],
        contradictions=[
            (one.place, other.place)
            for one, others in left.opponents.items()
            for other in others
            if (one.path, one.lines.start) < (other.path, other.lines.start)
        ],
        sizes={
            name: ComponentSize(
                before=before.size(name),
                after=after.size(name),
                limit=project.config.size_limit(name),
            )
            for name in COMPONENTS
            if before.size(name)
        },
    )


def _pieces_by_candidate(journal: Journal, name: str) -> dict[str, list[RemovedPiece]]:
    events = (stored.event for stored in journal.events(Removals, Proposed, run=name))
    return {
        proposed.id: removals.pieces
        for removals, proposed in pairwise(events)
        if isinstance(removals, Removals) and isinstance(proposed, Proposed)
    }
