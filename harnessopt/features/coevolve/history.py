"""The sides' changes, as `diff` and `revert` ask for them."""

from dataclasses import dataclass

from harnessopt.core.journal.runs import read_runs
from harnessopt.core.journal.store import Journal
from harnessopt.features.coevolve.settings import FOLDER
from harnessopt.features.coevolve.state import CoevolutionState
from harnessopt.harness.layout import SIDES_LAYOUT
from harnessopt.harness.repository import Entries, Repository, differing


@dataclass(frozen=True)
class Span:
    repository: Repository  # it sees the sides' files alone
    before: str | None
    after: str | None
    run: str | None = None
    written: frozenset[str] | None = None  # by the run's sides, and not by the user in a pause

    @property
    def paths(self) -> list[str]:
        changed = differing(*map(self.repository.entries, (self.before, self.after)))
        return [path for path in changed if self.written is None or path in self.written]


def restored(repository: Repository, tip: str | None, story: CoevolutionState) -> Entries:
    """The sides' files at `tip`, with those that a run's sides wrote as they were at its start."""
    start = story.start["sides"] if story.start else None
    ours = story.written
    kept = {path: one for path, one in repository.entries(tip).items() if path not in ours}
    return kept | {path: one for path, one in repository.entries(start).items() if path in ours}


def span_of_run(repository: Repository, journal: Journal, run: str) -> Span | None:
    """None unless the run has sides."""
    story = CoevolutionState.read(journal, run)
    if not story.start:
        return None
    commits = [story.start["sides"], *filter(None, (move["commit"] for move in story.moves()))]
    sides = Repository(repository.root, SIDES_LAYOUT)
    return Span(sides, commits[0], commits[-1], run, story.written)


def span_of(
    repository: Repository, journal: Journal, revision: str | None, component: str | None
) -> Span | None:
    """None unless `component` is the sides' folder, or `revision` changed nothing else of ours."""
    sides = Repository(repository.root, SIDES_LAYOUT)
    if component == FOLDER:
        runs = (run.id for run in reversed(read_runs(journal)) if revision in (None, run.id))
        if span := next(filter(None, (span_of_run(repository, journal, r) for r in runs)), None):
            return span
        if not revision:
            return Span(sides, None, None)
    elif component:
        return None
    if not (commit := revision and repository.resolve(revision)):
        return None
    parent = repository.resolve(f"{commit}^")
    moved, edited = (one.entries(parent) != one.entries(commit) for one in (sides, repository))
    return Span(sides, parent, commit) if component or (moved and not edited) else None
