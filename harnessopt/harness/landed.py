"""Which edits a branch holds, and which of them are still in force.

Trailers say so while our commits are as we made them. Once they are squashed or amended, each edit
is found by its content, which the commits under `refs/harnessopt/<run>/landed/` keep.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from harnessopt.core.nouns import COMPONENTS
from harnessopt.harness.deltas import (
    LOG,
    Commit,
    Delta,
    Trailers,
    ancestry,
    find_within,
    minus,
    parse_log,
    read_deltas,
    removed,
)
from harnessopt.harness.repository import Repository

ORIGINALS = "--glob=refs/harnessopt/*/landed/*"


@dataclass(eq=False)
class Landed:
    """An edit on a branch. A clone needs no journal to know of it."""

    commit: str  # the one whose change is this edit, which need not be on the branch
    run: str
    candidate: str
    components: list[str]
    in_force: set[str] = field(default_factory=set)
    found: dict[str, str] = field(default_factory=dict)  # as in its run's layout, where it edited
    tidies: bool = False  # it pruned its own run's edits, so it is undone along with any of them
    carrier: str = ""  # the branch's commit that brought it
    trailers: dict[str, str] = field(default_factory=dict)
    delta: Delta = field(default_factory=dict)  # empty where trailers say all

    @property
    def name(self) -> str:
        """The edit's name in trailers. Unlike its commit, this survives a rebase."""
        return f"{self.run}/{self.candidate}"


def _found(trailers: Trailers) -> dict[str, str]:
    listed = (value.partition(" ") for name, value in trailers if name == "File")
    return {path: component for component, _, path in listed if component in COMPONENTS}


def once_edited(repository: Repository) -> dict[str, str]:
    """The files that edits reached through an import, a link or a setting that may now be gone."""
    if not repository.resolve("HEAD"):
        return {}
    log = repository.text(*LOG, "--grep=Harnessopt-File: ", "HEAD", ORIGINALS, "--", ".")
    return _found([pair for one in parse_log(log) for block in one.blocks for pair in block])


def landed_edits(repository: Repository, tip: str | None) -> list[Landed]:
    """The edits in the history of `tip`, oldest first."""
    return _Reading(repository, tip).edits() if tip else []


def _named_in(commit: Commit) -> list[Landed]:
    edits = []
    for block in commit.blocks:
        if {"Run", "Candidate", "Components"} <= (said := dict(block)).keys():
            edit = Landed(commit.id, said["Run"], said["Candidate"], said["Components"].split(", "))
            edit.found, edit.trailers, edit.delta = _found(block), said, commit.delta
            edits.append(edit)
    return edits


