"""The differences between two of a run's commits, as rows to show."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import lru_cache

from harnessopt.core.errors import HarnessoptError, InputError
from harnessopt.core.text import clip
from harnessopt.harness.repository import Repository
from harnessopt.harness.snapshot import Harness
from harnessopt.views.report.masking import shareable

WIDEST_ROW = 4000
_CONTEXT = 2


@dataclass(frozen=True)
class DiffRow:
    kind: str  # same, added, removed or gap
    number: int = 0
    text: str = ""
    marked: tuple[int, int] = (0, 0)  # the part that differs, in a line that was reworded


@dataclass
class FileDiff:
    path: str
    component: str
    note: str
    rows: list[DiffRow] = field(default_factory=list)
    added: int = 0
    removed: int = 0
    more: int = 0  # rows left out


class Differ:
    """Diffs the harnesses of commits, and keeps the last few that it read."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self.harness = lru_cache(8)(self._harness)

    def _harness(self, commit: str) -> Harness | None:
        """The commit's harness, or None if git no longer has the commit."""
        try:
            return self._repository.harness(commit)
        except HarnessoptError:
            return None

    def hash_at(self, commit: str) -> str:
        return harness.hash if (harness := self.harness(commit)) else ""

    def changes(self, before: str, after: str, most: int) -> list[FileDiff] | None:
        """A diff for each changed file, or None if a commit is gone.

        They have `most` rows in all, shared so that one long file hides no short one.
        """
        old, new = self.harness(before), self.harness(after)
        if not (old and new):
            return None
        changes = [_change(old, new, path) for path in new.changed_from(old)]
        for done, one in enumerate(sorted(changes, key=lambda one: len(one.rows))):
            rows = one.rows[: most // (len(changes) - done)]
            one.rows, one.more, most = rows, len(one.rows) - len(rows), most - len(rows)
        return changes


def _change(old: Harness, new: Harness, path: str) -> FileDiff:
    note = "new" if path not in old.files else "deleted" if path not in new.files else ""
    change = FileDiff(shareable(path), new.layout.component_of(path) or "", note)
    try:
        change.rows = list(_rows(_lines(old, path), _lines(new, path)))
    except InputError:
        change.note = f"{note}, not text".lstrip(", ")
    change.added = sum(row.kind == "added" for row in change.rows)
    change.removed = sum(row.kind == "removed" for row in change.rows)
    change.note = change.note or ("" if change.rows else "no change that shows as text")
    return change


def _lines(harness: Harness, path: str) -> list[str]:
    link = harness.links.get(path)
    text = _masked(f"a link to {link}" if link else harness.text(path))
    return text.removesuffix("\n").split("\n") if text else []


# Whole files, since a key may span lines. Most are the same from one candidate to the next.
_masked = lru_cache(16)(shareable)


def _rows(old: list[str], new: list[str]) -> Iterator[DiffRow]:
    for number, group in enumerate(SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT)):
        yield from [DiffRow("gap")] * bool(number)
        for tag, start, end, new_start, new_end in group:
            before = [clip(line, WIDEST_ROW) for line in old[start:end]]
            after = [clip(line, WIDEST_ROW) for line in new[new_start:new_end]]
            if tag == "equal":
                yield from (DiffRow("same", n, line) for n, line in enumerate(after, new_start + 1))
            else:
                yield from _side("removed", start, before, after)
                yield from _side("added", new_start, after, before)


def _side(kind: str, start: int, lines: list[str], others: list[str]) -> Iterator[DiffRow]:
    for n, line in enumerate(lines):
        marked = _differing(line, others[n]) if len(lines) == len(others) else (0, 0)
        yield DiffRow(kind, start + n + 1, line, marked)


def _shared_start(one: str, other: str) -> int:
    unequal = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(unequal, min(len(one), len(other)))


def _differing(line: str, other: str) -> tuple[int, int]:
    """The span of `line` that differs. It is empty if they have too little in common."""
    head = _shared_start(line, other)
    tail = _shared_start(line[head:][::-1], other[head:][::-1])
    return (head, len(line) - tail) if head + tail > len(line) / 4 else (0, 0)
