"""Changes to a feature's own folder, as `diff` and `revert` ask for them."""

from collections.abc import Iterator
from dataclasses import dataclass

from harnessopt.core.errors import InputError, did_you_mean
from harnessopt.core.journal.runs import read_runs
from harnessopt.core.journal.store import Journal
from harnessopt.core.nouns import COMPONENTS
from harnessopt.engine.feature import Feature, features
from harnessopt.engine.project import Project
from harnessopt.harness.layout import Layout
from harnessopt.harness.repository import Entries, Repository, differing


@dataclass(frozen=True)
class Span:
    """A folder between two commits."""

    folder: str
    repository: Repository  # it sees that folder alone
    before: str | None
    after: str | None
    run: str | None = None
    written: frozenset[str] | None = None  # by the run, and not by the user in a pause

    @property
    def paths(self) -> list[str]:
        changed = differing(*map(self.repository.entries, (self.before, self.after)))
        return [path for path in changed if self.written is None or path in self.written]

    def restored(self, tip: str | None) -> Entries:
        """The folder at `tip`, with the files that the run wrote as they were at its start."""
        now, start = map(self.repository.entries, (tip, self.before))
        ours = self.written or ()
        kept = {path: one for path, one in now.items() if path not in ours}
        return kept | {path: one for path, one in start.items() if path in ours}


def folder_names() -> list[str]:
    return [one.folder for one in features() if one.folder]


def check_component(component: str | None) -> None:
    if component is not None and component not in (*COMPONENTS, *folder_names()):
        raise InputError(f"unknown component '{component}'; {did_you_mean(component, COMPONENTS)}")


def spans_of_run(project: Project, journal: Journal, run: str) -> Iterator[Span]:
    """One for each feature whose folder took part in the run."""
    spans = (_of_run(project, journal, one, run) for one in features() if one.folder)
    return filter(None, spans)


def span_of(
    project: Project, journal: Journal, revision: str | None, component: str | None
) -> Span | None:
    """The change meant, if `component` is a feature's folder or `revision` changed one alone."""
    asked = (one for name, one in project.folders.items() if component in (None, name))
    spans = (_named(project, journal, one, revision, bool(component)) for one in asked)
    return next(filter(None, spans), None)


def _folder(project: Project, feature: Feature) -> tuple[str, Repository]:
    assert feature.folder
    return feature.folder, Repository(project.root, Layout.of_folder(feature.folder))


def _of_run(project: Project, journal: Journal, feature: Feature, run: str) -> Span | None:
    if not (change := feature.folder_change(journal, run)):
        return None
    return Span(*_folder(project, feature), change.before, change.after, run, change.paths)


def _named(
    project: Project, journal: Journal, feature: Feature, revision: str | None, by_name: bool
) -> Span | None:
    harness, (name, folder) = project.require_repository(), _folder(project, feature)
    if by_name:
        for run in reversed(read_runs(journal)):
            if revision in (None, run.id) and (span := _of_run(project, journal, feature, run.id)):
                return span
        if not revision:
            return Span(name, folder, None, None)
    if not (commit := revision and harness.resolve(revision)):
        return None
    parent = harness.resolve(f"{commit}^")
    moved, edited = (one.entries(parent) != one.entries(commit) for one in (folder, harness))
    return Span(name, folder, parent, commit) if by_name or (moved and not edited) else None
