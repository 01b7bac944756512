"""`diff`: what a run or a candidate changed, with the evidence for it."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from difflib import unified_diff
from itertools import groupby
from pathlib import Path

from harnessopt.core.charset import encoding_of
from harnessopt.core.errors import InputError
from harnessopt.core.journal.candidate import Candidate
from harnessopt.core.journal.rollouts import Traced
from harnessopt.core.journal.runs import Run, read_runs
from harnessopt.core.journal.store import Journal
from harnessopt.core.nouns import COMPONENTS
from harnessopt.core.result import CommandResult, Result
from harnessopt.core.secrets import redacted
from harnessopt.engine.history.folders import Span, check_component, span_of, spans_of_run
from harnessopt.engine.history.revisions import committed_as, resolve
from harnessopt.engine.history.summary import (
    CandidateFacts,
    TestSummary,
    candidates_of,
    edits_in_force,
    sealed_test_of,
)
from harnessopt.engine.project import Project
from harnessopt.harness.repository import Repository


class CitedTrace(Result):
    """A rollout, or a failure in a log, that a candidate gives as its evidence."""

    event: int  # the id that `show` takes
    task: str | None
    output: str | None
    score: float | None
    feedback: str | None


class CandidateWithEvidence(CandidateFacts):
    evidence: list[CitedTrace]


class FilePatch(Result):
    component: str
    path: str
    patch: str


class DiffResult(CommandResult):
    optional = ("sides",)
    run: str | None = None
    test: TestSummary | None = None
    candidates: list[CandidateWithEvidence] = []
    changes: list[FilePatch] = []
    sides: list[str] | None = None  # the files that the run changed in features' folders


def diff(directory: Path, revision: str | None = None, component: str | None = None) -> DiffResult:
    """A candidate's or a run's changes. For any other revision, the changes since then."""
    check_component(component)
    project = Project(directory, measuring=False)
    if not project.repository and not revision:
        return DiffResult()
    repository = project.require_repository()
    with project.journal() as journal:
        span = span_of(project, journal, revision, component)
        # As for a candidate, only its hash names a folder's change: `HEAD` means "since then".
        if span and (component or (span.after or "").startswith(revision or "")):
            return _folder_diff(span)
        runs = read_runs(journal)
        if run := next((one for one in reversed(runs) if revision in (None, one.id)), None):
            before, after, edits = _of_run(run)
        elif revision:
            before, after, edits = _of_revision(repository, journal, runs, revision)
        else:
            return DiffResult()
        moved = list(spans_of_run(project, journal, run.id)) if run and not component else []
        wanted = {one.id for one in edits if component in (None, *one.components)}
        owners = [each for each in runs if any(one.id in wanted for one in each.candidates)]
        in_force = edits_in_force(repository)
        candidates = [
            CandidateWithEvidence(**dict(one, evidence=cited(journal, one.evidence)))
            for each in owners
            for one in candidates_of(each, in_force)
            if one.id in wanted
        ]
    return DiffResult(
        run=run.id if run else None,
        test=sealed_test_of(run) if run else None,
        candidates=candidates,
        changes=[
            one for one in _changes(project, before, after) if component in (None, one.component)
        ],
        sides=[path for one in moved for path in one.paths] if moved else None,
    )


def cited(journal: Journal, evidence: Iterable[int]) -> list[CitedTrace]:
    """The traces with these ids, with no secret in them."""
    traces = []
    for stored in filter(None, map(journal.get, evidence)):
        one = stored.read(Traced)
        task, output, feedback = redacted([one.task, one.output, one.feedback])
        traces.append(
            CitedTrace(
                event=stored.id, task=task, output=output, score=one.score, feedback=feedback
            )
        )
    return traces


def _of_run(run: Run) -> tuple[str, str, list[Candidate]]:
    """The two commits to compare, and the edits between them: kept, or waiting for `approve`."""
    edits = [one for one in run.candidates if one.landed or one.awaits_landing]
    waiting = [one for one in (*edits, *run.line) if one.awaits_landing]
    return run.baseline, waiting[-1].commit if waiting else run.incumbent, edits


def _of_revision(
    repository: Repository, journal: Journal, runs: list[Run], revision: str
) -> tuple[str, str, list[Candidate]]:
    """A candidate against its parent, or the work tree against any other commit."""
    commit = resolve(repository, journal, revision)
    name = committed_as(repository, runs, revision) or revision
    if edits := [one for run in runs for one in run.candidates if one.id == name]:
        return edits[0].parent_commit, edits[0].commit, edits
    head = repository.resolve("HEAD")
    return commit, repository.commit(head, repository.working_entries(), "Work tree\n"), []


def _changes(project: Project, before: str, after: str) -> list[FilePatch]:
    repository = project.require_repository()
    old, new = repository.harness(before), repository.harness(after)
    changed, parts = new.changed_from(old), project.layout.parts
    patches = _patches(repository, before, after, [path for path in changed if path not in parts])
    for path in changed:
        sides = (one.files[path].data for one in (old, new) if path in one.files)
        if path in parts or any(encoding_of(data) != "utf-8" for data in sides):
            with suppress(InputError):  # not text, so git's word for it stays
                patches[path] = _text_patch(path, old.text(path), new.text(path))
    return [
        FilePatch(component=name, path=path, patch=patches.get(path, ""))
        for name in COMPONENTS
        for path in changed
        if project.layout.component_of(path) == name
    ]


def _folder_diff(span: Span) -> DiffResult:
    repository, paths = span.repository, span.paths
    start = span.before or repository.commit(None, {}, "Nothing\n")
    patches = _patches(repository, start, span.after or start, paths)
    changes = [FilePatch(component=span.folder, path=path, patch=patches[path]) for path in paths]
    return DiffResult(run=span.run, changes=changes)


def _patches(repository: Repository, before: str, after: str, paths: list[str]) -> dict[str, str]:
    """By path, from one git process and not one a file."""
    if not paths:
        return {}
    arguments = ("--raw", "-z", "-p", "--relative", before, after, "--", *paths)
    listing, _, patch = repository.git("diff-tree", *arguments).partition(b"\0\0")
    pieces = re.split(rb"(?m)^(?=diff --git )", patch)[1:]
    # A file that became a link has two pieces under one heading.
    files = (b"".join(same) for _, same in groupby(pieces, lambda piece: piece.split(b"\n", 1)[0]))
    named = zip(listing.split(b"\0")[1::2], files, strict=True)
    found = {os.fsdecode(name): text.decode("utf-8", "replace") for name, text in named}
    return {path: found.get(path, "") for path in paths}


def _text_patch(path: str, old: str, new: str) -> str:
    """For a string within a file, or a file that is not UTF-8, which git's patch would garble."""
    texts = (old, new)
    if all(text.endswith("\n") for text in texts):
        texts = (old[:-1], new[:-1])
    before, after = (text.split("\n") for text in texts)
    rows = unified_diff(before, after, f"a/{path}", f"b/{path}", lineterm="")
    return "".join(f"{row}\n" for row in rows)
