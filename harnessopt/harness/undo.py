"""Taking a change back out of files that have moved on since."""

import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import Path

from harnessopt.core.errors import HarnessoptError
from harnessopt.harness.discovery import PROSE
from harnessopt.harness.git import run_git
from harnessopt.harness.snapshot import File, Harness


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
    if not status and not _left_in(merged, now.data, was_there, new.data):
        return File(merged, executable)
    if (remainder := _undo_blocks(now.data, was_there, new.data)) is not None:
        return File(remainder, executable)
    if not status:
        raise _Conflict("its lines have since been moved apart")
    line = merged.count(b"\n", 0, max(merged.find(b"<<<<<<< now"), 0)) + 1
    raise _Conflict(f"a later change touches the same lines (near line {line})")


def _left_in(merged: bytes, now: bytes, old: bytes, new: bytes) -> bool:
    """Whether a merge missed lines of the edit. It takes those that were moved for deleted."""
    after, before, was, became = (Counter(data.splitlines()) for data in (merged, now, old, new))
    return any(line.strip() and after[line] >= before[line] > was[line] for line in became - was)


def _undo_blocks(now: bytes, old: bytes, new: bytes) -> bytes | None:
    """Undo the edit block by block, whatever is now around them. None if one has changed."""
    kept, was, became = now.splitlines(keepends=True), old.splitlines(), new.splitlines()
    ending = b"\r\n" if b"\r\n" in now else b"\n"
    changes = SequenceMatcher(None, was, became, False).get_opcodes()
    for change, old_start, old_end, start, end in changes:
        if change == "equal":
            continue
        lines, size = [line.rstrip(b"\r\n") for line in kept], end - start
        places = [n for n in range(len(lines)) if lines[n : n + size] == became[start:end]]
        if change == "delete" or len(places) != 1 or (old_end > old_start and b"\0" in now):
            return None  # in UTF-16, a line end is more than its one byte
        kept[places[0] : places[0] + size] = [line + ending for line in was[old_start:old_end]]
    return b"".join(kept)


def without_residue(result: Harness, paths: list[str], earlier: Iterable[Harness]) -> Harness:
    """Remove the empty files and final line ends that undoing out of order can leave."""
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


def without_remnants(current: Harness, before: Harness, after: Harness) -> Harness:
    """`current` without the change from `before` to `after`. What was written since stays.

    In a conflict, prose loses the edit's intact lines. Code stays whole, as half of it may not run.
    """
    for path in after.changed_from(before):
        try:
            current = undo(current, before, after, [path], "")
        except HarnessoptError:
            file = current.files.get(path)
            by_lines = path.endswith((*PROSE, ".jsonl")) or path in current.layout.parts
            if not file or file.link or not by_lines:
                continue
            now, old, new = (one.text(path).splitlines() for one in (current, before, after))
            if (lines := _undone(now, old, new)) != now:
                data = current.encode(path, "".join(f"{line}\n" for line in lines))
                current = current.with_files({**current.files, path: replace(file, data=data)})
    return current


def _undone(now: list[str], old: list[str], new: list[str]) -> list[str]:
    blocks = SequenceMatcher(None, new, now, False).get_matching_blocks()
    places = {a + n: b + n for a, b, size in blocks for n in range(size)}
    lines = list(now)
    changes = SequenceMatcher(None, old, new, False).get_opcodes()
    for change, old_start, old_end, start, end in reversed(changes):
        intact = [places[n] for n in range(start, end) if n in places]
        if change == "delete" and (start in places or start - 1 in places):
            place = places[start - 1] + 1 if start - 1 in places else places[start]
        elif change != "equal" and any(now[n].strip() for n in intact):
            place = intact[0]
        else:
            continue
        for n in reversed(intact):
            del lines[n]
        lost = old[old_start:old_end]
        lines[place:place] = lost if {*lost} - {*now} else []
    return lines
