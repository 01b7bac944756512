"""Commits as the lines that they add and remove, by which one is found again after a squash.

Such counts add up: a squash's are the sum of its commits', whatever became of their messages.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

from harnessopt.core.errors import InputError
from harnessopt.harness.repository import Entries, Repository, differing
from harnessopt.harness.snapshot import Harness

# How many more of each line a file has after a commit. None is zero, and a removal is negative.
Lines = dict[str, int]
Delta = dict[str, Lines]  # by path
Trailers = list[tuple[str, str]]
LOG = (
    *("log", "--full-history", "--date-order", "--reverse", "--parents", "--root", "--relative"),
    *("-z", "--raw", "--no-abbrev", "--no-renames", "--no-color", "--no-show-signature"),
    "--format=%H %P%n%an <%ae>%n%B",
)


@dataclass(eq=False)
class Commit:
    """A commit as `parse_log` reads it, with the harness files that it changed."""

    id: str
    parents: list[str]  # the nearest that the same log lists
    author: str
    message: str
    before: Entries = field(default_factory=dict)  # these two hold only the files that it changed
    after: Entries = field(default_factory=dict)
    delta: Delta = field(default_factory=dict)  # empty until `read_deltas`

    @cached_property
    def blocks(self) -> list[Trailers]:
        """The trailers of each commit of ours that it is or was squashed from, oldest first."""
        if not (self.before or self.after):  # a merge, whose message may quote ours
            return []
        body = self.message.replace("\r\n", "\n").partition("\n")[2]
        # `git merge --squash` indents the messages, and lists the newest first.
        for indent, order in (("", 1), ("    ", -1)):
            pattern = re.compile(rf"(?m)^{indent}Harnessopt-(\w+): (.*)$")
            if found := list(filter(None, map(pattern.findall, re.split(r"\n *\n", body)))):
                return found[::order]
        return []

    @property
    def trailers(self) -> dict[str, str]:
        """The last value of each, by name."""
        return {name: value for block in self.blocks for name, value in block}


def parse_log(output: str) -> list[Commit]:
    """The commits that git listed, given the arguments in `LOG`."""
    commits: list[Commit] = []
    fields = iter(output.split("\0"))
    for text in filter(None, (one.lstrip("\n") for one in fields)):
        if text.startswith(":"):
            old_mode, new_mode, old, new, _ = text[1:].split()
            path, commit = next(fields), commits[-1]
            for entries, mode, blob in (
                (commit.before, old_mode, old),
                (commit.after, new_mode, new),
            ):
                if mode not in ("000000", "160000"):  # no file, or a submodule
                    entries[path] = mode, blob
        else:
            names, author, message = f"{text}\n".split("\n", 2)
            commits.append(Commit(names.split()[0], names.split()[1:], author, message.strip()))
    return commits


def ancestry(commits: Sequence[Commit]) -> Callable[[str, str], bool]:
    """A test of whether one commit is another or its ancestor. `commits` has parents first."""
    bits = {commit.id: 1 << place for place, commit in enumerate(commits)}
    reach = dict(bits)
    for commit in commits:
        for parent in commit.parents:
            reach[commit.id] |= reach.get(parent, 0)
    return lambda earlier, later: bool(bits.get(earlier, 0) & reach.get(later, 0))


def read_deltas(
    repository: Repository, commits: Iterable[Commit], wanted: Callable[[str], bool]
) -> None:
    """Fill in each commit's `delta`, for the files that are wanted."""
    changed = {one: list(filter(wanted, differing(one.before, one.after))) for one in commits}
    versions = {
        side[path]
        for commit, paths in changed.items()
        for side in (commit.before, commit.after)
        for path in paths
        if path in side
    }
    files = dict(zip(versions, repository.read(versions), strict=True))

    @cache
    def lines(path: str, entry: tuple[str, str] | None) -> Delta:
        return lines_of(Harness.of({path: files[entry]}, repository.layout)) if entry else {}

    for commit, paths in changed.items():
        for path in paths:
            old, new = (lines(path, side.get(path)) for side in (commit.before, commit.after))
            commit.delta |= minus(new, old)


def lines_of(harness: Harness) -> Delta:
    """The lines of each file or part, less their spacing. What is not text counts as one line."""
    found: Delta = {}
    for path, file in harness.files.items():
        try:
            rows = None if file.link else harness.text(path).splitlines()
        except InputError:
            rows = None
        rows = [hashlib.sha256(file.data).hexdigest()] if rows is None else rows
        found[path] = dict(Counter([*map(str.strip, rows), *["\0executable"] * file.executable]))
    return found


def minus(delta: Mapping[str, Lines], *others: Mapping[str, Lines]) -> Delta:
    """One delta without the others' lines."""
    left = {path: Counter(lines) for path, lines in delta.items()}
    for other in others:
        for path, lines in other.items():
            left.setdefault(path, Counter()).subtract(lines)
    nonzero = {path: {text: n for text, n in lines.items() if n} for path, lines in left.items()}
    return {path: lines for path, lines in nonzero.items() if lines}


def added(lines: Lines) -> Lines:
    return {text: count for text, count in lines.items() if count > 0}


def removed(lines: Lines) -> Lines:
    return {text: -count for text, count in lines.items() if count < 0}


def mostly_in(lines: Lines, whole: Lines) -> bool:
    """Whether `whole` adds most of the text that `lines` adds, or else removes what it removes."""
    side = added if any(added(lines)) else removed
    ours, theirs = side(lines), side(whole)
    shared = sum(len(text) * min(count, theirs.get(text, 0)) for text, count in ours.items())
    return 2 * shared > sum(len(text) * count for text, count in ours.items())


def find_within(whole: Delta, parts: Sequence[Delta]) -> tuple[list[Delta], Delta]:
    """Which of `parts`, oldest first, went into `whole`: the files of each that did, and the rest.

    They are taken out newest first, which uncovers the lines that a later one overwrote.
    """
    found: list[Delta] = [{} for _ in parts]
    for path, lines in whole.items():
        left = lines
        for place, part in reversed(list(enumerate(parts))):
            earlier = (one[path] for one in parts[:place] if path in one)
            if (ours := part.get(path)) and (mostly_in(ours, left) or _trims(ours, earlier, lines)):
                found[place][path] = ours
                left = minus({path: left}, {path: ours}).get(path, {})
    return found, minus(whole, *found)


def _trims(lines: Lines, earlier: Iterable[Lines], whole: Lines) -> bool:
    """Whether a part only removes lines of earlier parts, and `whole` has just what is left."""
    gone, there = ({*filter(None, side)} for side in (removed(lines), added(whole)))
    if not gone or any(added(lines)) or gone & there:
        return False
    present = (one for one in map(added, earlier) if there & one.keys())
    return gone <= {*removed(whole)}.union(*present)