class _Reading:
    """One pass over a branch's commits, which follows each edit in and out."""

    def __init__(self, repository: Repository, tip: str) -> None:
        self._layout = repository.layout
        self._branch, kept = (
            parse_log(repository.about_harness(*LOG, start)) for start in (tip, ORIGINALS)
        )
        self._precedes, here = ancestry(kept), {commit.id for commit in self._branch}
        named = {edit.name for commit in self._branch for edit in _named_in(commit)}
        firsts: dict[str, tuple[Landed, Commit]] = {}  # a later run may have begun from a copy
        for commit in kept:
            if len(edits := _named_in(commit)) == 1:
                firsts.setdefault(edits[0].name, (edits[0], commit))
        away = [commit for _, commit in firsts.values() if commit.id not in here]
        self._originals = {name: e for name, (e, _) in firsts.items() if e.commit not in here}
        self._unnamed = [edit for edit in self._originals.values() if edit.name not in named]
        self._edits: dict[str, Landed] = {}
        ours = [one for one in self._branch if _named_in(one)]
        since = [
            one
            for one in self._branch[self._first_to_matter(ours, away) :]
            if one.before or one.after
        ]
        if away or not all(map(_is_ours, since)):
            paths = {path for one in (*ours, *away) for path in (*one.before, *one.after)}
            read_deltas(repository, [*since, *away], paths.__contains__)

    def _first_to_matter(self, ours: list[Commit], away: list[Commit]) -> int:
        """The index of the first commit that could hold an edit."""
        for place, commit in enumerate(self._branch):
            if commit in ours[:1] or not all(self._precedes(commit.id, one.id) for one in away):
                return place
        return len(self._branch)

    def edits(self) -> list[Landed]:
        for commit in self._branch:
            named = _named_in(commit)
            held = [self._originals.get(edit.name, edit) for edit in named]
            # Without its original, an edit is taken to be all of the commit that names it.
            whole = any(edit.commit == commit.id for edit in held)
            rest = {} if whole else minus(commit.delta, *(edit.delta for edit in held))
            for edit in self._in_order(held):
                self._bring(edit, commit, edit.components)
            rest = minus(rest, *self._follow_trailers(commit))
            if rest and not whole:
                rest = self._follow_content(commit, rest)
            if len(named) == 1 and self._is_copy(commit, held[0], rest):
                held[0].commit = commit.id
        edits = list(self._edits.values())
        for place, edit in enumerate(edits):
            earlier = any(one.run == edit.run for one in edits[:place])
            edit.tidies = earlier and "Pruned" in edit.trailers
        return edits

    def _in_order(self, edits: Iterable[Landed]) -> list[Landed]:
        """The edits in the order that they first landed. A squash may list them in any."""
        places = {name: place for place, name in enumerate(self._originals)}
        return sorted(edits, key=lambda edit: places.get(edit.name, -1))

    def _bring(self, edit: Landed, commit: Commit, components: Iterable[str]) -> None:
        edit.carrier = self._edits[edit.name].carrier if edit.name in self._edits else commit.id
        edit.in_force |= {*components}
        self._edits[edit.name] = edit

    def _component(self, edit: Landed, path: str) -> str:
        return edit.found.get(path) or self._layout.component_of(path) or ""

    def _share(self, edit: Landed, component: str) -> Delta:
        return {p: one for p, one in edit.delta.items() if self._component(edit, p) == component}

    def _follow_trailers(self, commit: Commit) -> list[Delta]:
        """Apply the reverts that its message tells of. Returns the changes that they stand for."""
        told = []
        for name, value in (pair for block in commit.blocks for pair in block):
            subject, _, component = value.partition(" ")
            if (edit := self._edits.get(subject)) and name == "Reverts":
                edit.in_force.discard(component)
                told.append(minus({}, self._share(edit, component)))
            elif edit and name == "Restores":
                edit.in_force.add(component)
                told.append(self._share(edit, component))
        for reverted in re.findall(r"(?m)^This reverts commit (\w+)", commit.message):
            for edit in (e for e in self._edits.values() if reverted in (e.commit, e.carrier)):
                told += [minus({}, self._share(edit, component)) for component in edit.in_force]
                edit.in_force.clear()
        return told

    def _follow_content(self, commit: Commit, rest: Delta) -> Delta:
        """Apply what its message does not tell of. Returns the changes that are no edit's."""
        absent = [e for e in self._edits.values() if e.in_force != {*e.components}]
        absent += [
            edit
            for edit in self._unnamed
            if edit.name not in self._edits and not self._precedes(commit.id, edit.commit)
        ]
        brought, rest = find_within(rest, [self._files(edit, in_force=False) for edit in absent])
        shares = dict(zip(absent, brought, strict=True))
        for run in {edit.run for edit in absent if shares[edit]}:
            # An edit that its own run went on to prune away leaves no line to be found by.
            idle = [e for e in absent if e.run == run and not (shares[e] or e.name in self._edits)]
            if not minus({}, *(edit.delta for edit in idle)):
                shares |= {edit: edit.delta for edit in idle}
        for edit, files in shares.items():
            if files:
                self._bring(edit, commit, {self._component(edit, path) for path in files})
        present = [edit for edit in self._edits.values() if edit.in_force]
        taken, left = find_within(minus({}, rest), [self._files(e, in_force=True) for e in present])
        for edit, files in zip(present, taken, strict=True):
            # An edit whose lines were reworded, or removed in part, is still there to be undone.
            gone = {path for path in files if not removed(left.get(path, {}))}
            for component in {self._component(edit, path) for path in gone}:
                if self._share(edit, component).keys() <= gone:
                    edit.in_force.discard(component)
        return rest

    def _files(self, edit: Landed, *, in_force: bool) -> Delta:
        return {
            path: lines
            for path, lines in edit.delta.items()
            if (self._component(edit, path) in edit.in_force) == in_force
        }

    def _is_copy(self, commit: Commit, edit: Landed, rest: Delta) -> bool:
        """Whether the commit is this edit alone, as it now stands, and so the better one to undo.

        It is not if it has the edit's lines and more, for the rest are the user's to keep.
        """
        alone = all(one is edit or one.carrier != commit.id for one in self._edits.values())
        reworded = any(
            count > 0 > rest.get(path, {}).get(text, 0)
            for path, lines in edit.delta.items()
            for text, count in lines.items()
        )
        return alone and (commit.delta == edit.delta or reworded)


def _is_ours(commit: Commit) -> bool:
    """Whether a commit's trailers tell all that it does to edits."""
    told = commit.trailers.keys() & {"Candidate", "Reverts", "Restores"}
    return len(commit.blocks) == 1 and bool(told)
