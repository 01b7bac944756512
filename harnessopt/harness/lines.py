"""Which commit wrote each line of a harness.

`git blame` would credit a revert with the lines that it brought back, and can see neither into a
string that is part of a file nor into UTF-16.
"""

import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from difflib import SequenceMatcher
from functools import cache, cached_property

from harnessopt.core.errors import InputError
from harnessopt.core.files import decode
from harnessopt.harness.parts.splice import read_part
from harnessopt.harness.repository import Repository

_RESTORES = re.compile(
    r"\A(?:Revert|Restore|Roll back) |^(?:Harnessopt-(?:Reverts|Restores):|This reverts commit) ",
    re.MULTILINE,
)


@dataclass(frozen=True)
class BlamedCommit:
    id: str
    author: str
    date: str
    message: str

    @classmethod
    def parsed(cls, name: str, data: bytes) -> "BlamedCommit":
        header, _, message = data.decode("utf-8", "replace").partition("\n\n")
        found = re.search(r"^author (.*?) ?<.*> (\d{1,11}) ", header, re.MULTILINE)
        author, seconds = found.groups() if found else ("", "0")
        return cls(name, author, f"{datetime.fromtimestamp(int(seconds), UTC):%Y-%m-%d}", message)

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    def trailers(self, name: str) -> list[str]:
        """The values of one of our trailers, with those of squashed commits."""
        indent = " {4}" if self.subject.startswith("Squashed commit of") else ""
        return re.findall(rf"^{indent}Harnessopt-{name}: (.*?)\r?$", self.message, re.MULTILINE)

    @property
    def restores(self) -> bool:
        """Whether lines that it adds may be older ones, brought back."""
        edits = self.trailers("Candidate")
        return bool(self.trailers("Pruned") if edits else _RESTORES.search(self.message))


@dataclass(frozen=True)
class Line:
    text: str
    commit: BlamedCommit | None  # None while it is uncommitted
    restored_by: BlamedCommit | None = None


def split_lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


class LineHistory:
    """Traces each line of a file back to the commit that wrote it."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._renames = cache(self._renames_in)

    @cached_property
    def boundary(self) -> set[str]:
        """Where a shallow clone's history is cut. Such a commit seems to have written all."""
        path = self._repository.common_dir / "shallow"
        return set(path.read_text("ascii").split()) if path.exists() else set()

    def lines(self, path: str, text: str) -> list[Line]:
        """The origin of each line of a file or part, which now has this text."""
        host, key = self._repository.layout.parts.get(path, (path, ""))
        known = self._at(self._head, self._repository.prefix + host, key, {}) if self._head else []
        return _carried(split_lines(text), [known], lambda new: Line(new, None))

    @cached_property
    def _head(self) -> str | None:
        return self._repository.resolve("HEAD")

    def _at(self, tip: str, path: str, key: str, earlier: dict[str, Line]) -> list[Line]:
        """The file's lines at `tip`. `earlier` gathers every line that it has had.

        `path` is relative to the top of the repository.
        """
        here = os.path.relpath(f"/{path}", f"/{self._repository.prefix}")
        order = ("--parents", "--topo-order", "--reverse")
        listing = self._repository.text("rev-list", *order, tip, "--", here).splitlines()
        parents = {name: rest for name, *rest in map(str.split, listing)}
        last_child = {parent: name for name, above in parents.items() for parent in above}
        objects = self._objects([form for name in parents for form in (name, f"{name}:{path}")])
        versions: dict[str, list[Line]] = {}
        lines: list[Line] = []
        for name, above in parents.items():
            commit, texts = (
                BlamedCommit.parsed(name, next(objects)),
                _texts(next(objects), path, key),
            )
            before = [versions[parent] for parent in above]
            if texts and not any(before) and (old := self._renames(name).get(path)):
                before = [self._at(f"{name}^", old, key, earlier)]
            lines = versions[name] = _carried(texts, before, _written_by(commit, earlier))
            earlier |= {line.text: line for line in lines}
            for parent in above:
                if last_child[parent] == name:
                    versions.pop(parent, None)
        return lines

    def _objects(self, names: Sequence[str]) -> Iterator[bytes]:
        """The content of each named git object, or nothing for one that is missing."""
        asked = [os.fsencode(name) for name in names]
        ending, flags = (b"\0", ["-z"]) if any(b"\n" in name for name in asked) else (b"\n", [])
        stdin = b"".join(name + ending for name in asked)
        output, position = self._repository.git("cat-file", "--batch", *flags, stdin=stdin), 0
        for name in asked:
            if output.startswith(missing := name + b" missing\n", position):
                position += len(missing)
                yield b""
                continue
            start = output.index(b"\n", position) + 1
            position = start + int(output[position:start].split()[2]) + 1
            yield output[start : position - 1]

    def _renames_in(self, commit: str) -> dict[str, str]:
        """The earlier path of each file that it moved."""
        wanted = ("-r", "-z", "-M", "--diff-filter=R", "--name-status", "--no-commit-id")
        fields = self._repository.text("diff-tree", *wanted, commit).split("\0")
        return dict(zip(fields[2::3], fields[1::3], strict=False))


def _texts(data: bytes, path: str, key: str) -> list[str]:
    with suppress(InputError):  # an old version may lack the part, or not be text
        return split_lines(read_part(data, path, key)[0] if key else decode(data, path))
    return []


def _written_by(commit: BlamedCommit, earlier: dict[str, Line]) -> Callable[[str], Line]:
    restores = commit.restores

    def origin(text: str) -> Line:
        old = earlier.get(text) if restores else None
        return replace(old, restored_by=commit) if old else Line(text, commit)

    return origin


def _carried(
    texts: list[str], parents: list[list[Line]], origin: Callable[[str], Line]
) -> list[Line]:
    """Each line as the first parent to have it had it, or else as new."""
    kept: dict[int, Line] = {}
    for parent in reversed(parents):
        kept |= {new: parent[old] for new, old in _matches([one.text for one in parent], texts)}
    return [kept.get(place) or origin(text) for place, text in enumerate(texts)]


def _matches(old: list[str], new: list[str]) -> Iterator[tuple[int, int]]:
    """The new and the old place of each line that stayed, or was only moved."""
    start, shorter = 0, min(len(old), len(new))
    while start < shorter and old[start] == new[start]:  # most edits append
        start += 1
    places = {place: place for place in range(start)}
    for a, b, size in SequenceMatcher(None, old[start:], new[start:]).get_matching_blocks():
        places |= {start + b + n: start + a + n for n in range(size)}
    gone: dict[str, deque[int]] = defaultdict(deque)
    for place in sorted({*range(len(old))} - {*places.values()}):
        gone[old[place]].append(place)
    for place, text in enumerate(new):
        if place in places:
            yield place, places[place]
        elif gone[text]:
            yield place, gone[text].popleft()
