"""`blame`: the edit or the person behind each line of the harness."""

import os
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

from harnessopt.core.errors import InputError, did_you_mean
from harnessopt.core.journal.candidate import Candidate
from harnessopt.core.journal.runs import read_runs
from harnessopt.core.nouns import COMPONENTS, Effect
from harnessopt.core.result import CommandResult, Result
from harnessopt.engine.history.diff import CitedTrace, cited
from harnessopt.engine.project import Project
from harnessopt.harness.landed import Landed, landed_edits
from harnessopt.harness.layout import lineage
from harnessopt.harness.lines import BlamedCommit, Line, LineHistory, split_lines
from harnessopt.harness.snapshot import Harness


class BlamedLine(Result):
    line: int
    text: str
    by: str  # edit, person, uncommitted or unknown
    edit: str | None  # as `RUN/ID`
    commit: str | None
    restored_by: str | None  # the commit that brought it back, if a revert did


class BlamedFile(Result):
    path: str
    component: str | None
    binary: bool
    lines: list[BlamedLine]


class CommitFacts(Result):
    author: str
    date: str
    subject: str


class BlamedEdit(Result):
    run: str
    id: str
    commit: str
    rationale: str
    scores: str | None  # these two are its commit's trailers
    approved: str | None
    # The rest is known only in the clone that has its journal.
    proposer: str | None = None
    verdict: str | None = None
    reason: str | None = None
    effect: Effect | None = None
    evidence: list[CitedTrace] | None = None


class BlameResult(CommandResult):
    files: list[BlamedFile]
    links: dict[str, str]
    totals: dict[str, int]  # of lines, for each `by`
    commits: dict[str, CommitFacts]
    edits: dict[str, BlamedEdit]  # by `RUN/ID`


def blame(directory: Path, path: str | None = None) -> BlameResult:
    project = Project(directory, measuring=False)
    authors, harness = _Authors(project), project.working_harness()
    files = [authors.file(harness, one) for one in _chosen(project.root, harness, path)]
    return BlameResult(
        files=files,
        links={} if path else harness.links,
        totals=Counter(line.by for file in files for line in file.lines),
        commits=authors.commits,
        edits=authors.edits(),
    )


def _chosen(root: Path, harness: Harness, given: str | None) -> list[str]:
    """The files that `given` names: a component, or a path from the harness or from here."""
    paths = [path for name in COMPONENTS for path in harness.paths(name)]
    if not given:
        return paths
    here = Path(given).parent.resolve() / Path(given).name
    for name in (os.path.normpath(given), os.path.relpath(here, root)):
        if not (real := harness.real(name)):
            raise InputError(f"{given}: a link that dangles or leaves the harness")
        hosts = {part: host for part, (host, _) in harness.layout.parts.items()}
        if found := [p for p in paths if real in (".", p, *lineage(hosts.get(p, p)))]:
            return found
    if given in COMPONENTS:
        return harness.paths(given)
    hint = did_you_mean(given, paths[:20]) if paths else "it has none"
    raise InputError(f"{given}: not a file of this harness; {hint}")


