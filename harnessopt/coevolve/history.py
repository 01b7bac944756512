"""The sides' changes, as `diff` and `revert` ask for them."""

from dataclasses import dataclass

from harnessopt.coevolve.story import Story
from harnessopt.core.coevolution import FOLDER
from harnessopt.harness.layout import SIDES_LAYOUT
from harnessopt.harness.repository import Repository
from harnessopt.journal.runs import read_runs
from harnessopt.journal.store import Journal


@dataclass(frozen=True)
class Span:
    repository: Repository  # it sees the sides' files alone
    before: str | None
    after: str | None
    run: str | None = None


def span_of(
    repository: Repository, journal: Journal, revision: str | None, component: str | None
) -> Span | None:
    """None unless `component` is the sides' folder, or `revision` changed nothing else of ours."""
    sides = Repository(repository.root, SIDES_LAYOUT)
    if component == FOLDER:
        for run in reversed(read_runs(journal)):
            story = Story.read(journal, run.id)
            if revision in (None, run.id) and story.start:
                commits = [
                    story.start["sides"],
                    *filter(None, (m["commit"] for m in story.moves())),
                ]
                return Span(sides, commits[0], commits[-1], run.id)
    if not (commit := revision and repository.resolve(revision)):
        return Span(sides, None, None) if component == FOLDER and not revision else None
    parent = repository.resolve(f"{commit}^")
    moved, edited = (one.entries(parent) != one.entries(commit) for one in (sides, repository))
    alone = moved and not edited and not component
    return Span(sides, parent, commit) if alone or component == FOLDER else None
