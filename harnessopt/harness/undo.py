"""Which edits are in force, and how to take one back out of files that have moved on."""

import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from pathlib import Path

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.nouns import COMPONENTS
from harnessopt.harness.repository import Repository, run_git
from harnessopt.harness.snapshot import File, Harness


@dataclass
class Landed:
    """An edit on a branch. It is read from trailers, so a clone needs no journal to revert."""

    commit: str
    run: str
    candidate: str
    components: list[str]
    in_force: set[str] = field(default_factory=set)
    found: dict[str, str] = field(default_factory=dict)  # as in its run's layout, where it edited
    tidies: bool = False  # it pruned its own run's edits, so it is undone along with any of them

    @property
    def name(self) -> str:
        """What trailers call it. Unlike the commit, this survives a rebase."""
        return f"{self.run}/{self.candidate}"


def _found(message: str) -> dict[str, str]:
    listed = re.findall(r"^Harnessopt-File: (\w+) (.+)$", message, re.MULTILINE)
    return {path: component for component, path in listed if component in COMPONENTS}


def once_edited(repository: Repository) -> dict[str, str]:
    """The files that edits reached through an import, a link or a setting that may now be gone."""
    if not repository.resolve("HEAD"):
        return {}
    shown = ("--reverse", "--no-show-signature", "--format=%B")
    return _found(repository.text("log", "--grep=^Harnessopt-File: ", *shown, "HEAD", "--", "."))


def landed_edits(repository: Repository, tip: str | None) -> list[Landed]:
    """The edits in the history of `tip`, oldest first."""
    if not tip:
        return []
    wanted = ("-E", "--grep=^(Harnessopt-|This reverts commit )", "--full-history", "--topo-order")
    shown = ("--reverse", "-z", "--no-show-signature", "--format=%H%n%B")
    log = repository.about_harness("log", *wanted, *shown, tip)
    edits: dict[str, Landed] = {}
    for entry in filter(None, log.split("\0")):
        commit = entry.split("\n", 1)[0]
        trailers = re.findall(r"^Harnessopt-(\w+): (.*)$", entry, re.MULTILINE)
        named = dict(trailers)
        if {"Run", "Candidate", "Components"} <= named.keys():
            parts = named["Components"].split(", ")
            edit = Landed(
                commit, named["Run"], named["Candidate"], parts, set(parts), _found(entry)
            )
            edit.tidies = "Pruned" in named and any(e.run == edit.run for e in edits.values())
            edits[edit.name] = edit
        for name, value in trailers:
            subject, _, component = value.partition(" ")
            if name == "Reverts" and subject in edits:
                edits[subject].in_force.discard(component)
            elif name == "Restores" and subject in edits:
                edits[subject].in_force.add(component)
        for reverted in re.findall(r"^This reverts commit (\w+)", entry, re.MULTILINE):
            for edit in edits.values():
                if edit.commit == reverted:
                    edit.in_force.clear()
    return list(edits.values())


def undo(current: Harness, before: Harness, after: Harness, paths: list[str], name: str) -> Harness:
    """`current` without the change from `before` to `after` in these paths."""
    files = dict(current.files)
    for path in paths:
        now, old, new = (harness.files.get(path) for harness in (current, before, after))
        try:
            merged = _undo_file(path, now, old, new)
        except _Conflict as conflict:
            raise HarnessoptError(
                f"conflict: cannot undo {name} in {path}, because {conflict}. Nothing was changed. "
                "Revert the later change first, or restore a whole state with `revert --to REV`."
            ) from None
        files.pop(path, None)
        if merged:
            files[path] = merged
    return current.with_files(files)


class _Conflict(Exception):
    pass


def _undo_file(path: str, now: File | None, old: File | None, new: File | None) -> File | None:
    if now in (old, new):
        return old
    if not now:
        raise _Conflict("the file has since been deleted")
    if any(file and file.link for file in (now, old, new)):
        raise _Conflict("it has since changed, and is or was a link")
    if new and path.endswith(".jsonl"):
        # Rows are independent, though a line merge would see neighbours as a conflict.
        rows, was, became = (f.data.splitlines() if f else [] for f in (now, old, new))
        added, removed = {*became} - {*was}, {*was} - {*became} - {*rows}
        if added <= {*rows}:
            kept = [row for row in rows if row not in added] + [r for r in was if r in removed]
            end = b"\r\n" if b"\r\n" in now.data else b"\n"
            return File(b"".join(row + end for row in kept), now.executable)
    if not new:
        raise _Conflict("the file has since been written anew")
    executable = old.executable if old and now.executable == new.executable else now.executable
    was_there = old.data if old else b""
    with tempfile.TemporaryDirectory() as scratch:
        for label, data in (("now", now.data), ("new", new.data), ("old", was_there)):
            Path(scratch, label).write_bytes(data)
        status, merged, _ = run_git(Path(scratch), "merge-file", "-p", "now", "new", "old")
    if not status:
        return File(merged, executable)
    if (remainder := _without_insertions(now.data, was_there, new.data)) is not None:
        return File(remainder, executable)
    line = merged.count(b"\n", 0, max(merged.find(b"<<<<<<< now"), 0)) + 1
    raise _Conflict(f"a later change touches the same lines (near line {line})")


def _without_insertions(now: bytes, old: bytes, new: bytes) -> bytes | None:
    """If the edit only added lines, and they are intact, their new neighbours do not matter."""
    kept, added = now.splitlines(keepends=True), new.splitlines()
    for change, _, _, start, end in SequenceMatcher(
        None, old.splitlines(), added, False
    ).get_opcodes():
        if change == "equal":
            continue
        lines, size = [line.rstrip(b"\r\n") for line in kept], end - start
        places = [n for n in range(len(lines)) if lines[n : n + size] == added[start:end]]
        if change != "insert" or len(places) != 1:
            return None
        del kept[places[0] : places[0] + size]
    return b"".join(kept)


def without_residue(result: Harness, paths: list[str], earlier: Iterable[Harness]) -> Harness:
    """Undoing out of order can leave an empty file, or a final line end that was never there."""
    files, states = dict(result.files), list(earlier)
    for path in filter(files.__contains__, paths):
        for file in (state.files.get(path) for state in states):
            if not file and not files[path].data:
                del files[path]
                break
            if file and file.data.splitlines() == files[path].data.splitlines():
                files[path] = replace(file, executable=files[path].executable)
                break
    return result.with_files(files)