class _Authors:
    """Finds who wrote each line. Trailers say which commits are edits; a journal adds evidence."""

    def __init__(self, project: Project) -> None:
        self._project, repository = project, project.require_repository()
        self._history, self._harness = LineHistory(repository), cache(repository.harness)
        self._exists, self._lines = cache(repository.resolve), cache(self._lines_of)
        self._known: dict[str, Candidate] = {}
        if project.journal_path.exists():
            with project.journal() as journal:
                runs = read_runs(journal)
            self._known = {f"{one.run}/{one.id}": one for run in runs for one in run.candidates}
        self._carried: dict[str, list[Landed]] = {}
        for edit in landed_edits(repository, repository.resolve("HEAD")):
            self._carried.setdefault(edit.carrier, []).append(edit)
        self._met: dict[str, BlamedCommit] = {}
        self.commits: dict[str, CommitFacts] = {}

    def file(self, harness: Harness, path: str) -> BlamedFile:
        component = harness.layout.component_of(path)
        try:
            text = harness.text(path)
        except InputError:
            return BlamedFile(path=path, component=component, binary=True, lines=[])
        numbered = enumerate(self._history.lines(path, text), 1)
        lines = [self._blamed(path, number, line) for number, line in numbered]
        return BlamedFile(path=path, component=component, binary=False, lines=lines)

    def _blamed(self, path: str, number: int, line: Line) -> BlamedLine:
        by, edit = self._author(path, line)
        for one in filter(None, (line.commit, line.restored_by)):
            self.commits[one.id] = CommitFacts(
                author=one.author, date=one.date, subject=one.subject
            )
        return BlamedLine(
            line=number,
            text=line.text,
            by=by,
            edit=edit,
            commit=line.commit.id if line.commit else None,
            restored_by=line.restored_by.id if line.restored_by else None,
        )

    def _author(self, path: str, line: Line) -> tuple[str, str | None]:
        if not (commit := line.commit):
            return "uncommitted", None
        if commit.id in self._history.boundary:
            return "unknown", None
        if (name := self._wrote(commit.id, path, line.text)) is not None:
            self._met |= {name: commit} if name else {}
            return ("edit", name) if name else ("person", None)
        if not (names := _edits_in(commit)):
            return "person", None
        if known := self._on_record(names):
            # A commit that was amended or squashed may hold a person's lines, or several edits'.
            own = [one for one in known if line.text in self._lines(one.commit, path)]
            if own or any(self._lines(one.commit, path) for one in known):
                names = [f"{one.run}/{one.id}" for one in own[:1]]
        if len(names) != 1:
            return "unknown" if names else "person", None
        self._met[names[0]] = commit
        return "edit", names[0]

    def _wrote(self, commit: str, path: str, text: str) -> str | None:
        """In a squashed or amended commit, the edit that added the line, or "" if none did."""
        edits = self._carried.get(commit, [])
        if all(edit.commit == commit for edit in edits):
            return None
        adding = (e for e in reversed(edits) if e.delta.get(path, {}).get(text.strip(), 0) > 0)
        return next((edit.name for edit in adding), "")

    def _on_record(self, names: list[str]) -> list[Candidate]:
        """These candidates, oldest first. Empty unless the journal and git still have them all."""
        known = [self._known[name] for name in names if name in self._known]
        whole = len(known) == len(names) and all(self._exists(one.commit) for one in known)
        return sorted(known, key=lambda one: int(one.id[1:])) if whole else []

    def _lines_of(self, commit: str, path: str) -> set[str]:
        with suppress(InputError):
            return set(split_lines(self._harness(commit).text(path)))
        return set()

    def edits(self) -> dict[str, BlamedEdit]:
        """The edits that wrote a line of the files so far, by `RUN/ID`."""
        edits = {name: _from_trailers(name, commit) for name, commit in self._met.items()}
        if known := [(edits[name], self._known[name]) for name in edits if name in self._known]:
            with self._project.journal() as journal:
                for edit, one in known:
                    edit.rationale, edit.proposer = one.rationale, one.proposer
                    edit.verdict, edit.reason, edit.effect = one.verdict, one.reason, one.effect
                    edit.evidence = cited(journal, one.evidence)
        return edits


def _edits_in(commit: BlamedCommit) -> list[str]:
    pairs = zip(commit.trailers("Run"), commit.trailers("Candidate"), strict=False)
    return [f"{run}/{name}" for run, name in pairs]


def _from_trailers(name: str, commit: BlamedCommit) -> BlamedEdit:
    """What a commit says of an edit. A squash mixes up its edits' trailers, so it gives none."""
    run, _, candidate = name.partition("/")
    alone = len(_edits_in(commit)) == 1
    scores, approved = (
        next(iter(commit.trailers(trailer) * alone), None) for trailer in ("Scores", "Approved")
    )
    return BlamedEdit(
        run=run,
        id=candidate,
        commit=commit.id,
        rationale=commit.subject,
        scores=scores,
        approved=approved,
    )
