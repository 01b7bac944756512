"""Making one harness's change again on another."""

from collections.abc import Mapping
from dataclasses import replace
from difflib import SequenceMatcher

from harnessopt.core.errors import HarnessChanged
from harnessopt.core.nouns import Edit
from harnessopt.harness.snapshot import Harness


def reapplied(now: Harness, old: Harness, new: Harness, name: str) -> Edit:
    """The change from `old` to `new`, made on `now`. A conflict raises `HarnessChanged`."""
    changed = new.changed_from(old)
    files = {path: _merged(path, now, old, new, name) for path in changed}
    modes = {path: new.files[path].executable for path in changed if path in new.files}
    return Edit(files, "", executable=modes)


def overlaid(parent: Harness, edit: Edit, files: Mapping[str, bytes | None]) -> Edit:
    """The edit with these contents in place of its own, under whichever link it named them."""
    rest = {path: data for path, data in edit.files.items() if parent.real(path) not in files}
    return replace(edit, files={**rest, **files})


def _merged(path: str, now: Harness, old: Harness, new: Harness, name: str) -> bytes | None:
    if now.files.get(path) in (old.files.get(path), new.files.get(path)):
        return new.files[path].data if path in new.files else None
    lines = None
    if path in new.files and path in now.files:
        lines = _merged_lines(*(one.text(path).splitlines() for one in (now, old, new)))
    if lines is None:
        raise HarnessChanged(
            f"{name} conflicts with a later change to {path}, so nothing was changed. "
            f"`harnessopt diff {name}` shows it, to apply by hand."
        )
    return now.encode(path, "".join(f"{line}\n" for line in lines))


def _merged_lines(now: list[str], old: list[str], new: list[str]) -> list[str] | None:
    """Apply the change from `old` to `new` to `now`, or return None on a conflict.

    Unlike a three-way merge, it lets several edits each add to the end of one file.
    """
    spans = SequenceMatcher(None, old, new, False).get_opcodes()
    for change, start, end, new_start, new_end in reversed(spans):
        added = new[new_start:new_end]
        if change == "insert" and start == len(old):
            now = now if _places(now, added) else now + added
        elif change != "equal":
            # An insertion is placed by the line that follows it, and any change by its own lines.
            anchor = old[start : end + (change == "insert")]
            if len(places := _places(now, anchor)) != 1:
                return None
            now = now[: places[0]] + added + now[places[0] + end - start :]
    return now


def _places(lines: list[str], wanted: list[str]) -> list[int]:
    return [n for n in range(len(lines)) if lines[n : n + len(wanted)] == wanted]
