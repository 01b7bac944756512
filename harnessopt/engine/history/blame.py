"""`blame`: the edit or the person behind each line of the harness."""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from harnessopt.core.errors import InputError, did_you_mean
from harnessopt.core.journal.candidate import Candidate
from harnessopt.core.journal.runs import read_runs
from harnessopt.core.nouns import COMPONENTS
from harnessopt.core.secrets import redacted
from harnessopt.engine.history.history import cited
from harnessopt.engine.project import Project
from harnessopt.harness.landed import Landed, landed_edits
from harnessopt.harness.layout import lineage
from harnessopt.harness.lines import Commit, History, Line, split_lines
from harnessopt.harness.snapshot import Harness

Json = dict[str, Any]


def blame(directory: Path, path: str | None = None) -> Json:
    project = Project(directory, measuring=False)
    authors, harness = _Authors(project), project.working_harness()
    files = [authors.file(harness, one) for one in _chosen(project.root, harness, path)]
    return {
        "files": files,
        "links": {} if path else harness.links,
        "totals": Counter(line["by"] for file in files for line in file["lines"]),
        "commits": authors.commits,
        "edits": authors.edits(),
    }


def _chosen(root: Path, harness: Harness, given: str | None) -> list[str]:
    """`given` is a component, or a file, folder, link or part, from the harness or from here."""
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
    """Trailers say which commits are edits. The journal, where there is one, adds the evidence."""

    def __init__(self, project: Project) -> None:
        self._project, repository = project, project.require_repository()
        self._history, self._harness = History(repository), cache(repository.harness)
        self._exists, self._lines = cache(repository.resolve), cache(self._lines_of)
        self._known: dict[str, Candidate] = {}
        if project.journal_path.exists():
            with project.journal() as journal:
                runs = read_runs(journal)
            self._known = {f"{one.run}/{one.id}": one for run in runs for one in run.candidates}
        self._carried: dict[str, list[Landed]] = {}
        for edit in landed_edits(repository, repository.resolve("HEAD")):
            self._carried.setdefault(edit.carrier, []).append(edit)
        self._met: dict[str, Commit] = {}
        self.commits: dict[str, Json] = {}

    def file(self, harness: Harness, path: str) -> Json:
        described = {"path": path, "component": harness.layout.component_of(path)}
        try:
            text = harness.text(path)
        except InputError:
            return {**described, "binary": True, "lines": []}
        lines = enumerate(self._history.lines(path, text), 1)
        rows = [{"line": n, "text": one.text, **self._origin(path, one)} for n, one in lines]
        return {**described, "binary": False, "lines": rows}

    def _origin(self, path: str, line: Line) -> Json:
        by, edit = self._author(path, line)
        for commit in filter(None, (line.commit, line.restored_by)):
            facts = {"author": commit.author, "date": commit.date, "subject": commit.subject}
            self.commits[commit.id] = facts
        named = {name: one and one.id for name, one in vars(line).items() if name != "text"}
        return {"by": by, "edit": edit, **named}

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
        """Oldest first, if the journal and git still have them all."""
        known = [self._known[name] for name in names if name in self._known]
        whole = len(known) == len(names) and all(self._exists(one.commit) for one in known)
        return sorted(known, key=lambda one: int(one.id[1:])) if whole else []

    def _lines_of(self, commit: str, path: str) -> set[str]:
        with suppress(InputError):
            return set(split_lines(self._harness(commit).text(path)))
        return set()

    def edits(self) -> dict[str, Json]:
        """Those that wrote a line of the files so far, by `RUN/ID`."""
        edits = {name: _from_trailers(name, commit) for name, commit in self._met.items()}
        if known := [name for name in edits if name in self._known]:
            with self._project.journal() as journal:
                for name in known:
                    one = self._known[name]
                    evidence = redacted(cited(journal, one.evidence))
                    told = ("rationale", "proposer", "verdict", "reason")
                    edits[name] |= {key: getattr(one, key) for key in told}
                    edits[name] |= {
                        "effect": one.effect and asdict(one.effect),
                        "evidence": evidence,
                    }
        return edits


def _edits_in(commit: Commit) -> list[str]:
    pairs = zip(commit.trailers("Run"), commit.trailers("Candidate"), strict=False)
    return [f"{run}/{name}" for run, name in pairs]


def _from_trailers(name: str, commit: Commit) -> Json:
    """Those of a squashed commit cannot be told apart, so they are left out."""
    run, _, candidate = name.partition("/")
    alone = len(_edits_in(commit)) == 1
    scores, approved = (
        next(iter(commit.trailers(trailer) * alone), None) for trailer in ("Scores", "Approved")
    )
    return {
        "run": run,
        "id": candidate,
        "commit": commit.id,
        "rationale": commit.subject,
        "scores": scores,
        "approved": approved,
        **dict.fromkeys(("proposer", "verdict", "reason", "effect", "evidence")),
    }
